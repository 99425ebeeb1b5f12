package broker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/wire"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// The filters of the JMS mapping.
const (
	selectorFilter, selectorCode = "jms-selector", 0x0000468C00000004
	noLocalFilter, noLocalCode   = "no-local", 0x0000468C00000003
)

// declareInterval is how often a consumer that began in an alarm looks whether management answers again.
const declareInterval = time.Second

// Consume attaches to a source, and creates what is missing. The Consumer has no credit yet. budget bounds the bytes of
// its unsettled deliveries, though one message is always let through; zero is no bound.
func (c *Client) Consume(ctx context.Context, source *pb.Source, budget int64) (*Consumer, error) {
	main, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	consumer := &Consumer{client: c, source: source}
	if err := consumer.open(ctx, main, budget); err != nil {
		return nil, fmt.Errorf("opening %s: %w", describe(source.Name, source.Topic), main.profile.explain(err))
	}
	return consumer, nil
}

func (c *Consumer) open(ctx context.Context, main *socket, budget int64) (err error) {
	p, source, client := main.profile, c.source, c.client
	if err := main.supports(source); err != nil {
		return err
	}
	address, undeclared := p.source(source), false
	c.deliveryLimit.Store(int64(p.deliveryLimit))
	if p.managed {
		c.queue = client.queueFor(source)
		// Consuming is what ends an alarm, so it must not wait for management, which is blocked like any publisher.
		err := c.declare(ctx)
		if undeclared = errors.Is(err, ErrBlocked) && (!source.Topic || source.Durable); err != nil && !undeclared {
			return err
		}
		address = rabbitQueueAddress(c.queue)
	}
	if c.session, err = client.begin(ctx, client.placeOf(main, c)); err != nil {
		return err
	}
	options := receiverOptions(p, source)
	if c.link, err = c.session.socket.wire.Expect(options.Name, wire.LinkOptions{Budget: budget, Locks: p.locks}); err != nil {
		c.session.end()
		return err
	}
	if err := c.attach(ctx, address, options); err != nil {
		c.link.Fail(err)
		c.session.end()
		if undeclared && remote(err).Condition == amqp.ErrCondNotFound {
			return fmt.Errorf("the queue %q has to be created, and %w", c.queue, ErrBlocked)
		}
		return err
	}
	if source.NoLocal && source.Topic {
		client.marking.Store(true)
	}
	c.watch(address, options.Name, undeclared)
	return nil
}

func (c *Consumer) declare(ctx context.Context) error {
	q, err := c.client.manager.declare(ctx, c.source, c.queue)
	if err == nil {
		c.deliveryLimit.Store(int64(q.DeliveryLimit))
	}
	return err
}

// declareLater does what an alarm kept open from doing, and ends the consumer if that fails.
func (c *Consumer) declareLater(ctx context.Context) {
	err := ErrBlocked
	for errors.Is(err, ErrBlocked) {
		select {
		case <-time.After(declareInterval):
			err = c.declare(ctx)
		case <-ctx.Done():
			return
		}
	}
	if err != nil {
		c.link.Fail(err)
	}
}

func (c *Consumer) attach(ctx context.Context, address string, options *amqp.ReceiverOptions) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	receiver, err := c.session.NewReceiver(ctx, address, options)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", errOverdue, err)
	} else if err != nil {
		return err
	}
	// Only the JMS brokers are asked to filter, because only their echo of a filter means that they apply it.
	jms := c.session.socket.profile.jms
	selects := jms && receiver.LinkSourceFilterValue(selectorFilter) != nil
	c.hostSelects = hasSelector(c.source) && !selects
	return checkFilters(c.source, selects, jms && receiver.LinkSourceFilterValue(noLocalFilter) != nil)
}

