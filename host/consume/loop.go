package consume

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// Options are all that sets listeners, pollers, gets, document listeners and triggers apart.
type Options struct {
	// Limit takes at most this many of the messages that are waiting, and leaves the broker no credit. 0 goes on until the
	// engine stops.
	Limit int
	// Wait, with a Limit, is how long to wait for the first message. A negative one has no end.
	Wait time.Duration
	// KeepCredit, with a Wait, promises another Run at once, so the broker may go on sending.
	KeepCredit bool
	// Timeout, with a Limit, gives up and returns what is unfinished to the broker. 0 never does.
	Timeout time.Duration

	// Executions is how many messages may be unsettled, each going its own way. With 0 they keep their order, in batches.
	Executions int
	Processing
	Settling pb.Settling

	// HandBack gets the deliveries that the service plugin is to settle. If it is nil, the engine settles all.
	HandBack func([]*pb.Delivery)
	// LendAll hands back every message unprocessed, and Bodies adds the message itself for those that it picks. Without
	// LendAll, those alone are handed back unprocessed.
	LendAll bool
	Bodies  func(*pipeline.Job) bool
}

// ErrMisuse marks a call that makes no sense. It fails without stopping the engine.
var ErrMisuse = errors.New("misuse")

var errOverdue = errors.New("the poll ran out of time")

// loop is one Run.
type loop struct {
	*Consumer
	Options
	ctx     context.Context
	waiting context.Context // ends when no more messages are to be waited for
	left    int             // of Limit
	work    sync.WaitGroup  // on what has been taken
	outlet  outlet
}

// Run takes messages until the options or a stop say that it is done, and returns once each is settled, is handed back, or
// cannot be finished without waiting. The error is ErrMisuse, or else the engine's.
func (c *Consumer) Run(o Options) error {
	if !c.setRunning(true) {
		return Misuse("the consumer is in use by another call")
	}
	defer c.setRunning(false)
	e, l := c.engine, &loop{Consumer: c, Options: o, ctx: c.engine.ctx, waiting: c.engine.stopping, left: o.Limit}
	l.unasked, l.stopAtBad = !o.LendAll, o.Executions == 0 && e.Policy == pb.ErrorPolicy_ERROR_POLICY_PAUSE
	if o.Timeout > 0 {
		var abandon context.CancelCauseFunc
		l.ctx, abandon = context.WithCancelCause(l.ctx)
		defer abandon(nil)
		defer time.AfterFunc(o.Timeout, func() {
			if !c.holdsCountedReturn() {
				abandon(errOverdue)
			}
		}).Stop()
	}
	if o.Wait > 0 {
		var cancel context.CancelFunc
		l.waiting, cancel = context.WithTimeout(l.waiting, o.Wait)
		defer cancel()
	}
	l.check(l.feed())
	l.work.Wait()
	l.check(c.flush())
	if errors.Is(context.Cause(l.ctx), errOverdue) && e.stopping.Err() == nil {
		e.Monitor.Warn("a poll ran out of time, and its unfinished messages return to the broker", "timeout", o.Timeout)
		if err := c.rest(); err != nil {
			e.Fail(err)
		}
	}
	return e.Err()
}

// setRunning tells whether it has changed anything.
func (c *Consumer) setRunning(running bool) (changed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if changed = c.running != running; changed {
		c.running, c.wanted = running, nil
	}
	return changed
}

// check stops the engine for an error, unless the end of the poll has caused it.
func (l *loop) check(err error) {
	if err != nil && (!errors.Is(context.Cause(l.ctx), errOverdue) || errors.As(err, new(*Halt))) {
		l.engine.Fail(err)
	}
}

// holdsCountedReturn tells whether an unsettled message has already been returned to a queue that counts returns.
// Returning the same messages at every poll of a long outage would wear them out.
func (c *Consumer) holdsCountedReturn() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.mu.Wait(c.engine.ctx, func() bool { return c.admitting == 0 })
	return c.admitting > 0 || c.source.Link.DeliveryLimit() > 0 &&
		slices.ContainsFunc(c.ledger.all(), func(e *entry) bool { return e.Origin.Deliveries() > 1 })
}

