package broker

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/broker/wire"
	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	// markAnnotation carries Client.mark.
	markAnnotation = "x-sluice-sender"
	// annotationDepth is the nesting allowed in a message whose annotations are read here.
	annotationDepth = 200
)

// Delivery is one message from the broker. If Local is set, the caller accepts and drops it.
type Delivery = wire.Delivery

// Consumer is a receiving link in a session of its own. It is safe for concurrent use.
type Consumer struct {
	client      *Client
	source      *pb.Source
	queue       string // on RabbitMQ 4
	session     *session
	link        *wire.Link
	hostSelects bool

	deliveryLimit atomic.Int64

	closed    atomic.Bool
	explained sync.Once
	err       error
}

// HostSelects reports whether there is a selector that the caller must apply.
func (c *Consumer) HostSelects() bool { return c.hostSelects }

// KeepsBacklog is false for a non-durable subscription, whose backlog goes when it is closed.
func (c *Consumer) KeepsBacklog() bool {
	return !c.source.Topic || c.source.Durable || c.session.socket.profile.locks
}

// Want raises credit until it and the deliveries that wait for Receive make n. It never lowers credit, and never waits.
func (c *Consumer) Want(n int) error { return c.explain(c.link.Want(n)) }

// Receive waits for a delivery, and gives those that have arrived, in order and within the limits; the first is given
// whatever its size. Once the link has ended it fails, since nothing could be settled any more.
func (c *Consumer) Receive(ctx context.Context, maxCount, maxBytes int) ([]*Delivery, error) {
	ds, err := c.link.Receive(ctx, maxCount, maxBytes)
	if c.source.NoLocal && c.source.Topic {
		mark := []byte(c.client.mark)
		for _, d := range ds {
			d.Local = bytes.Contains(d.Raw, mark) && annotation(d.Raw, markAnnotation).GetText() == c.client.mark
		}
	}
	return ds, c.explain(err)
}

// annotation gives nil for a malformed message too; finding fault with it is the pipeline's job.
func annotation(raw []byte, name string) *pb.Value {
	m, err := codec.Parse(raw, annotationDepth)
	if err != nil {
		return nil
	}
	return m.Annotation(name)
}

// Wait returns once Receive would not have to wait.
func (c *Consumer) Wait(ctx context.Context) error { return c.explain(c.link.Wait(ctx)) }

// DeliveryLimit is how often a message may return to the source before the broker drops it, or 0 if there is no limit.
// While RabbitMQ cannot be asked, it is the default of a quorum queue. One that a policy sets cannot be seen.
func (c *Consumer) DeliveryLimit() int { return int(c.deliveryLimit.Load()) }

// Arrived is how many deliveries Receive could give without waiting.
func (c *Consumer) Arrived() int { return c.link.Arrived() }

// Full reports whether the budget is used up until something is settled.
func (c *Consumer) Full() bool { return c.link.Full() }

// Drain has the broker send what it has, up to the credit, and leaves no credit. It ends early if the budget fills.
func (c *Consumer) Drain(ctx context.Context) error {
	if s := c.session.socket; s.profile.listenOnly {
		return s.unsupported("polling")
	}
	return c.explain(c.link.Drain(ctx))
}

// Stop withdraws credit, and returns once nothing more will arrive.
func (c *Consumer) Stop(ctx context.Context) error { return c.explain(c.link.Stop(ctx)) }

// Accept settles deliveries for good and frees their budget. Those already settled are passed over.
func (c *Consumer) Accept(ds ...*Delivery) error { return c.explain(c.link.Accept(ds...)) }

// Release returns deliveries to the broker.
func (c *Consumer) Release(ds ...*Delivery) error { return c.explain(c.link.Release(ds...)) }

// Reject moves a delivery to the built-in dead letter queue. It is refused where the broker might drop it instead.
func (c *Consumer) Reject(d *Delivery, reason string) error {
	if !c.session.socket.profile.locks {
		return refuse("this broker has no built-in dead letter queue")
	}
	return c.explain(c.link.DeadLetter(d, reason))
}

// Done is closed when the link, its session or its connection has ended.
func (c *Consumer) Done() <-chan struct{} { return c.link.Done() }

// Err says why Done is closed, if it is.
func (c *Consumer) Err() error {
	err := c.link.Err()
	if err == nil {
		return nil
	}
	c.explained.Do(func() {
		c.err = fmt.Errorf("consuming %s: %w", describe(c.source.Name, c.source.Topic), c.client.noteEnd(c, err))
	})
	return c.err
}

func (c *Consumer) explain(err error) error {
	if err != nil && c.link.Err() != nil {
		return c.Err()
	}
	return err
}

// Close ends the session, and returns nil once the broker has seen every settlement. Unsettled deliveries return to it.
func (c *Consumer) Close(ctx context.Context) error {
	c.closed.CompareAndSwap(false, c.link.Err() == nil)
	c.link.Fail(errClosed)
	_ = c.Err() // The quarantine must know how it ended before the source is opened again.
	return c.session.endAndWait(ctx)
}

func (c *Consumer) suspectKey() string { return describe(c.source.Name, c.source.Topic) }
