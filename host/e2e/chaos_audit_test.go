package e2e

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// topicsOf reads all that a lane's time series has retained, or the values of its plain topics.
func (r *rig) topicsOf(l *lane) *account {
	a, path := &account{lane: l.name, place: "topic", ordered: l.ordered}, "/history?limit=10000&path="+l.name
	if l.plain != nil {
		a.place, a.lastOnly, path = "plain topics", true, "/topics?limit=10000&selector="+l.name+"/"
	}
	for _, e := range r.hosts[len(r.hosts)-1].pages(path) {
		a.record(e.Value)
	}
	return a
}

// sinkOf reads what a lane's sink has taken.
func (r *rig) sinkOf(l *lane) *account {
	a := &account{lane: l.name, place: l.sink, ordered: l.ordered}
	switch l.sink {
	case toHTTP:
		l.http.recordIn(a)
	case toAMQP:
		l.drain.recordIn(a)
	default:
		a.ordered = l.ordered && len(r.hosts) == 1 // each host has a file of its own
		for _, h := range r.hosts {
			text, _ := os.ReadFile(h.path(l.sinkFile()))
			for line := range bytes.Lines(text) {
				a.record(line)
			}
		}
	}
	return a
}

// repliesOf gives nil for a lane that sends none.
func (r *rig) repliesOf(l *lane) *account {
	if l.kind != "QUEUE_TRIGGER" {
		return nil
	}
	return r.consumeInto(&account{lane: l.name, place: "replies"}, l.replies())
}

func (r *rig) deadLettersOf(l *lane) *account {
	return r.consumeInto(&account{lane: l.name, place: "dead letters", forBad: true}, l.deadLetters())
}

func (r *rig) consumeInto(a *account, queue string) *account {
	onNode(r.urls[0], func(c *amqp091.Channel) {
		count := must(c.QueueDeclarePassive(queue, true, false, false, false, nil)).Messages
		deliveries := must(c.Consume(queue, "", true, false, false, false, nil))
		for range count {
			m := <-deliveries
			a.record(m.Body)
			if n := a.found[len(a.found)-1]; a.forBad && !isBadEntry(n) {
				r.t.Logf("%s: %d was dead-lettered: %v", a.lane, n, m.Headers["x-sluice-reason"])
			}
		}
	})
	return a
}

// audit balances these accounts of every lane, prints the table, and gives the breaches.
func (r *rig) audit(accounts ...func(*lane) *account) (breaches []string) {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "lane\tsent\tsent again\tplace\tfound\tlost\tmisplaced\toutdated\tout of order\tovertaken\tduplicates\t")
	for _, l := range r.lanes {
		for _, read := range accounts {
			a, sent := read(l), int(l.sent.Load())
			if a == nil {
				continue
			}
			b := a.balance(sent, slices.Concat(l.stranded, l.unconfirmed))
			fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t\n",
				l.name, sent, l.resent, a.place, len(a.found)-b.repeats, len(b.lost), len(b.misplaced), len(b.outdated), len(b.late), b.overtaken, b.repeats)
			for _, breach := range b.breaches() {
				breaches = append(breaches, fmt.Sprintf("%s, %s: %s", l.name, a.place, breach))
			}
		}
	}
	r.check(table.Flush())
	r.t.Logf("%d messages:\n%s", r.sent(), &text)
	return breaches
}

func (r *rig) expectNone(breaches []string) {
	r.t.Helper()
	for _, breach := range breaches {
		r.t.Error(breach)
	}
}