// feed is the loop: it takes messages, and starts each on its way.
func (l *loop) feed() error {
	take := l.takeRound
	if l.Limit == 0 {
		take = l.takeArrivals
		if err := l.want(func() int { return cmp.Or(l.Executions, l.window.size) - l.ledger.count }); err != nil {
			return err
		}
	}
	for more := true; more && (l.Limit == 0 || l.left > 0); {
		entries, again, err := take()
		if err == nil {
			more, err = again, l.start(entries)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// takeArrivals waits for messages. At the stop it gives the last that have arrived.
func (l *loop) takeArrivals() (_ []*entry, more bool, _ error) {
	if err := l.mu.Await(l.waiting, func() bool { return len(l.ready) > 0 }); err == nil && l.waiting.Err() == nil {
		return l.pop(pipeline.BatchCount), true, nil
	}
	err := l.endCredit(l.ctx, l.source.Link.Stop)
	entries := l.pop(pipeline.BatchCount)
	return entries, len(entries) > 0, err
}

// takeRound asks for some of what is left of the limit, once the round before is done with.
func (l *loop) takeRound() (_ []*entry, more bool, err error) {
	link := l.source.Link
	if l.work.Wait(); link.Full() {
		err = l.flush()
	}
	if err != nil || l.engine.stopping.Err() != nil || l.ctx.Err() != nil {
		return nil, false, err
	}
	asked := l.left
	if !l.LendAll {
		// A service plugin starts on every message that it asks for, so none waits behind a bad one.
		asked = min(asked, l.window.size)
	}
	if err := l.want(func() int { return asked - l.admitting - len(l.ready) }); err != nil {
		return nil, false, err
	}
	if l.Wait != 0 {
		_ = l.mu.Await(l.waiting, func() bool { return len(l.ready) > 0 }) // to have waited in vain is no error
	}
	if l.KeepCredit && l.Wait != 0 {
		err = l.want(nil)
	} else {
		err = l.endCredit(l.ctx, link.Drain)
	}
	entries := l.pop(asked)
	if l.LendAll {
		return entries, len(entries) > 0, err // until start finds one for the plugin
	}
	l.left -= len(entries)
	return entries, len(entries) > 0 && (len(entries) == asked || link.Full()), err
}

func (c *Consumer) pop(limit int) []*entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := min(limit, len(c.ready))
	entries := c.ready[:n:n]
	if c.ready = c.ready[n:]; len(c.ready) == 0 {
		c.ready = nil
	}
	return entries
}

// start hands back the entries that the service plugin wants unprocessed, and sets the others going.
func (l *loop) start(entries []*entry) error {
	e := l.engine
	// Once the link has ended they cannot be settled, and another consumer may have them.
	if err := cmp.Or(brokerError(l.source.Link.Err()), e.recall(l.ctx, entries)); err != nil {
		return err
	}
	if l.HandBack != nil {
		var lent []*entry
		lent, entries = partition(entries, func(entry *entry) bool {
			return !entry.decided() && (l.LendAll || l.Bodies != nil && l.Bodies(&entry.Job))
		})
		if l.handBack(lent); len(lent) > 0 && l.LendAll {
			l.left = 0
		}
	}
	switch {
	case len(entries) == 0:
	case l.Executions > 0:
		l.execute(tasksOf(entries))
	default:
		return e.drive(l.ctx, tasksOf(entries), &l.Processing, e.convert, l.put)
	}
	return nil
}

// execute starts an execution for each task. While the converters are quick, it returns only once the tasks are settled or
// have gone on alone, or after gatherTime, so that what arrives meanwhile shares the next calls.
func (l *loop) execute(tasks []*task) {
	if l.Executions == 1 || !l.engine.Pipeline.Quick() {
		l.executeAlone(tasks)
		return
	}
	gathering, done := context.WithTimeout(l.waiting, gatherTime)
	l.engine.spawn(&l.work, func() {
		defer done()
		finished := l.executeTogether(tasks)
		l.mu.Lock()
		left := l.ledger.left + len(finished)
		l.mu.Unlock()
		l.check(l.finished(finished))
		_ = l.mu.Await(gathering, func() bool { return l.ledger.left >= left })
	})
	<-gathering.Done()
}

// executeTogether makes one call to each converter and one to the topic store, and gives the tasks that this finishes.
// From a sink on, or any trouble, each goes on alone, so that none waits for another.
func (l *loop) executeTogether(tasks []*task) []*task {
	e, how := l.engine, &l.Processing
	n, _ := e.convert(l.ctx, tasks, how) // each meets a stop by itself below
	e.Pipeline.Publish(l.ctx, jobsOf(tasks[:n]), how.rules())
	finished, rest := partition(tasks, func(t *task) bool { return t.converted && e.Pipeline.Finished(&t.Job) })
	l.executeAlone(rest)
	e.finish(finished, how)
	return finished
}

func (l *loop) executeAlone(tasks []*task) {
	for _, t := range tasks {
		l.engine.spawn(&l.work, func() { l.check(l.engine.process(l.ctx, []*task{t}, &l.Processing, l.finished)) })
	}
}

// finished takes tasks that have passed the pipeline.
func (l *loop) finished(tasks []*task) error {
	entries := entriesOf(tasks)
	if l.HandBack != nil {
		var lent []*entry
		lent, entries = partition(entries, func(e *entry) bool { return !e.decided() && (e.Failed() || !l.Settle) })
		l.handBack(lent)
	}
	return l.conclude(l.ctx, entries, l.Settling == pb.Settling_SETTLING_EACH)
}

func (l *loop) handBack(entries []*entry) {
	if len(entries) > 0 {
		l.HandBack(l.engine.lend(entries, l.Bodies))
	}
}

// Full tells whether the service's share of memory is used up until something is settled.
func (c *Consumer) Full() bool { return c.source.Link.Full() || c.engine.memory.full() }
