package topic

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice-gateway/sluice/host/store"
)

const (
	commitBytes = 32 << 20
	// abandonTime is how long a caller that has given up still waits for a commit that has begun. Without its outcome, the
	// updates are written again.
	abandonTime = 15 * time.Second
)

// request is a writer's updates, or else topics to remove, that go into one commit.
type request struct {
	writer  *Writer
	updates []Update
	bytes   int
	// doomed are removed unless they have been updated since.
	doomed []store.Entry

	// taken counts the updates that are dealt with, and refused is why the next is bad. outdated has some of their indexes.
	taken    int
	refused  error
	outdated []int

	// claimed is set by the committer, or by a caller that gives up first.
	claimed atomic.Bool
	done    chan error
}

func (r *request) count() int { return len(r.updates) + len(r.doomed) }

// committer makes the commits of one log, one at a time.
type committer struct {
	tree     *Tree
	log      store.Log
	limit    int // of records in a commit
	requests chan *request
	draft    draft
}

func (t *Tree) committer(log store.Log) *committer {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.committers[log]
	if c == nil {
		c = &committer{tree: t, log: log, limit: t.store.Limits().Records, requests: make(chan *request, 1024), draft: draft{tree: t, latest: map[string]int{}}}
		t.committers[log] = c
		go c.run() // Close does not wait for it, since a disk that is full may keep it for ever
	}
	return c
}

// submit waits for a request to be committed.
func (c *committer) submit(ctx context.Context, r *request) error {
	if err := ctx.Err(); err != nil || r.count() == 0 {
		return err
	}
	r.done = make(chan error, 1)
	answer := func(err error) error {
		for _, i := range r.outdated {
			r.updates[i].Outdated = err == nil
		}
		return err
	}
	for queue := c.requests; ; queue = nil {
		var err error
		select {
		case queue <- r:
			continue
		case err = <-r.done:
			return answer(err)
		case <-ctx.Done():
			err = ctx.Err()
		case <-c.tree.life.Done():
			err = store.ErrClosed
		}
		if !r.claimed.Swap(true) || c.tree.store.Stalled() != nil {
			return err
		}
		select {
		case err = <-r.done:
			return answer(err)
		case <-time.After(abandonTime):
			return err
		}
	}
}

// run merges whatever waits into one commit, so commits grow by themselves while the one before is synced.
func (c *committer) run() {
	var next *request
	for {
		if next == nil {
			select {
			case <-c.tree.life.Done():
				return
			case next = <-c.requests:
			}
			if next.claimed.Swap(true) {
				next = nil
				continue
			}
		}
		batch, count, bytes := []*request{next}, next.count(), next.bytes
		for next = nil; next == nil && len(c.requests) > 0; {
			r := <-c.requests
			if r.claimed.Swap(true) {
				continue
			}
			if count, bytes = count+r.count(), bytes+r.bytes; count > c.limit || bytes > commitBytes {
				next = r
			} else {
				batch = append(batch, r)
			}
		}
		c.answer(batch)
	}
}

// answer commits a batch and answers its requests.
func (c *committer) answer(batch []*request) {
	err := c.commit(batch)
	for errors.Is(err, store.ErrConflict) && c.tree.life.Err() == nil {
		err = c.commit(batch)
	}
	if errors.Is(err, store.ErrFenced) && len(batch) > 1 {
		for i := range batch {
			c.answer(batch[i : i+1])
		}
		return
	}
	if err != nil {
		err = fmt.Errorf("store topics: %w", err)
	}
	for _, r := range batch {
		r.done <- err
	}
}

func (c *committer) commit(batch []*request) error {
	defer c.draft.clear()
	if err := c.draft.decide(batch); err != nil || len(c.draft.records) == 0 {
		return err
	}
	return c.tree.store.Commit(c.tree.life, c.log, c.draft.records)
}
