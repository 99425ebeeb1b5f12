package consume

import (
	"context"
	"time"

	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	// outletCount is how many tasks may wait for the outlet. Each commit has a fixed cost, so it takes several batches.
	outletCount = 3 * pipeline.BatchCount
	// gatherTime is how long arrivals may gather while the outlet is busy anyway, since a plugin call has one too.
	gatherTime = 5 * time.Millisecond
	// lazyDelay is how long lazy settling may keep a safe message from the broker.
	lazyDelay = 100 * time.Millisecond
)

// outlet delivers in order while the loop converts what comes next. It takes all that waits at once, so a commit grows
// while the one before it is synced. It is guarded by Consumer.mu.
type outlet struct {
	tasks []*task
	bytes int
	busy  bool
	// rounds counts the times that it has come back for more.
	rounds       int
	err          error // nothing may go on after it
	flushPending bool
}

func (o *outlet) full() bool { return len(o.tasks) >= outletCount || o.bytes >= 2*pipeline.BatchBytes }

// put gives the outlet converted tasks, and returns when it is worth converting more.
func (l *loop) put(tasks []*task) error {
	o, bytes := &l.outlet, 0
	for _, t := range tasks {
		bytes += max(len(t.Body()), t.charged)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if o.err != nil {
		return o.err
	}
	o.tasks, o.bytes = append(o.tasks, tasks...), o.bytes+bytes
	if l.mu.Broadcast(); !o.busy {
		o.busy = true
		l.engine.spawn(&l.work, l.deliverAll)
	}
	waiting, rounds := l.ctx, o.rounds
	switch {
	case o.full():
	case len(tasks) == pipeline.BatchCount || bytes >= pipeline.BatchBytes/2:
		return nil
	default:
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(waiting, gatherTime)
		defer cancel()
	}
	_ = l.mu.Wait(waiting, func() bool { return o.rounds > rounds || o.err != nil })
	return o.err
}

// deliverAll is the outlet's goroutine, which ends when nothing waits.
func (l *loop) deliverAll() {
	e := l.engine
	for tasks := l.takeConverted(nil); len(tasks) > 0; {
		err := e.drive(l.ctx, tasks, &l.Processing, e.deliver, func(finished []*task) error {
			l.mu.Lock()
			l.window.adjust(len(finished), time.Since(finished[len(finished)-1].Origin.Arrived))
			l.mu.Unlock()
			return l.finished(finished)
		})
		if err == nil {
			err = l.flushIfDue()
		}
		l.check(err)
		l.mu.Change(func() { l.outlet.rounds++ })
		tasks = l.takeConverted(err)
	}
}

// takeConverted gives all the tasks that wait, unless the last ones have met an error.
func (l *loop) takeConverted(err error) (tasks []*task) {
	o := &l.outlet
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.mu.Broadcast()
	if o.err = err; err != nil {
		return nil
	}
	if o.busy = len(o.tasks) > 0; o.busy {
		tasks, o.tasks, o.bytes = o.tasks, nil, 0
	}
	return tasks
}

// flushIfDue follows a batch. A poll counts as one batch.
func (l *loop) flushIfDue() error {
	l.mu.Lock()
	lazy := l.Settling == pb.Settling_SETTLING_LAZY
	due := l.Limit == 0 && (!lazy || l.starved(len(l.safe)))
	if lazy && !due && !l.outlet.flushPending {
		l.outlet.flushPending = true
		time.AfterFunc(lazyDelay, func() {
			l.mu.Change(func() { l.outlet.flushPending = false })
			_ = l.flush() // the end of the link stops the engine by itself
		})
	}
	l.mu.Unlock()
	if due {
		return l.flush()
	}
	return nil
}