// watch frees the session once the link has ended, and runs the consumer's background work until then.
func (c *Consumer) watch(address, linkName string, undeclared bool) {
	client := c.client
	client.mu.Lock()
	defer client.mu.Unlock()
	client.consumers[c] = struct{}{}
	ctx, cancel := context.WithCancel(client.ctx)
	if c.session.socket.profile.locks {
		client.spawnLocked(func() { c.renewLocks(ctx, address, linkName) })
	}
	if undeclared {
		client.spawnLocked(func() { c.declareLater(ctx) })
	}
	client.spawnLocked(func() {
		<-c.Done()
		cancel()
		client.log.Debug("consumer ended", "reason", c.Err())
		c.session.end()
		client.mu.Lock()
		defer client.mu.Unlock()
		delete(client.consumers, c)
	})
}

// supports refuses what is known to be impossible before anything is created.
func (s *socket) supports(source *pb.Source) error {
	switch p := s.profile; {
	case p.listenOnly && source.Topic:
		return s.unsupported("subscribing to a topic")
	case p.listenOnly && hasSelector(source):
		return s.unsupported("a messageSelector")
	case !p.jms:
		return checkFilters(source, false, false)
	}
	return nil
}

func hasSelector(s *pb.Source) bool { return strings.TrimSpace(s.Selector) != "" }

// checkFilters refuses a filter that the broker does not apply, where the host would take other consumers' messages.
func checkFilters(s *pb.Source, brokerSelects, brokerHidesLocal bool) error {
	switch {
	case s.Topic:
	case hasSelector(s) && !brokerSelects && s.UnmatchedQueue == "":
		return refuse("this broker does not apply a messageSelector to a queue; set unmatchedQueue, and Sluice moves the other messages there")
	case s.NoLocal && !brokerHidesLocal:
		return refuse("this broker does not apply noLocal to a queue; remove noLocal, or subscribe to a topic")
	}
	return nil
}

func (c *Client) placeOf(main *socket, consumer *Consumer) place {
	if s := consumer.source; main.profile.jms && s.Topic && s.Durable {
		return c.subscriptionPlace(main, s)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if key := consumer.suspectKey(); c.suspects[key] != notSuspected {
		return place{quarantine: key}
	}
	return place{}
}

// receiverOptions asks for no settle modes: go-amqp answers a broker that grants others with a closing detach.
func receiverOptions(p *profile, s *pb.Source) *amqp.ReceiverOptions {
	o := &amqp.ReceiverOptions{Name: "sluice-" + rand.Text(), Credit: -1}
	if !p.jms {
		return o
	}
	o.SourceCapabilities, o.SourceExpiryPolicy = []string{capability(s.Topic)}, amqp.ExpiryPolicyLinkDetach
	if s.Topic && s.Durable {
		o.Name = s.Subscription
		o.SourceDurability, o.SourceExpiryPolicy = amqp.DurabilityUnsettledState, amqp.ExpiryPolicyNever
		o.SourceDistributionMode = amqp.SourceDistributionModeCopy
	}
	if hasSelector(s) {
		o.Filters = append(o.Filters, amqp.NewLinkFilter(selectorFilter, selectorCode, s.Selector))
	}
	if s.NoLocal {
		o.Filters = append(o.Filters, amqp.NewLinkFilter(noLocalFilter, noLocalCode, "NoLocalFilter{}"))
	}
	return o
}

// visit attaches with no credit and leaves again. A closing detach is how a JMS broker is told to unsubscribe.
func (c *Client) visit(ctx context.Context, at place, address string, options *amqp.ReceiverOptions, closing bool) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	s, err := c.begin(ctx, at)
	if err != nil {
		return err
	}
	defer s.end()
	receiver, err := s.NewReceiver(ctx, address, options)
	if err == nil && closing {
		detachCtx, cancel := context.WithTimeout(ctx, closeTimeout)
		defer cancel()
		err = receiver.Close(detachCtx)
	}
	if err != nil {
		return err
	}
	return s.endAndWait(ctx)
}
