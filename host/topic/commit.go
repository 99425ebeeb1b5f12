package topic

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-gateway/sluice/host/cluster"
)

const (
	maxBatchBytes = 32 << 20
	commitTimeout = 2 * cluster.RequestTimeout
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
	st.stamp(batch)
	last, err := st.send(ctx, batch)
	if err != nil || st.store.feed != nil {
		return err
	}
	sequence := last - uint64(written(batch...))
	for _, r := range batch {
		sequence += uint64(written(r))
		st.hear(numbered(r.records, sequence))
	}
	return nil
}

// stamp gives records all of their stamps but the sequence, which the server chooses.
func (st *stream) stamp(batch []*request) {
	now := time.Now().UnixMilli()
	st.store.mu.Lock()
	defer st.store.mu.Unlock()
	for _, r := range batch {
		for i := range r.records {
			if r.records[i].superseded {
				st.unwritten++
			}
			r.records[i].millis, r.records[i].unwritten = now, st.unwritten
		}
	}
}

// written counts the records that go into the stream.
func written(batch ...*request) (n int) {
	for _, r := range batch {
		for i := range r.records {
			if !r.records[i].superseded {
				n++
			}
		}
	}
	return n
}
