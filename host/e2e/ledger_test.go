package e2e

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// The ledger knows what the broker confirmed and what turned up where. It takes none of Sluice's own counts.

// entryBytes is the size of each numbered message.
const entryBytes = 256

var entryPadding = strings.Repeat("x", entryBytes)

// isBadEntry picks the messages that no converter can read.
func isBadEntry(n int) bool { return n%211 == 100 }

// entry gives the body of message n of a lane: JSON, or for a bad one JSON that is not closed.
func entry(lane string, n int) []byte {
	body := fmt.Appendf(make([]byte, 0, entryBytes), `{"n":%d,"lane":%q,"pad":"`, n, lane)
	body = append(body, entryPadding[:entryBytes-len(body)-2]...)
	if isBadEntry(n) {
		return append(body, "xx"...)
	}
	return append(body, `"}`...)
}

// plainKey names the plain topic of message n. Every fifth goes to one topic that is always busy. The others take turns
// on four topics, which are left for good after a hundred messages, so that no later update hides an older value.
func plainKey(n int) string {
	if n%5 == 0 {
		return "busy"
	}
	return fmt.Sprint(n/100, "-", n%5)
}

// span is a range of numbers, with both its ends.
type span struct{ from, to int }

// account is one place that a lane's messages have to reach.
type account struct {
	lane, place string
	forBad      bool // it is for the bad messages, not the good ones
	ordered     bool
	lastOnly    bool // it has one message for each plainKey, which has to be the last
	// found has the numbers in order of arrival, and -1 for something that was never sent.
	found []int
}

// record enters a body, which may have a wrapping around it.
func (a *account) record(text []byte) {
	_, rest, _ := bytes.Cut(text, []byte(`{"n":`))
	digits, _, _ := bytes.Cut(rest, []byte(","))
	n, err := strconv.Atoi(string(digits))
	if err != nil || n < 0 || !bytes.Contains(text, entry(a.lane, n)) {
		n = -1
	}
	a.found = append(a.found, n)
}

// balance is an account set against what was sent.
type balance struct {
	lost      []int
	misplaced []int // a good message among the dead letters, a bad one elsewhere, or a body that was changed
	outdated  []int // values of plain topics for which a later one was sent
	late      []int // first deliveries that came after a higher number, although order was promised
	overtaken int   // the same, where it was not
	repeats   int
}

// balance checks the account against the numbers below sent. Those in stranded may be overtaken.
func (a *account) balance(sent int, stranded []span) (b balance) {
	seen, highest := make([]bool, sent), -1
	for _, n := range a.found {
		switch {
		case n < 0 || n >= sent || isBadEntry(n) != a.forBad:
			b.misplaced = append(b.misplaced, n)
			continue
		case seen[n]:
			b.repeats++
		case n > highest || !a.ordered:
		case slices.ContainsFunc(stranded, func(s span) bool { return s.from <= n && n <= s.to }):
			b.overtaken++
		default:
			b.late = append(b.late, n)
		}
		seen[n], highest = true, max(highest, n)
	}
	if a.lastOnly {
		b.lost, b.outdated = lastValues(seen)
		return b
	}
	for n, found := range seen {
		if !found && isBadEntry(n) == a.forBad {
			b.lost = append(b.lost, n)
		}
	}
	return b
}

// lastValues takes which numbers are the value of a plain topic. It gives the last good message of each topic that has no
// value, and the values that are not their topic's last.
func lastValues(seen []bool) (lost, outdated []int) {
	last, valued := map[string]int{}, map[string]bool{}
	for n := range seen {
		if !isBadEntry(n) {
			last[plainKey(n)] = n
		}
		valued[plainKey(n)] = valued[plainKey(n)] || seen[n]
	}
	for n, found := range seen {
		switch key := plainKey(n); {
		case found && last[key] != n:
			outdated = append(outdated, n)
		case !valued[key] && last[key] == n && !isBadEntry(n):
			lost = append(lost, n)
		}
	}
	return lost, outdated
}

// spans shortens a list of numbers to its runs.
func spans(numbers []int) (all []span) {
	for _, n := range numbers {
		if last := len(all) - 1; last >= 0 && all[last].to == n-1 {
			all[last].to = n
		} else {
			all = append(all, span{n, n})
		}
	}
	return all
}

// breaches names each promise that the balance shows to be broken.
func (b balance) breaches() (texts []string) {
	for what, numbers := range map[string][]int{"lost": b.lost, "misplaced": b.misplaced, "outdated": b.outdated, "out of order": b.late} {
		if len(numbers) > 0 {
			texts = append(texts, fmt.Sprintf("%d %s: %.300s", len(numbers), what, fmt.Sprint(spans(numbers))))
		}
	}
	slices.Sort(texts)
	return texts
}

func TestTheLedgerNamesEachBreach(t *testing.T) {
	t.Parallel()
	topic := &account{lane: "a", ordered: true}
	for _, n := range []int{0, 1, 0, 4, 2, 3, 7, 100} {
		topic.record(entry("a", n))
	}
	topic.record(entry("b", 5))
	b := topic.balance(8, []span{{2, 2}})
	equal(t, "the topic", b.breaches(), "1 out of order: [{3 3}]", "2 lost: [{5 6}]", "2 misplaced: [{100 100} {-1 -1}]")
	equal(t, "repeats and overtaken", []int{b.repeats, b.overtaken}, 1, 1)

	dead := &account{lane: "a", forBad: true}
	dead.record(entry("a", 99))
	equal(t, "the dead letters", dead.balance(101, nil).breaches(), "1 lost: [{100 100}]", "1 misplaced: [{99 99}]")

	plain := &account{lane: "a", lastOnly: true}
	for _, n := range []int{95, 96, 92, 99} {
		plain.record(entry("a", n))
	}
	equal(t, "the plain topics", plain.balance(101, nil).breaches(), "1 lost: [{98 98}]", "1 outdated: [{92 92}]")
}
