package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/cluster"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/host/topic"
)

// Why a service ends.
var (
	errRemoved  = errors.New("the service was removed")
	errReplaced = errors.New("the service was changed")
	errShutDown = errors.New("the host is shutting down")
)

// steady is how long a run has to last for the next failure to count as a new one.
const steady = 5 * time.Second

// service is one configuration of a service, from its start until it is changed or removed.
type service struct {
	set        *Set
	config     *config.Service
	limits     config.Limits
	connection *connection // nil if invalid is set
	invalid    error       // why the configuration cannot be used at all
	log        hclog.Logger
	monitor    *pipeline.Monitor
	idle       idleConsumers

	predecessor <-chan struct{} // closed once the configuration before this one has drained
	ctx         context.Context
	end         context.CancelCauseFunc
	done        chan struct{}

	// Only the service's goroutine uses these.
	delays   *backoff.ExponentialBackOff
	failures int            // to reach the broker, in a row
	lease    *cluster.Lease // nil unless the service is exclusive and this host took it last

	mu sync.Mutex
	state
}

func (s *Set) newService(c *config.Config, w wanted, shared *connection, predecessor *service) *service {
	log := s.log.Named("service").With("service", w.Name)
	service := &service{
		set: s, config: w.Service, limits: c.Host.Limits, connection: shared, invalid: w.invalid, log: log, done: make(chan struct{}),
		state: state{startPaused: w.Paused, busy: true, interrupt: func() {}, changed: make(chan struct{})},
	}
	service.ctx, service.end = context.WithCancelCause(s.ctx)
	if w.Connection != nil {
		service.connection = s.connect(c, w.Name, *w.Connection)
	} else if shared == nil && w.invalid == nil {
		service.invalid = fmt.Errorf("there is no shared configuration %q", w.SharedConfig)
	}
	service.delays = &backoff.ExponentialBackOff{InitialInterval: time.Second, MaxInterval: time.Second, Multiplier: 2, RandomizationFactor: 0.1}
	if to := service.connection; to != nil {
		service.delays.InitialInterval, service.delays.MaxInterval = max(to.config.InitialRetry, time.Millisecond), max(to.config.MaxRetry, time.Millisecond)
	}
	if predecessor != nil {
		service.monitor, service.predecessor = predecessor.monitor, predecessor.done
	} else {
		service.monitor = &pipeline.Monitor{Log: log, Latency: s.latency.WithLabelValues(w.Name), Changed: func() { s.outageChanged(w.Name) }}
	}
	return service
}

func (s *service) is(c *config.Service) bool {
	return s.config.Fingerprint == c.Fingerprint && s.config.FromAPI == c.FromAPI
}

// sendsVia tells whether one of the service's sinks is known to name a shared configuration.
func (s *service) sendsVia(shared string) bool {
	return locked(s, func() bool { return s.assembly != nil && slices.Contains(s.assembly.sendsVia, shared) })
}

// live is the service's goroutine.
func (s *service) live() {
	defer close(s.done)
	defer s.cleanUp()
	if s.predecessor != nil {
		<-s.predecessor
	}
	for s.ctx.Err() == nil {
		ctx, interrupt := context.WithCancel(s.ctx)
		s.update(func() { s.interrupt = interrupt })
		began := time.Now()
		err := s.attempt(ctx)
		if time.Since(began) > steady && s.failures == 0 {
			s.delays.Reset()
		}
		retry := s.note(err)
		s.yieldLease() // only now, so that the next holder finds a bad message's pause stored
		if retry {
			select {
			case <-time.After(s.delays.NextBackOff()):
			case <-ctx.Done():
			}
		}
		interrupt()
	}
}

// attempt runs the service, or sits out its pause, until ctx ends or something goes wrong.
func (s *service) attempt(ctx context.Context) error {
	if err := s.assemble(ctx); err != nil {
		return err
	}
	if locked(s, func() bool { return s.pardoned }) {
		if err := faults.remove(ctx, s.set.node.State(), s.config.Name); err != nil {
			return err
		}
		// Under the set's lock, so that no one who read the fault before its removal puts it back.
		s.set.changing.Lock()
		s.update(func() { s.fault, s.pardoned = nil, false })
		s.set.changing.Unlock()
	}
	if locked(s, s.halted) || s.assembly == nil {
		s.sitOut(ctx)
		return nil
	}
	return s.runOnce(ctx)
}

