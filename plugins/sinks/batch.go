package sinks

import (
	"context"
	"sync"
)

// batches gathers what the writes of one batch start, for the first of their confirmations to finish. The writes of a
// batch share a context and a goroutine, so batches of several consumers stay apart and a B needs no lock.
type batches[B any] struct{ open sync.Map }

type batch[B any] struct {
	work     B
	finished bool
}

// join gives the work of ctx's batch, and a function that tells its first caller, and no other, to finish it. A write
// that has joined must call that in its confirmation.
func (s *batches[B]) join(ctx context.Context) (work *B, first func() bool) {
	found, ok := s.open.Load(ctx)
	if !ok {
		found = new(batch[B])
		s.open.Store(ctx, found)
	}
	b := found.(*batch[B])
	return &b.work, func() bool {
		if b.finished {
			return false
		}
		b.finished = true
		s.open.Delete(ctx)
		return true
	}
}
