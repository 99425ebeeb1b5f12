package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// largestShare is the most that one service holds of host.limits.inFlightBytes. More would make nothing faster.
const largestShare = 32 << 20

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

// consume gives an idle consumer of source, or opens one.
func (s *service) consume(ctx context.Context, asked *pb.Source, plan *pb.Plan) (*consumer, error) {
	if c := s.idle.take(func(c *consumer) bool { return proto.Equal(c.asked, asked) }); c != nil {
		return c, nil
	}
	c := &consumer{asked: asked, read: Named(asked, s.config.Name)}
	var err error
	if asked.GetDeadLetters() {
		if c.read, err = s.deadLetters(asked).Consumable(ctx); err != nil {
			return nil, brokerError(err)
		}
	}
	share := min(s.limits.InFlightBytes/int64(max(len(s.set.all()), 1)), largestShare)
	c.Consumer, err = s.connection.client.Consume(ctx, c.read, max(share/int64(max(plan.Consumers, 1)), 1))
	return c, brokerError(err)
}

// brokerError says of an error that is not a bad message whether trying again can help.
func brokerError(err error) error {
	switch {
	case err == nil || errors.As(err, new(*pipeline.Halt)):
		return err
	case failure.KindOf(err) == failure.Refusal:
		return refusal{err}
	}
	return unreachable{err}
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
	assembly := locked(s, func() *Assembly { return s.assembly })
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
