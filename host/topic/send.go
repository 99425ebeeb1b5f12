package topic

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/cluster"
)

// markerLife is how long a subscriber can be away and still be told of a removal.
const markerLife = time.Hour

// ordinals are the positions in a batch, as header values.
var ordinals = func() (all [cluster.LargestBatch]string) {
	for i := range all {
		all[i] = strconv.Itoa(i + 1)
	}
	return all
}()

// plainCount is how many syncs the embedded server spends on staging an atomic batch through files of its own.
const plainCount = 8

// staged tells whether the stream is known to pay for that.
func (st *stream) staged() bool {
	return st.store.node.OwnsStore() && strings.HasPrefix(st.kind, "file")
}

// worthABatch tells whether messages go as an atomic batch rather than one by one. Conditional ones always do, so that
// a conflict stores nothing.
func (st *stream) worthABatch(batch []*request, count int) bool {
	conditional := func(r *request) bool { return r.fence != nil || r.records[0].origin.removes() }
	return count > 1 && (count > plainCount || !st.staged() || slices.ContainsFunc(batch, conditional))
}

// send writes a batch and gives its last sequence. In an atomic one only the last message asks for an answer, and one
// nats.Msg carries them all: that is why this does not use the library's batch publisher.
func (st *stream) send(ctx context.Context, batch []*request) (uint64, error) {
	conn, count := st.store.conn, written(batch...)
	m := &nats.Msg{Header: nats.Header{}}
	position, atomically := []string{""}, st.worthABatch(batch, count)
	publish := func(m *nats.Msg) error {
		_, err := acknowledged(conn.RequestMsgWithContext(ctx, m))
		return err
	}
	if atomically {
		publish = conn.PublishMsg
		// The id is in lower case, because the server stops at each N as it searches the headers.
		m.Header["Nats-Batch-Id"], m.Header["Nats-Batch-Sequence"] = []string{strconv.FormatUint(rand.Uint64()>>16, 36)}, position
	}
	described := &record{}
	sent := 0
	for _, r := range batch {
		for i := range r.records {
			rec := &r.records[i]
			if rec.superseded {
				continue
			}
			if rec.origin != described.origin || rec.unwritten != described.unwritten || rec.order.lasting() != described.order.lasting() {
				described = rec
				describe(m.Header, rec)
			}
			position[0] = ordinals[sent]
			m.Subject, m.Data = st.subject(rec.path), rec.value
			conditional := true
			switch {
			case i == 0 && r.fence != nil:
				m.Header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, r.fence.subject)
				m.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(r.fence.sequence, 10))
			case rec.conditional:
				m.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(rec.replaces, 10))
			default:
				conditional = false
			}
			if sent++; sent == count {
				break
			}
			if err := publish(m); err != nil {
				return 0, err
			}
			if conditional {
				m.Header.Del(jetstream.ExpectedLastSubjSeqSubjHeader)
				m.Header.Del(jetstream.ExpectedLastSubjSeqHeader)
			}
		}
	}
	if atomically {
		m.Header.Set("Nats-Batch-Commit", "1")
	}
	return st.finish(ctx, m, batch)
}

// finish sends the message that completes a write of the records in batch, and gives its sequence.
func (st *stream) finish(ctx context.Context, m *nats.Msg, batch []*request) (uint64, error) {
	if feed := st.store.feed; feed != nil {
		return acknowledged(feed.request(ctx, st, m, batch))
	}
	return acknowledged(st.store.conn.RequestMsgWithContext(ctx, m))
}

// describe sets the headers that follow from a record's stamp, origin and order.
func describe(h nats.Header, r *record) {
	h.Set(header, string(r.appendHeader(make([]byte, 0, 64))))
	h.Del(orderHeader)
	if order := r.order.appendHeader(make([]byte, 0, 64)); len(order) > 0 {
		h.Set(orderHeader, string(order))
	}
	h.Del(jetstream.MsgTTLHeader)
	h.Del(jetstream.MsgRollup)
	switch o := r.origin; {
	case o.removes():
		h.Set(jetstream.MsgTTLHeader, markerLife.String())
		if o.TimeSeries {
			h.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
		}
	case o.DontRetain:
		// It passes through a stream only to get a sequence and be fenced, and leaves as soon as JetStream allows.
		h.Set(jetstream.MsgTTLHeader, "1s")
	}
}

func acknowledged(reply *nats.Msg, err error) (uint64, error) {
	if err != nil {
		return 0, err
	}
	if len(reply.Data) == 0 && reply.Header.Get("Status") == "503" {
		return 0, nats.ErrNoResponders
	}
	var ack struct {
		Error    *jetstream.APIError `json:"error"`
		Sequence uint64              `json:"seq"`
	}
	if err := json.Unmarshal(reply.Data, &ack); err != nil {
		return 0, fmt.Errorf("read the server's answer: %w", err)
	}
	if ack.Error != nil {
		return 0, ack.Error
	}
	return ack.Sequence, nil
}
