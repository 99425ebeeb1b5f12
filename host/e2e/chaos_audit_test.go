package e2e

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// topicOf reads all that a lane's topic has retained.
func (r *rig) topicOf(l *lane) *account {
	a := &account{lane: l.name, place: "topic", ordered: l.ordered}
	for _, e := range r.hosts[len(r.hosts)-1].pages("/history?limit=10000&path=" + l.name) {
		a.record(e.Value)
	}
	return a
}

// sinkOf reads what a lane's sink has got, or its replies.
func (r *rig) sinkOf(l *lane) *account {
	a := &account{lane: l.name, ordered: l.ordered}
	switch l.kind {
	case "QUEUE_TRIGGER":
		a.place = "replies"
		r.consumeInto(a, l.replies())
	case "DOCUMENT_LISTEN":
		a.place = "$HTTP"
		for _, body := range l.process.seen() {
			a.record([]byte(body))
		}
	default:
		a.place = "$File"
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

func (r *rig) deadLettersOf(l *lane) *account {
	a := &account{lane: l.name, place: "dead letters", forBad: true}
	r.consumeInto(a, l.deadLetters())
	return a
}

func (r *rig) consumeInto(a *account, queue string) {
	r.onBroker(func(c *amqp091.Channel) {
		count := must(c.QueueDeclarePassive(queue, true, false, false, false, nil)).Messages
		deliveries := must(c.Consume(queue, "", true, false, false, false, nil))
		for range count {
			a.record((<-deliveries).Body)
		}
	})
}

// audit balances these accounts of every lane, prints the table, and gives the breaches.
func (r *rig) audit(accounts ...func(*lane) *account) (breaches []string) {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "lane\tsent\tsent again\tplace\tfound\tlost\tmisplaced\tout of order\tovertaken\tduplicates\t")
	for _, l := range r.lanes {
		for _, read := range accounts {
			a, sent := read(l), int(l.sent.Load())
			b := a.balance(sent, l.stranded)
			fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%d\t%d\t%d\t%d\t%d\t%d\t\n",
				l.name, sent, l.resent, a.place, len(a.found)-b.repeats, len(b.lost), len(b.misplaced), len(b.late), b.overtaken, b.repeats)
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
