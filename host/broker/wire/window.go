package wire

import (
	"context"
	"sync"
	"time"
)

// blockedAfter tells a broker that blocks its publishers from one that is catching up.
const blockedAfter = time.Second

// Window follows whether the broker takes transfers on one session. RabbitMQ closes the incoming window of every
// session for the length of a memory or disk alarm. go-amqp does not tell of that: a send then waits and ignores its
// context, or, if transfers were on their way as the window closed, goes on until the broker ends the session.
type Window struct {
	mu       sync.Mutex
	reopened chan struct{} // nil while the window is open
	blocked  chan struct{}
	timer    *time.Timer // closes blocked
}

func newWindow() *Window { return &Window{blocked: make(chan struct{})} }

// Window gives that of the session in which go-amqp has attached the named link.
func (c *Conn) Window(link string) *Window {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.local {
		if s.linkName == link && !s.ended {
			return s.window
		}
	}
	return newWindow() // The session has ended, which the next send reports.
}

func (w *Window) set(open bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case open && w.reopened != nil:
		close(w.reopened)
		w.reopened = nil
		if !w.timer.Stop() {
			w.blocked = make(chan struct{})
		}
	case !open && w.reopened == nil:
		blocked := w.blocked
		w.reopened, w.timer = make(chan struct{}), time.AfterFunc(blockedAfter, func() { close(blocked) })
	}
}

// Closed reports whether the broker takes no transfer now. It is false once the session has ended.
func (w *Window) Closed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.reopened != nil
}

// Wait returns once the window is not Closed.
func (w *Window) Wait(ctx context.Context) error {
	w.mu.Lock()
	reopened := w.reopened
	w.mu.Unlock()
	if reopened == nil {
		return nil
	}
	select {
	case <-reopened:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Blocked gives a channel that is closed once the window has been Closed for a second.
func (w *Window) Blocked() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.blocked
}
