package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// stopGrace is how long a service plugin that has been told to stop may go on without calling the host.
const stopGrace = 8 * time.Second

// run is one stretch of a service's work, between pauses and outages. It stops in two steps: first it takes no more
// messages and finishes those it has; then whatever is left is cut off and returns to the broker.
type run struct {
	id       uint64
	service  *service
	assembly *Assembly
	pipeline *pipeline.Pipeline

	stopping context.Context
	stop     context.CancelFunc
	ctx      context.Context // ends at the cut
	cut      context.CancelFunc

	calls   sync.WaitGroup // from the plugin; none starts after the cut
	working atomic.Int64   // how many are under way

	mu      sync.Mutex
	cause   error // the first thing that went wrong
	sources []*source
	held    map[uint64]*held
	lastID  uint64
}

// source is a consumer that a run has opened.
type source struct {
	*pipeline.Source
	consumer *consumer

	executing sync.Once
	executor  *executor // nil until the first Execute
}

// runOnce runs the service until ctx ends or something goes wrong, and gives that.
func (s *service) runOnce(ctx context.Context) error {
	r := &run{service: s, assembly: s.assembly, held: map[uint64]*held{}}
	r.stopping, r.stop = context.WithCancel(ctx)
	r.ctx, r.cut = context.WithCancel(s.set.ctx)
	defer r.stop()
	defer r.cut()

	if r.assembly.Plan.Exclusive {
		if err := s.takeLease(ctx); err != nil {
			return err
		}
		go r.abdicate(s.lease.Lost())
	}
	defer r.close()
	if err := r.prepare(); err != nil {
		if r.stopping.Err() != nil {
			return r.reason()
		}
		return err
	}
	s.set.enter(r)
	defer s.set.exit(r)
	s.failures = 0
	s.showLive(true)
	s.settle(ctx, func() {
		if !s.flapping {
			s.log.Info("running")
		}
		s.run, s.outage, s.flapping = r, nil, false
	})
	r.steer()
	return r.reason()
}

// prepare connects, attaches to the plan's source, and builds the pipeline.
func (r *run) prepare() error {
	s, a := r.service, r.assembly
	lost, err := s.connection.client.Connect(r.stopping)
	if err != nil {
		return brokerError(err)
	}
	s.idle.close(s, func(c *consumer) bool { return c.Err() != nil })
	if a.Plan.Source == nil {
		go r.watch(lost, func() error { return unreachable{errors.New("the connection to the broker was lost")} })
	} else {
		c, err := s.consume(r.stopping, a.Plan.Source, a.Plan)
		if err != nil {
			return err
		}
		s.idle.put(c)
	}
	r.pipeline = &pipeline.Pipeline{
		Service: s.config, Limits: s.limits,
		Chain: pipeline.Stages(a.Converters...), Template: a.Template, Sinks: pipeline.Stages(a.sinks...),
		Policy: cmp.Or(s.config.OnError, a.Plan.OnError, pb.ErrorPolicy_ERROR_POLICY_PAUSE), MoveAside: s.takeMoveAside,
		Tracker: a.tracker, Redact: s.set.Redact, Monitor: s.monitor, Stopping: r.stopping,
	}
	if a.archive != nil {
		r.pipeline.Archive = pipeline.Stages(a.archive)[0]
	}
	if a.publishes() {
		r.pipeline.Topics, err = s.set.topics.Writer(r.stopping, s.config.Name, s.config.Topic, s.lease)
	}
	return err
}

// watch stops the run if trouble comes before it is over.
func (r *run) watch(trouble <-chan struct{}, cause func() error) {
	select {
	case <-trouble:
		r.fail(cause())
	case <-r.ctx.Done():
	}
}

// fail stops the run for a reason. A bad message outranks the others, because its pause has to last.
func (r *run) fail(err error) {
	_, halt := errors.AsType[*pipeline.Halt](err)
	r.mu.Lock()
	_, halted := errors.AsType[*pipeline.Halt](r.cause)
	first := r.cause == nil && r.stopping.Err() == nil
	if first || halt && !halted {
		r.cause = err
	}
	r.mu.Unlock()
	if _, away := errors.AsType[unreachable](err); away && first {
		r.service.disconnect(err) // now, since finishing what has begun may take a while
	}
	r.stop()
}

func (r *run) reason() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cause
}

// steer lets the service plugin work until it returns.
func (r *run) steer() {
	go r.cutWhenIdle()
	steerer := r.assembly.steerer
	err := steerer.Run(r.ctx, r.id, r.stopping.Done())
	switch {
	case err == nil:
		r.fail(refusal{fmt.Errorf("%s ended by itself; a service type has to run until it is stopped", steerer.Name())})
	case errors.Is(err, plugin.ErrDown), status.Code(err) == codes.Unavailable:
		r.fail(fmt.Errorf("%s: %s", steerer.Name(), status.Convert(err).Message()))
	default:
		r.fail(refusal{fmt.Errorf("%s: %s", steerer.Name(), status.Convert(err).Message())})
	}
}

// cutWhenIdle ends a run whose plugin ignores the stop. One that is still having work done gets the time it needs,
// since each plugin call has a limit of its own.
func (r *run) cutWhenIdle() {
	<-r.stopping.Done()
	for wasIdle := r.working.Load() == 0; ; {
		select {
		case <-r.ctx.Done():
			return
		case <-time.After(stopGrace):
		}
		idle := r.working.Load() == 0
		if idle && wasIdle {
			r.cut()
		}
		wasIdle = idle
	}
}

// close lets the calls under way finish, also if their plugin has died, and gives the consumers up.
func (r *run) close() {
	s := r.service
	s.update(func() { s.run = nil })
	r.stop()
	r.calls.Wait()
	r.cut()
	var closing sync.WaitGroup
	for _, source := range r.sources {
		closing.Go(func() {
			s.tidy("closing a consumer", func(ctx context.Context) error {
				if source.consumer.worthKeeping() && source.Rest(ctx) == nil {
					s.idle.put(source.consumer)
					return nil
				}
				source.Abandon()
				return source.consumer.Close(ctx)
			})
		})
	}
	closing.Wait()
	s.idle.close(s, func(c *consumer) bool { return !c.worthKeeping() })
}

// enter makes a run known to its plugin's calls and to the other hosts.
func (s *Set) enter(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastRun++
	r.id, s.runs[s.lastRun] = s.lastRun, r
	s.announce()
}

func (s *Set) exit(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.runs, r.id)
	s.announce()
}

func (s *Set) announce() {
	names := make([]string, 0, len(s.runs))
	for _, r := range s.runs {
		names = append(names, r.service.config.Name)
	}
	s.node.Announce(names)
}
