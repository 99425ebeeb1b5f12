package jetstream

import (
	"math/rand/v2"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/store"
)

// shortestLife is the least time for which JetStream keeps a message.
const shortestLife = "1s"

// ordinals are the positions in a batch, as header values.
var ordinals = func() (all [maxBatch]string) {
	for i := range all {
		all[i] = strconv.Itoa(i + 1)
	}
	return all
}()

// condition has the server refuse a whole batch unless a subject's last message has a sequence.
type condition struct {
	// record is the position of the record that carries it. Each can carry one.
	record int
	// subject is empty for the record's own.
	subject  string
	sequence uint64
}

// stage sends all but the last of some records as an atomic batch, and gives the message that completes it. Only that one
// asks for an answer, and one nats.Msg carries them all: that is why this does not use the library's batch publisher.
// The conditions are in the order of their records.
func (l logStream) stage(records []store.Record, conditions []condition) (*nats.Msg, error) {
	h, position := nats.Header{}, []string{""}
	if len(records) > 1 {
		// The id is in lower case, because the server stops at each N as it searches the headers.
		h["Nats-Batch-Id"], h["Nats-Batch-Sequence"] = []string{strconv.FormatUint(rand.Uint64()>>16, 36)}, position
	}
	m, removals := &nats.Msg{Header: h}, seriesRemovals(records)
	var described *store.Record
	for i := range records {
		r := &records[i]
		if described == nil || r.Origin != described.Origin || r.Millis != described.Millis || r.Order.Lasting() != described.Order.Lasting() {
			described = r
			describe(h, r)
		}
		if removal := removals[r.Path]; i < removal.end {
			// A batch may roll a subject up only with its first message there. What comes between that and the marker
			// has to go by itself.
			if described = nil; i == removal.start {
				h.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
			}
			if i < removal.end-1 {
				h.Set(jetstream.MsgTTLHeader, shortestLife)
			}
		}
		conditional := len(conditions) > 0 && conditions[0].record == i
		if conditional {
			conditions[0].set(h)
			conditions = conditions[1:]
		}
		position[0], m.Subject, m.Data = ordinals[i], l.subject(r.Path), r.Value
		if i == len(records)-1 {
			break
		}
		if err := l.client.conn.PublishMsg(m); err != nil {
			return nil, err
		}
		if conditional {
			h.Del(jetstream.ExpectedLastSubjSeqSubjHeader)
			h.Del(jetstream.ExpectedLastSubjSeqHeader)
		}
	}
	if len(records) > 1 {
		h.Set("Nats-Batch-Commit", "1")
	}
	return m, nil
}

func (c condition) set(h nats.Header) {
	h.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(c.sequence, 10))
	if c.subject != "" {
		h.Set(jetstream.ExpectedLastSubjSeqSubjHeader, c.subject)
	}
}

// removal reaches from a path's first record in a batch to just past its last marker.
type removal struct{ start, end int }

// seriesRemovals finds the paths whose markers have to drop more than the one message that a plain topic has.
func seriesRemovals(records []store.Record) (removals map[string]removal) {
	for i := len(records) - 1; i >= 0; i-- {
		r := &records[i]
		if found, ok := removals[r.Path]; ok {
			removals[r.Path] = removal{i, found.end}
		} else if r.Origin.Removes() && r.Origin.TimeSeries {
			if removals == nil {
				removals = map[string]removal{}
			}
			removals[r.Path] = removal{i, i + 1}
		}
	}
	return removals
}

// describe sets the headers that follow from a record's stamp, origin and order.
func describe(h nats.Header, r *store.Record) {
	h.Set(Header, string(AppendHeader(make([]byte, 0, 64), &r.Entry)))
	h.Del(OrderHeader)
	if order := r.Order.Append(make([]byte, 0, 64)); len(order) > 0 {
		h.Set(OrderHeader, string(order))
	}
	h.Del(jetstream.MsgTTLHeader)
	h.Del(jetstream.MsgRollup)
	switch {
	case r.Origin.Removes():
		h.Set(jetstream.MsgTTLHeader, store.MarkerLife.String())
	case r.Origin.DontRetain:
		// It passes through a stream only to get a sequence and be fenced.
		h.Set(jetstream.MsgTTLHeader, shortestLife)
	}
}

// readAck gives the sequence of the last message of a write.
func readAck(reply *nats.Msg) (uint64, error) {
	var ack struct {
		Sequence uint64 `json:"seq"`
	}
	err := readAnswer(reply, &ack)
	return ack.Sequence, err
}
