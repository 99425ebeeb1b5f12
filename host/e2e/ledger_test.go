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

// span is a range of numbers, with both its ends.
type span struct{ from, to int }

// account is one place that a lane's messages have to reach.
type account struct {
	lane, place string
	forBad      bool // it is for the bad messages, not the good ones
	ordered     bool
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
	for n, found := range seen {
		if !found && isBadEntry(n) == a.forBad {
			b.lost = append(b.lost, n)
		}
	}
	return b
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
	for what, numbers := range map[string][]int{"lost": b.lost, "misplaced": b.misplaced, "out of order": b.late} {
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
}
