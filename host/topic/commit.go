package topic

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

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
	// writer is nil for a removal. admitted is what it has asked for, of which records may become a part.
	writer   *Writer
	admitted []record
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
		st.answer(batch)
	}
}

// answer commits a batch and answers its requests.
func (st *stream) answer(batch []*request) {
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
			st.answer(batch[i : i+1])
		}
		return
	}
	for r := batch[0]; (r.fence != nil || r.writer != nil) && cluster.IsConflict(err); {
		if r.fence != nil {
			err = r.fence.raise(ctx)
		} else {
			err = st.catchUpWith(ctx, r)
		}
		if err == nil {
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
	if batch = st.arrange(batch); len(batch) == 0 {
		return nil
	}
	last, err := st.send(ctx, batch)
	if err != nil {
		return err
	}
	sequence := last - uint64(written(batch...))
	for _, r := range batch {
		sequence += uint64(written(r))
		if run := numbered(r.records, sequence); st.store.feed == nil {
			st.hear(run)
		} else {
			st.rememberOwn(run)
		}
	}
	return nil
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
