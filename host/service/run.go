package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/lifecycle"
	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/host/steering"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// This file has a service's runs: each is one stretch of its work, between pauses and losses of the broker.

// largestShare is the most that one service holds of host.limits.inFlightBytes, as delivered and again as converted.
// More would make nothing faster.
const largestShare = 32 << 20

var (
	errConnectionLost = consume.BrokerError{Err: errors.New("the connection to the broker was lost")}
	errLeaseLost      = errors.New("this host has lost the service's lease")
)

// share is the bytes that the service may hold as delivered, and as many again as converted.
func (s *service) share() int64 {
	return max(min(s.limits.InFlightBytes/int64(2*max(len(s.set.all()), 1)), largestShare), 1)
}

func (s *service) Connect(ctx context.Context) error {
	a := s.assembly.Load()
	if err := s.removeClearedFault(ctx); err != nil {
		return err
	}
	if a.Plan.Exclusive {
		if err := s.takeLease(ctx); err != nil {
			return err
		}
	}
	connectionLost, err := s.attach(ctx, a.Plan)
	if err != nil {
		return cmp.Or(ctx.Err(), error(consume.BrokerError{Err: err}))
	}
	engine, err := s.newEngine(ctx, a)
	if err != nil {
		s.idle.close(s, (*consumer).worthClosing)
		return cmp.Or(ctx.Err(), err)
	}
	var leaseLost <-chan struct{}
	if a.Plan.Exclusive {
		leaseLost = s.lease.Lost()
	}
	go watch(engine, connectionLost, leaseLost)
	s.showLive(true)
	if s.trouble != unlogged {
		s.log.Info("running")
	}
	s.trouble = noTrouble
	s.run.Store(s.set.steering.Start(steering.Config{
		Engine: engine, Plugin: a.steerer, Plan: a.Plan, Shared: s.set.sharedSender,
		Open: func(ctx context.Context, source *pb.Source) (consume.Source, error) {
			return s.open(ctx, source, a.Plan)
		},
	}))
	return nil
}

// attach connects, and opens the plan's source, so that it is there once the service shows as active. If there is none,
// whose link would tell, it gives what is closed when the connection is lost.
func (s *service) attach(ctx context.Context, plan *pb.Plan) (lost <-chan struct{}, err error) {
	if lost, err = s.connection.client.Connect(ctx); err != nil || plan.Source == nil {
		return lost, err
	}
	s.idle.close(s, func(c *consumer) bool { return c.Err() != nil })
	c, err := s.consume(ctx, plan.Source, plan)
	if err == nil {
		s.idle.put(c)
	}
	return nil, err
}

func (s *service) newEngine(ctx context.Context, a *Assembly) (*consume.Engine, error) {
	p := &pipeline.Pipeline{
		Service: s.config.Name, Chain: pipeline.Stages(a.Converters...), Template: a.Template, OrderBy: s.config.Topic.OrderBy,
		Sinks: pipeline.Stages(a.sinks...), Outputs: a.outputs, LargestJob: s.limits.LargestJob(),
	}
	if a.publishes() {
		writer, err := s.set.topics.Writer(ctx, s.config.Name, s.config.Topic, s.lease)
		if err != nil {
			return nil, err
		}
		p.Topics = writer
	}
	c := consume.Config{
		Service: s.config, Limits: s.limits, Pipeline: p, Policy: cmp.Or(s.config.OnError, a.Plan.OnError, pb.ErrorPolicy_ERROR_POLICY_PAUSE),
		Tracker: a.tracker, Broker: s.connection.client, Room: int(s.share()), Alone: a.Plan.Exclusive,
		Monitor: s.monitor, Notes: s.notes, Redact: s.set.Redact,
	}
	if a.archive != nil {
		c.Archive = pipeline.Stages(a.archive)[0]
	}
	return consume.New(s.set.ctx, c), nil
}

// watch ends a run that loses its connection or its lease. Without the lease, its messages return to the broker without
// waiting for a write that NATS may never answer, so that they are ahead of the rest when the next holder starts.
func watch(engine *consume.Engine, connectionLost, leaseLost <-chan struct{}) {
	for {
		select {
		case <-connectionLost:
			engine.Fail(errConnectionLost)
			connectionLost = nil
		case <-leaseLost:
			engine.Abort(errLeaseLost)
			return
		case <-engine.Context().Done():
			return
		}
	}
}

func (s *service) Run(ctx context.Context) error { return s.run.Load().Wait(ctx) }

func (s *service) Stop() error {
	s.logTrouble(s.machine.State().Trouble)
	err := s.run.Load().Close()
	s.run.Store(nil)
	s.idle.close(s, (*consumer).worthClosing)

	fault := &lifecycle.Fault{Since: time.Now(), Resumed: s.machine.State().Control.Resumed}
	if halt, bad := errors.AsType[*consume.Halt](err); bad {
		fault.Held = &halt.Held
		err = fmt.Errorf("%w. It stays on the broker: mend the service, or run `sluice resume %s --dead-letter`", halt, s.config.Name)
	} else if !errors.As(err, new(steering.PluginError)) {
		return err
	}
	fault.Text = s.set.Redact(err.Error())
	s.log.Error("paused", "error", fault.Text)
	if fault.Held != nil {
		// Before the lease is given up, so that its next holder finds the pause.
		s.tidy("storing the pause", func(ctx context.Context) error {
			return faults.put(ctx, s.set.store, s.config.Name, storedFaultOf(fault, s.config))
		})
	}
	return fault
}

// removeClearedFault takes out of the store a fault that a new plugin has cleared.
func (s *service) removeClearedFault(ctx context.Context) error {
	cleared := s.machine.State().Cleared
	if cleared == nil {
		return nil
	}
	return faults.update(ctx, s.set.store, s.config.Name, func(f storedFault) (storedFault, bool) {
		return f, f.Text != "" && !cleared.Is(f.of(s.config))
	})
}

// sharedSender gives nil if there is no such shared configuration.
func (s *Set) sharedSender(name string) consume.Sender {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.shared[name]; c != nil {
		return c.client
	}
	return nil
}
