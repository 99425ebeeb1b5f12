package simulation

import (
	"slices"
	"strings"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// record is what the outputs and the broker have seen. Its methods need world.mu, and hold the engine to its promises.
type record struct {
	messages  int
	enveloped bool
	// These count by document. Equal messages share theirs.
	published, settled, inLetters map[string]int
	taken                         map[string]map[string]int // by output
	// excused documents may be missing from the outputs.
	excused map[string]bool
	// movedAside are bodies that an operator has named.
	movedAside     []string
	latest         map[string]string // the latest message at each output
	archived, worn int
	letters        []*message
	// crashed says that the host has lost what it knew, and notesAtRisk that it would if it stopped.
	crashed, notesAtRisk bool
	restarted, resending bool
}

func newRecord() record {
	return record{
		published: map[string]int{}, settled: map[string]int{}, inLetters: map[string]int{}, excused: map[string]bool{},
		taken: map[string]map[string]int{"topic": {}, "sinkA": {}, "sinkB": {}, "replies": {}, "client": {}}, latest: map[string]string{},
	}
}

func (w *world) sent(m *message) {
	w.messages++
	for _, document := range m.documents {
		w.published[document]++
	}
}

// take is an output's: nothing is repeated without a crash, and one consumer keeps the order.
func (w *world) take(output, document string) {
	if w.trace(output, document); output == "archive" {
		w.archived++
		return
	}
	w.taken[output][document]++
	// A letter keeps neither the answers that a reply needs, nor the progress of each document of an envelope.
	if w.crashed || document == "" || w.resending && (w.results || w.enveloped) {
		return
	}
	if w.taken[output][document] > w.published[document] {
		w.fail("%s got %s again", output, document)
	}
	// A sink that overlaps its requests has taken later ones by the time that one is tried again.
	if w.ordered && !w.resending && document[:3] < w.latest[output] && !strings.Contains(document, "?"+output) {
		w.fail("%s got %s after %s", output, document, w.latest[output])
	}
	w.latest[output] = max(w.latest[output], document[:3])
}

// ends gives the places that each document has to reach.
func (w *world) ends() []string {
	if w.end != "" {
		return append(slices.Clone(w.outputs), w.end)
	}
	return w.outputs
}

// accepted is the broker's: nothing is settled before it is safe.
func (w *world) accepted(m *message) {
	w.trace("accepted", m.documents)
	hasBad := slices.ContainsFunc(m.documents, func(document string) bool { return strings.Contains(document, "!") })
	for _, document := range m.documents {
		if hasBad && w.policy == pb.ErrorPolicy_ERROR_POLICY_DISCARD {
			w.excused[document] = true
		}
		w.settled[document]++
		for _, output := range w.ends() {
			if !w.excused[document] && w.taken[output][document]+w.inLetters[document] < w.settled[document] {
				w.fail("%s was settled before %s had it", document, output)
			}
		}
	}
}

func (w *world) dropped(m *message) {
	if !m.unlucky && slices.ContainsFunc(m.documents, func(document string) bool { return w.inLetters[document] == 0 }) {
		w.fail("the broker has dropped %q", m.documents)
	}
	for _, document := range m.documents {
		w.excused[document] = true
	}
	w.crashed = true // the counts no longer add up
}

// lettered is the dead letter queue's: nothing good comes there for an outage.
func (w *world) lettered(letter, original *message, reason string) {
	w.trace("dead letter", letter.documents, reason)
	w.letters = append(w.letters, letter)
	worn := w.countsReturns && original.returns >= wornAt
	justified := worn
	if worn {
		w.worn++
	}
	for _, document := range letter.documents {
		w.inLetters[document]++
		named := slices.ContainsFunc(w.movedAside, func(body string) bool { return strings.Contains(body, document) })
		justified = justified || strings.Contains(document, "!") || named
		if w.inLetters[document] > w.published[document] && !w.crashed && !w.resending && (!worn || !w.enveloped) {
			w.fail("%s was dead-lettered again: %s", document, reason)
		}
	}
	if !justified && len(letter.documents) > 0 {
		w.fail("%q is good, and was dead-lettered: %s", letter.documents, reason)
	}
}

// checkCounts follows the last message.
func (w *world) checkCounts() {
	c := w.host.monitor.Counts()
	if w.crashed || w.enveloped {
		return
	}
	// One that was published, and then set aside for its lost acknowledgement, has a record of each.
	if w.archived < w.messages || w.archived > w.messages+w.worn {
		w.fail("the archive has %d records of %d messages", w.archived, w.messages)
	}
	// A message that comes with returns from elsewhere may be taken for one that this host has returned, until that comes.
	if c.InFlight != 0 || c.Received != c.Published+c.Failed+c.Skipped+c.Returned || !w.restarted && c.Received-c.Returned != int64(w.messages) {
		w.fail("%d messages are counted as %+v", w.messages, c)
	}
}

// checkComplete follows the resending of the dead letters.
func (w *world) checkComplete() {
	for document, n := range w.published {
		for _, output := range w.ends() {
			if w.taken[output][document] < n && !w.excused[document] {
				w.fail("%s never got %s", output, document)
			}
		}
	}
}
