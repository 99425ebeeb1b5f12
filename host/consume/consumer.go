package consume

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/host/jms"
	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// cleanUpLimit bounds each call that tidies up, and whose failure loses no message.
const cleanUpLimit = 3 * time.Second

// Link is a receiving link, as [broker.Consumer] is.
type Link interface {
	Want(n int) error
	Wait(ctx context.Context) error
	Receive(ctx context.Context, maxCount, maxBytes int) ([]*broker.Delivery, error)
	Arrived() int
	Full() bool
	Drain(ctx context.Context) error
	Stop(ctx context.Context) error
	Accept(ds ...*broker.Delivery) error
	Release(ds ...*broker.Delivery) error
	DeliveryLimit() int
	KeepsBacklog() bool
	Err() error
	Close(ctx context.Context) error
}

// Source is an open link with what belongs to it.
type Source struct {
	Link Link
	Spec *pb.Source
	// Selector is nil if there is none, or the broker applies it.
	Selector *jms.Selector
	// DeadLetter is as [deadletter.Queue.Put].
	DeadLetter func(ctx context.Context, failures []deadletter.Failure) error
	// Keep gets back a link whose backlog would be lost if it were closed. It then has no credit and no deliveries.
	Keep func()
}

// Consumer has the ledger of one link.
type Consumer struct {
	engine        *Engine
	source        Source
	stopAdmitting context.CancelFunc
	admitted      chan struct{} // closed when nothing more will be
	rested        bool          // the link outlives the engine in good order

	mu        cond.Mutex
	ledger    ledger
	admitting int      // entries that are being read
	ready     []*entry // those that the loop has yet to take
	safe      []*entry // those that the broker has yet to be told of
	// wanted gives the credit that the broker is to have. It is nil while it is to get no more.
	wanted  func() int
	window  window
	stretch uint32 // the pipeline.Job.Link of what arrives now
	running bool
}

// stretches numbers the times between returns of each link of this host. It starts anywhere, since a store may keep the
// numbers of the host before.
var stretches = func() *atomic.Uint32 {
	var n atomic.Uint32
	n.Store(rand.Uint32())
	return &n
}()

// Open starts a consumer. It has no credit before Run.
func (e *Engine) Open(source Source) *Consumer {
	c := &Consumer{engine: e, source: source, admitted: make(chan struct{}), window: window{size: 1}}
	c.newStretch()
	var ctx context.Context
	ctx, c.stopAdmitting = context.WithCancel(context.Background())
	e.mu.Lock()
	defer e.mu.Unlock()
	e.consumers = append(e.consumers, c)
	go func() {
		defer close(c.admitted)
		for c.admit(ctx) == nil {
		}
		if err := source.Link.Err(); err != nil {
			e.Fail(BrokerError{err})
		}
		c.mu.Change(func() {})
	}()
	return c
}

// newStretch ends the time in which a redelivery is known to be older than what came before it on this link. That is
// never known where another host may have had it since.
func (c *Consumer) newStretch() {
	if c.engine.Alone {
		c.stretch = stretches.Add(1)
	}
}

