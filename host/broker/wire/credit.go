package wire

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	maxBudget = 1 << 40
	maxCredit = 1 << 30

	// outgoingWindow repeats what go-amqp said in its begin. Nothing is ever sent on a consumer's session.
	outgoingWindow = 5000

	// Not every broker answers an echo, so silence ends a Stop. Every broker that is asked to drain answers.
	echoPatience  = time.Second
	drainPatience = 30 * time.Second
)

// credit is a Link's flow control. Link credit bounds messages, and the session's window bounds bytes.
type credit struct {
	count uint32 // the link's delivery-count
	limit uint32 // the count at which credit is used up

	nextID uint32 // of the next transfer frame
	window uint32 // frames that the broker may still send

	draining    bool
	unconfirmed bool // credit is withdrawn, and the broker has yet to say so
	shut        bool // a Stop has returned with deliveries left at the broker, so the window must not reopen
}

// left allows for a broker that sends more than it may.
func (c *credit) left() uint32 { return uint32(max(int32(c.limit-c.count), 0)) }

// allowed is the window that fits the budget. A message that is still arriving does not count, so it always completes.
func (l *Link) allowed() uint32 {
	if l.shut {
		return l.window
	}
	return max(l.window, uint32((max(l.budget-l.held, 0)+MaxFrameSize-1)/MaxFrameSize))
}

func (l *Link) sessionFields(e encoder) encoder {
	l.window = l.allowed()
	return e.uint(l.nextID).uint(l.window).uint(0).uint(outgoingWindow)
}

// reopen appends a flow if less than half of the window that the budget allows is open.
func (l *Link) reopen(frames encoder) encoder {
	if 2*l.window >= l.allowed() {
		return frames
	}
	return frames.frame(l.session.channel, codeFlow, 4, l.sessionFields(make(encoder, 0, 32)))
}

func (l *Link) flow(echo bool) {
	fields := l.sessionFields(make(encoder, 0, 64)).uint(l.handle).uint(l.count).uint(l.left()).null().bool(l.draining).bool(echo)
	l.conn.send(l.session, make(encoder, 0, 64).frame(l.session.channel, codeFlow, 10, fields))
}

// refund gives back credit that the broker used up without a message, which only a drain should do.
func (l *Link) refund(n uint32) {
	if !l.draining && int32(l.limit-(l.count-n)) > 0 {
		l.limit += n
		l.flow(false)
	}
}

func (l *Link) flowed(f *frame) {
	handle, count, left, drain, echo := f.fields[4], f.fields[5], f.fields[6], f.fields[8].bool(), f.fields[9].bool()
	if !handle.null() {
		if advance := int32(count.uint() - l.count); !count.null() && advance > 0 {
			l.count += uint32(advance)
			l.refund(uint32(advance))
		}
		if left.uint() == 0 && !drain {
			l.unconfirmed = false
		}
	}
	if echo {
		l.flow(false)
	}
}

// Want raises credit until it and the deliveries that wait for Receive make n. It never lowers credit.
func (l *Link) Want(n int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	n = min(n, maxCredit) - len(l.queue)
	reopen := l.shut && n > 0
	if l.partial != nil {
		n--
	}
	if l.err == nil && (reopen || n > int(l.left())) {
		l.limit, l.shut = l.count+uint32(n), false
		l.flow(false)
	}
	return l.err
}

// Full reports whether the budget is used up.
func (l *Link) Full() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.full()
}

func (l *Link) full() bool { return l.held >= l.budget }

// Drain has the broker send what it has, up to the credit, and leaves no credit. It ends early if the budget fills.
func (l *Link) Drain(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil && l.left() > 0 {
		l.draining = true
		l.flow(false)
	}
	err := l.await(ctx, drainPatience, func() bool { return l.left() == 0 || l.full() })
	l.draining = false
	if stopErr := l.stop(ctx); err == nil {
		return stopErr
	}
	if errors.Is(err, errQuiet) {
		return fmt.Errorf("%w a drain within %v", err, drainPatience)
	}
	return err
}

// Stop withdraws credit, and returns once nothing more will arrive. What the broker had already set aside and could not
// fit into the budget comes after the next Want, or returns to the queue with the session's end.
func (l *Link) Stop(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stop(ctx)
}

func (l *Link) stop(ctx context.Context) error {
	confirmed := l.left() == 0
	if l.err == nil && !confirmed {
		l.limit, l.draining = l.count, false
		l.flow(true)
	}
	l.unconfirmed = !confirmed
	err := l.await(ctx, echoPatience, func() bool {
		return !l.unconfirmed && l.partial == nil || l.full() && l.window == 0
	})
	l.shut = l.left() == 0 && (l.unconfirmed || l.partial != nil)
	if errors.Is(err, errQuiet) {
		return nil
	}
	return err
}
