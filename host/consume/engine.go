// Package consume is the delivery engine: it takes messages from the broker, has the pipeline work on them, and settles
// each only once it is safe.
//
//	Consumer.admit → Consumer.Run → Engine.process → Consumer.conclude → Consumer.flush
//	  the ledger      credit         retries          the error policy     the broker is told
//
// Every unsettled delivery is an entry in its consumer's ledger, whoever is working on it. Listeners, pollers, gets,
// document listeners and triggers are options of the one loop, Consumer.Run. What leaves the ledger unsettled leaves a
// note of how far it had come, so that nothing is repeated when the broker delivers it again.
package consume

import (
	"context"
	"errors"
	"sync"

	"github.com/sluice-gateway/sluice/host/archive"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// ErrStopping ends a wait because the engine is stopping. What was waiting returns to the broker.
var ErrStopping = errors.New("the service is stopping")

// BrokerError is an error of the broker that a service consumes from.
type BrokerError struct{ Err error }

func (e BrokerError) Error() string { return e.Err.Error() }
func (e BrokerError) Unwrap() error { return e.Err }

// Sender sends to a broker, as [broker.Client] does.
type Sender interface {
	Send(ctx context.Context, target *pb.Target, raws [][]byte) []error
}

// Config is what an engine works with.
type Config struct {
	Service  *config.Service
	Limits   config.Limits
	Pipeline *pipeline.Pipeline
	Policy   pb.ErrorPolicy
	Archive  *pipeline.Stage // nil if there is none
	Tracker  *archive.Tracker
	Broker   Sender
	// Room bounds the bytes that converters have made, and that outputs have yet to take.
	Room int
	// Alone says that no other host consumes for the service at the same time.
	Alone bool
	// Monitor and Notes outlive the engine.
	Monitor *Monitor
	Notes   *Notes
	// Redact hides secrets in an error before it is shown or stored.
	Redact func(string) string
}

// Engine does one stretch of a service's work, between pauses and losses of the broker. It stops in two steps: first it
// takes no more messages and finishes those that need no waiting; then what is left is cut off.
type Engine struct {
	Config
	ctx      context.Context // ends at the cut
	cut      context.CancelFunc
	stopping context.Context
	stop     context.CancelFunc
	memory   memory
	replying sync.WaitGroup
	idle     chan func() // goroutines of spawn wait here

	mu        sync.Mutex
	cause     error // the first thing that went wrong
	consumers []*Consumer
	lent      map[uint64]*entry // the entries that a service plugin knows, by the id that it knows
	lastID    uint64
}

// New makes an engine that is cut off when ctx ends.
func New(ctx context.Context, c Config) *Engine {
	e := &Engine{Config: c, lent: map[uint64]*entry{}, idle: make(chan func())}
	e.memory.room, e.memory.estimate = c.Room, c.Room/firstCalls
	e.ctx, e.cut = context.WithCancel(ctx)
	e.stopping, e.stop = context.WithCancel(e.ctx)
	c.Monitor.resumed()
	return e
}

// Stop has the engine take no more messages, and wait out no more trouble.
func (e *Engine) Stop() { e.stop() }

// Stopping ends at the stop.
func (e *Engine) Stopping() context.Context { return e.stopping }

// Cut also ends the calls that are under way.
func (e *Engine) Cut() { e.cut() }

// Context ends at the cut.
func (e *Engine) Context() context.Context { return e.ctx }

// Fail stops the engine for a reason. Once it is stopping only a Halt counts, because its pause has to last.
func (e *Engine) Fail(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopping.Err() == nil || errors.As(err, new(*Halt)) && !errors.As(e.cause, new(*Halt)) {
		e.cause = err
	}
	e.stop()
}

// Err gives the reason that the engine has failed for, or nil.
func (e *Engine) Err() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.cause
}

// Abort cuts the engine off for a reason, and returns its messages to the broker without waiting for any call to end.
func (e *Engine) Abort(err error) {
	e.Fail(err)
	e.cut()
	e.eachConsumer(func(c *Consumer) {
		if c.source.Link.KeepsBacklog() {
			c.closeLink()
		}
	})
}

// Close stops the engine, tells the broker of what is safe, and returns the rest to it. No other call may be under way.
func (e *Engine) Close() {
	e.stop()
	e.replying.Wait()
	e.eachConsumer((*Consumer).end)
	// The notes are stored first, since another host may get the messages as soon as they are back.
	if err := e.Notes.Save(); err != nil {
		e.Monitor.Warn("only this host knows how far the returned messages had come, and only until it stops", "error", err)
	}
	e.eachConsumer(func(c *Consumer) {
		if !c.source.Link.KeepsBacklog() && c.rested {
			c.source.Keep()
		} else {
			c.closeLink()
		}
	})
	e.cut()
}

// spawn is group.Go on a goroutine that has worked before, if one is idle. A new one has to grow its stack for each call to
// a plugin, which is a tenth of all that a small batch costs.
func (e *Engine) spawn(group *sync.WaitGroup, work func()) {
	group.Add(1)
	next := func() {
		defer group.Done()
		work()
	}
	select {
	case e.idle <- next:
		return
	default:
	}
	go func() {
		for {
			next()
			select {
			case next = <-e.idle:
			case <-e.ctx.Done():
				return
			}
		}
	}()
}

// eachConsumer works on all at once, since each may have to wait for the broker.
func (e *Engine) eachConsumer(do func(*Consumer)) {
	e.mu.Lock()
	consumers := e.consumers
	e.mu.Unlock()
	var working sync.WaitGroup
	for _, c := range consumers {
		working.Go(func() { do(c) })
	}
	working.Wait()
}