// admit waits for deliveries and enters them into the ledger. It goes on whatever the loop is waiting for, so that a
// message which is near the broker's delivery limit never waits behind an outage.
func (c *Consumer) admit(ctx context.Context) error {
	e, link := c.engine, c.source.Link
	if err := link.Wait(ctx); err != nil {
		return err
	}
	c.mu.Lock()
	deliveries, err := link.Receive(ctx, pipeline.BatchCount, pipeline.BatchBytes)
	slab, entries := make([]entry, len(deliveries)), make([]*entry, len(deliveries))
	for i, d := range deliveries {
		entries[i] = &slab[i]
		slab[i].entry, slab[i].consumer, slab[i].delivery, slab[i].Link = entries[i], c, d, c.stretch
		c.ledger.add(entries[i])
	}
	c.admitting = len(entries)
	c.mu.Unlock()

	now, again := time.Now(), 0
	for _, entry := range entries {
		c.read(entry, now)
		if !entry.Origin.FirstAcquirer() {
			again++
		}
	}
	e.Monitor.arrived(len(entries), again)
	if again > 0 {
		entries = c.rescue(entries)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ready, c.admitting = append(c.ready, entries...), 0
	c.mu.Broadcast()
	if len(entries) < len(deliveries) {
		return c.topUp()
	}
	return err
}

// read asks the selector even about a message that is bad: only the service that it is meant for may say so.
func (c *Consumer) read(e *entry, now time.Time) {
	e.Read(e.delivery.Raw, c.source.Spec.Name, now, c.engine.Limits)
	selector := c.source.Selector
	if e.unmatched = e.delivery.Local || selector != nil && e.Origin.HasAllProperties() && !selector.Matches(e.Origin.Lookup); e.unmatched {
		e.Skip()
	}
}

// spareDeliveries says how many more times a message may return before it is made safe on arrival: none, from three
// quarters of the broker's limit on. The last quarter is for attempts at that which are cut short in their turn.
func (c *Consumer) spareDeliveries(e *entry) (n int, limited bool) {
	limit := c.source.Link.DeliveryLimit()
	return limit - limit/4 - e.Origin.Deliveries(), limit > 0
}

// lastDelivery tells whether a message would be dead-lettered if it returned to the broker and came again.
func (c *Consumer) lastDelivery(e *entry) bool {
	spare, limited := c.spareDeliveries(e)
	return limited && spare <= 0
}

// rescue dead-letters the entries that the broker may soon drop, and gives the rest. It makes one attempt: if the dead
// letter queue is away too, delivering them is their best chance.
func (c *Consumer) rescue(entries []*entry) []*entry {
	worn, _ := partition(entries, func(e *entry) bool {
		spare, limited := c.spareDeliveries(e)
		return limited && spare < 0
	})
	if len(worn) == 0 {
		return entries
	}
	e := c.engine
	_ = e.Notes.recall(e.ctx, worn, e.Alone) // without them, a resend repeats some outputs
	uncopied := slices.DeleteFunc(slices.Clone(worn), func(entry *entry) bool { return entry.copied })
	failures := each(uncopied, func(entry *entry) deadletter.Failure { return e.letter(&entry.task, c.wornOut(entry), 1) })
	if err := c.source.DeadLetter(e.ctx, failures); err != nil {
		e.Monitor.Warn("a message is near its queue's delivery limit, and cannot be dead-lettered", "error", err)
	}
	for i, entry := range uncopied {
		if failures[i].Stored {
			entry.setAside(c.wornOut(entry), 1)
			entry.copied, entry.unmatched = true, false
		}
	}
	saved, rest := partition(entries, func(entry *entry) bool { return entry.copied })
	if err := c.conclude(e.ctx, saved, true); err != nil {
		e.Fail(err)
	}
	return rest
}

func (c *Consumer) wornOut(e *entry) error {
	return fmt.Errorf("it was delivered %d times and never acknowledged, and its queue drops a message after %d",
		e.Origin.Deliveries(), c.source.Link.DeliveryLimit()+1)
}

// topUp gives the broker the credit that is wanted. It needs c.mu.
func (c *Consumer) topUp() error {
	if c.wanted == nil || c.engine.stopping.Err() != nil {
		return nil
	}
	return brokerError(c.source.Link.Want(max(c.wanted(), 0)))
}

// want sets what gives the credit from now on.
func (c *Consumer) want(wanted func() int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wanted = wanted
	return c.topUp()
}

// endCredit leaves the broker no credit, by a drain or a stop, and returns once all that has arrived is ready.
func (c *Consumer) endCredit(ctx context.Context, how func(context.Context) error) error {
	_ = c.want(nil) // which asks nothing of the broker
	if err := how(ctx); err != nil {
		return brokerError(err)
	}
	return c.mu.Await(ctx, func() bool { return c.admitting == 0 && c.source.Link.Arrived() == 0 })
}

func brokerError(err error) error {
	if err == nil {
		return nil
	}
	return BrokerError{err}
}
