// Package cond has a mutex whose holder can wait for a change, for as long as a context lasts, and the two ways
// to use a channel without waiting.
package cond

import (
	"context"
	"sync"
)

// Mutex is ready to use at its zero value.
type Mutex struct {
	sync.Mutex
	changed chan struct{} // nil unless somebody waits
}

// Broadcast has every Wait look again. The caller holds the lock.
func (m *Mutex) Broadcast() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// Change runs change under the lock, and broadcasts.
func (m *Mutex) Change(change func()) {
	m.Lock()
	defer m.Unlock()
	change()
	m.Broadcast()
}

// Wait returns nil once done is true, or the cause of ctx's end. The lock is held before, after, and while done runs.
func (m *Mutex) Wait(ctx context.Context, done func() bool) error {
	for !done() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		changed := m.changed
		m.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		m.Lock()
	}
	return nil
}

// Await is Wait for a caller that does not hold the lock.
func (m *Mutex) Await(ctx context.Context, done func() bool) error {
	m.Lock()
	defer m.Unlock()
	return m.Wait(ctx, done)
}

// Signal wakes the reader of a channel with room for one, unless that is already under way.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Closed tells whether a channel that is never sent on has been closed.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