// assemble configures the components, also for a paused service: its plan says where its dead letters are.
func (s *service) assemble(ctx context.Context) error {
	if locked(s, func() bool { return s.reassemble }) {
		s.disassemble()
	}
	if s.assembly != nil || locked(s, func() error { return s.unassembled }) != nil {
		return nil
	}
	if s.invalid != nil {
		s.update(func() { s.unassembled = s.invalid })
		return nil
	}
	assembly, err := s.set.assembler(s.set.file()).Assemble(ctx, s.config)
	if _, faulty := errors.AsType[config.Faults](err); faulty {
		s.log.Error("paused", "error", err.Error())
		s.update(func() { s.unassembled = err })
		return nil
	}
	s.update(func() { s.assembly = assembly })
	return err
}

func (s *service) disassemble() {
	old := s.assembly
	s.update(func() { s.assembly, s.reassemble = nil, false })
	if old != nil {
		old.Close()
	}
}

func (s *service) sitOut(ctx context.Context) {
	s.update(func() {
		if !s.gaveUp {
			s.outage = nil
		}
	})
	s.showLive(false)
	if !locked(s, func() bool { return s.gaveUp }) {
		s.leave(topic.ServicePaused)
	}
	s.settle(ctx, func() {})
	s.await(ctx, func() bool { return !s.halted() })
	s.failures = 0
	s.delays.Reset()
}

// settle records where an attempt has got to, unless a newer change has already overtaken it.
func (s *service) settle(ctx context.Context, change func()) {
	s.update(func() {
		change()
		s.busy = s.busy && ctx.Err() != nil
	})
}

// refusal is an error that trying again cannot cure.
type refusal struct{ error }

// unreachable is an outage of the broker, which counts against the connection's retries.
type unreachable struct{ error }

// note pauses the service as err demands, and tells whether to try again after a delay.
func (s *service) note(err error) (retry bool) {
	if err == nil {
		return false
	}
	if halt, ok := errors.AsType[*pipeline.Halt](err); ok {
		s.blame(fmt.Sprintf("%s. It stays on the broker: mend the service, or run `sluice resume %s --dead-letter`", halt.Reason, s.config.Name), halt.Culprit)
		return false
	}
	if _, ok := errors.AsType[refusal](err); ok {
		s.blame(err.Error(), "")
		return false
	}
	if errors.Is(err, context.Canceled) {
		return false
	}
	gaveUp := false
	if _, ok := errors.AsType[unreachable](err); ok {
		s.failures++
		if limit := s.connection.config.MaxRetries; limit != nil && s.failures > *limit {
			gaveUp, err = true, fmt.Errorf("%w; maximumNumberOfRetries (%d) is used up, so run `sluice resume %s`", err, *limit, s.config.Name)
			s.log.Error("paused", "error", err)
		}
	}
	s.disconnect(err)
	s.update(func() { s.gaveUp, s.busy = gaveUp, false })
	s.showLive(false)
	return !gaveUp
}

func (s *service) disconnect(err error) {
	s.update(func() {
		if s.outage == nil {
			s.flapping = !s.monitor.Warn("disconnected; trying again", "error", err)
		}
		s.outage = err
	})
}

func (s *service) blame(text, culprit string) {
	s.log.Error("paused", "error", text)
	f := fault{Text: s.set.Redact(text), Culprit: culprit, Fingerprint: s.config.Fingerprint, Resumed: s.currentControl().Resumed}
	if culprit != "" {
		s.tidy("storing the pause", func(ctx context.Context) error { return faults.put(ctx, s.set.node.State(), s.config.Name, f) })
	}
	s.update(func() {
		// A resume that came in the meantime has cleared it already.
		if f.Resumed == s.control.Resumed {
			s.fault = &f
		}
	})
}

// tidy makes a call whose failure harms no message.
func (s *service) tidy(what string, call func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), tidyLimit)
	defer cancel()
	if err := call(ctx); err != nil {
		s.log.Debug(what, "error", err)
	}
}

func (s *service) cleanUp() {
	why := context.Cause(s.ctx)
	s.idle.closeAll(s)
	s.yieldLease()
	switch {
	case errors.Is(why, errRemoved):
		s.leave(topic.ServiceRemoved)
		s.forget()
		if _, err := s.set.find(s.config.Name); err != nil { // else it is back, with the same monitor
			s.set.latency.DeleteLabelValues(s.config.Name)
		}
	case !errors.Is(why, errReplaced):
		s.leave(topic.HostStopped)
	}
	s.disassemble()
	if s.connection != nil && s.connection.shared == nil {
		s.connection.client.Close()
	}
}

func (s *service) leave(why topic.Departure) {
	s.tidy("applying the persistence policy", func(ctx context.Context) error { return s.set.topics.Leave(ctx, s.config.Name, why) })
}

// showLive tells the subscribers of the service's topics whether updates are coming.
func (s *service) showLive(live bool) { s.set.topics.SetLive(s.config.Name, live) }

func (s *Set) outageChanged(name string) {
	if service, err := s.find(name); err == nil {
		service.showLive(len(service.status().PauseReasons) == 0)
	}
}
