package topic

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/cluster"
)

const (
	maxBatchBytes = 32 << 20
	commitTimeout = 2 * cluster.RequestTimeout
	// markerLife is how long a subscriber can be away and still be told of a removal.
	markerLife = time.Hour
)

// request is a run of records that is committed together.
type request struct {
	records []record
	fence   *fence
	// taken is set by the committer, or by a caller that gives up first. The records belong to whoever set it.
	taken atomic.Bool
	done  chan error
}

func (r *request) bytes() (n int) {
	for i := range r.records {
		n += r.records[i].size
	}
	return n
}

// submit waits for a request to be committed. Once that has begun it is not cut short, so that the caller learns the
// outcome and has its buffers back.
func (st *stream) submit(ctx context.Context, r *request) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r.done = make(chan error, 1)
	life := st.store.life
	for queue := st.requests; ; queue = nil {
		var err error
		select {
		case queue <- r:
			continue
		case err = <-r.done:
			return err
		case <-ctx.Done():
			err = ctx.Err()
		case <-life.Done():
			err = ErrClosed
		}
		if r.taken.Swap(true) {
			return <-r.done
		}
		return err
	}
}

// commitLoop merges whatever waits into one batch, so batches grow by themselves while the one before is synced.
func (st *stream) commitLoop() {
	var next *request
	for {
		if next == nil {
			select {
			case <-st.store.life.Done():
				return
			case next = <-st.requests:
			}
			if next.taken.Swap(true) {
				next = nil
				continue
			}
		}
		batch, count, bytes := []*request{next}, len(next.records), next.bytes()
		for next = nil; next == nil && len(st.requests) > 0; {
			r := <-st.requests
			if r.taken.Swap(true) {
				continue
			}
			if count, bytes = count+len(r.records), bytes+r.bytes(); count > st.store.node.MaxBatch() || bytes > maxBatchBytes {
				next = r
			} else {
				batch = append(batch, r)
			}
		}
		st.settle(batch)
	}
}

// settle commits a batch and answers its requests.
func (st *stream) settle(batch []*request) {
	bytes := 0
	for _, r := range batch {
		bytes += r.bytes()
	}
	ctx, cancel := context.WithTimeout(st.store.life, commitTimeout+transferTime(bytes))
	defer cancel()
	err := st.commit(ctx, batch)
	// Neither of the faults that are tried again here has stored anything.
	if errors.Is(err, nats.ErrNoResponders) && st.open(ctx) == nil {
		err = st.commit(ctx, batch)
	}
	if cluster.IsConflict(err) && len(batch) > 1 {
		for i := range batch {
			st.settle(batch[i : i+1])
		}
		return
	}
	for f := batch[0].fence; f != nil && cluster.IsConflict(err); {
		if err = f.raise(ctx); err == nil {
			err = st.commit(ctx, batch)
		}
	}
	if err != nil {
		err = fmt.Errorf("store topics: %w", cluster.Explain(err))
		if st.store.node.OwnsStore() {
			// Some of it may be stored, and no feed will say so. If this fails too, the next commit finds the gap.
			_ = st.open(st.store.life)
		}
	}
	for _, r := range batch {
		r.done <- err
	}
}

func (st *stream) commit(ctx context.Context, batch []*request) error {
	count := 0
	for _, r := range batch {
		count += len(r.records)
	}
	last, err := st.send(ctx, batch, count)
	if err != nil || !st.store.node.OwnsStore() {
		return err
	}
	sequence := last - uint64(count)
	for _, r := range batch {
		for i := range r.records {
			sequence++
			r.records[i].sequence = sequence
		}
		st.hear(r.records)
	}
	return nil
}

// ordinals are the positions in a batch, as header values.
var ordinals = func() (all [cluster.LargestBatch]string) {
	for i := range all {
		all[i] = strconv.Itoa(i + 1)
	}
	return all
}()

// plainCount is how many syncs the embedded server spends on staging an atomic batch through files of its own.
const plainCount = 8

// worthABatch tells whether messages go as an atomic batch rather than one by one. Conditional ones always do, so that
// a conflict stores nothing.
func (st *stream) worthABatch(batch []*request, count int) bool {
	conditional := func(r *request) bool { return r.fence != nil || r.records[0].origin.removes() }
	staged := st.store.node.OwnsStore() && strings.HasPrefix(st.kind, "file")
	return count > 1 && (count > plainCount || !staged || slices.ContainsFunc(batch, conditional))
}

// send writes a batch and gives its last sequence. In an atomic one only the last message asks for an answer, and one
// nats.Msg carries them all: that is why this does not use the library's batch publisher.
func (st *stream) send(ctx context.Context, batch []*request, count int) (uint64, error) {
	conn, now := st.store.conn, time.Now().UnixMilli()
	m := &nats.Msg{Header: nats.Header{}}
	position, atomically := []string{""}, st.worthABatch(batch, count)
	publish := func(m *nats.Msg) error {
		_, err := acknowledged(conn.RequestMsgWithContext(ctx, m))
		return err
	}
	if atomically {
		publish = conn.PublishMsg
		m.Header["Nats-Batch-Id"], m.Header["Nats-Batch-Sequence"] = []string{rand.Text()[:10]}, position
	}
	var current *origin
	sent := 0
	for _, r := range batch {
		for i := range r.records {
			rec := &r.records[i]
			if rec.origin != current {
				current = rec.origin
				describe(m.Header, current, now)
			}
			rec.millis, position[0] = now, ordinals[sent]
			m.Subject, m.Data = st.subject(rec.path), rec.value
			conditional := true
			switch {
			case i == 0 && r.fence != nil:
				m.Header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, r.fence.subject)
				m.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(r.fence.sequence, 10))
			case rec.replaces != 0:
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
	return acknowledged(conn.RequestMsgWithContext(ctx, m))
}

// describe sets the headers that follow from an origin.
func describe(h nats.Header, o *origin, millis int64) {
	h.Set(header, strconv.FormatInt(millis, 10)+" "+o.text)
	h.Del(jetstream.MsgTTLHeader)
	h.Del(jetstream.MsgRollup)
	switch {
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
