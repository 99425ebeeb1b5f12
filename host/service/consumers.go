package service

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/host/jms"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// consumer is a broker's consumer with the source that it was opened for.
type consumer struct {
	*broker.Consumer
	asked *pb.Source // by the service plugin
	read  *pb.Source // the same, or its dead letter queue
}

// idleConsumers have no credit and wait for a run to open them: the plan's source before the service plugin has asked
// for it, and during a pause a subscription that would lose its backlog if it were closed.
type idleConsumers struct {
	mu  sync.Mutex
	all []*consumer
}

func (idle *idleConsumers) put(c *consumer) {
	idle.mu.Lock()
	defer idle.mu.Unlock()
	idle.all = append(idle.all, c)
}

func (idle *idleConsumers) take(wanted func(*consumer) bool) *consumer {
	idle.mu.Lock()
	defer idle.mu.Unlock()
	i := slices.IndexFunc(idle.all, wanted)
	if i < 0 {
		return nil
	}
	c := idle.all[i]
	idle.all = slices.Delete(idle.all, i, i+1)
	return c
}

func (idle *idleConsumers) close(s *service, unwanted func(*consumer) bool) {
	for c := idle.take(unwanted); c != nil; c = idle.take(unwanted) {
		s.tidy("closing a consumer", c.Close)
	}
}

// keepBacklog tells whether messages would be lost with one of them.
func (idle *idleConsumers) keepBacklog() bool {
	idle.mu.Lock()
	defer idle.mu.Unlock()
	return slices.ContainsFunc(idle.all, (*consumer).worthKeeping)
}

func (idle *idleConsumers) closeAll(s *service) { idle.close(s, func(*consumer) bool { return true }) }

// worthKeeping tells whether a consumer stays open between runs.
func (c *consumer) worthKeeping() bool { return !c.KeepsBacklog() && c.Err() == nil }

func (c *consumer) worthClosing() bool { return !c.worthKeeping() }

// open gives a run the source that its service plugin asks for.
func (s *service) open(ctx context.Context, asked *pb.Source, plan *pb.Plan) (consume.Source, error) {
	c, err := s.consume(ctx, asked, plan)
	if err != nil {
		return consume.Source{}, consume.BrokerError{Err: err}
	}
	letters := s.deadLetters(asked)
	source := consume.Source{
		Link: c.Consumer, Spec: c.read, Keep: func() { s.idle.put(c) },
		DeadLetter: func(ctx context.Context, failures []deadletter.Failure) error {
			return letters.Put(ctx, c.Consumer, failures)
		},
	}
	if c.HostSelects() {
		if source.Selector, err = jms.ParseSelector(c.read.Selector); err != nil {
			s.idle.put(c)
			return consume.Source{}, consume.Misuse("%v", err)
		}
	}
	return source, nil
}

// consume gives an idle consumer of source, or opens one.
func (s *service) consume(ctx context.Context, asked *pb.Source, plan *pb.Plan) (*consumer, error) {
	if c := s.idle.take(func(c *consumer) bool { return proto.Equal(c.asked, asked) }); c != nil {
		return c, nil
	}
	c := &consumer{asked: asked, read: Named(asked, s.config.Name)}
	var err error
	if asked.GetDeadLetters() {
		if c.read, err = s.deadLetters(asked).Consumable(ctx); err != nil {
			return nil, err
		}
	}
	c.Consumer, err = s.connection.client.Consume(ctx, c.read, max(s.share()/int64(max(plan.Consumers, 1)), 1))
	return c, err
}

// Named gives source as the broker package takes it: its subscription named, and the source itself rather than its
// dead letters.
func Named(source *pb.Source, service string) *pb.Source {
	named := proto.CloneOf(cmp.Or(source, &pb.Source{}))
	named.DeadLetters = false
	if named.Topic && named.Subscription == "" {
		named.Subscription = service
	}
	return named
}

// source gives what the service's plan says it consumes.
func (s *service) source() (*pb.Source, error) {
	assembly := s.assembly.Load()
	switch {
	case assembly == nil || s.connection == nil:
		return nil, errorf(ErrUnavailable, "the service %q is not configured yet: %s", s.config.Name, s.status().why())
	case assembly.Plan.Source == nil:
		return nil, errorf(ErrInvalid, "the service %q consumes nothing", s.config.Name)
	}
	return assembly.Plan.Source, nil
}

func (s *service) deadLetters(source *pb.Source) *deadletter.Queue {
	return &deadletter.Queue{
		Client: s.connection.client, Service: s.config.Name, Source: Named(source, s.config.Name),
		Name: s.config.DeadLetterQueue, MaxDepth: s.limits.Depth,
	}
}

// subscription gives the service's source, if that is one.
func (s *service) subscription() (*pb.Source, error) {
	source, err := s.source()
	if err == nil && !source.Topic {
		return nil, errorf(ErrInvalid, "the service %q reads a queue, and has no subscription to end", s.config.Name)
	}
	return source, err
}

// unsubscribe ends the subscription of a service that is not running.
func (s *service) unsubscribe(ctx context.Context) error {
	source, err := s.subscription()
	if err != nil {
		return err
	}
	s.idle.closeAll(s)
	if err := s.connection.client.Unsubscribe(ctx, Named(source, s.config.Name)); err != nil {
		return errorf(ErrUnavailable, "ending the subscription: %v", err)
	}
	return nil
}
