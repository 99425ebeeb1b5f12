package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/lifecycle"
	"github.com/sluice-gateway/sluice/host/steering"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/topic"
)

// Why a service ends.
var (
	errRemoved  = errors.New("the service was removed")
	errReplaced = errors.New("the service was changed")
	errShutDown = errors.New("the host is shutting down")
)

// service is one configuration of a service, from its start until it is changed or removed. It is the lifecycle.Worker
// of its machine.
type service struct {
	set        *Set
	config     *config.Service
	limits     config.Limits
	connection *connection // nil if invalid is set
	invalid    error       // why the configuration cannot be used at all
	log        hclog.Logger
	machine    *lifecycle.Machine
	// monitor and notes are handed on to the next configuration.
	monitor *consume.Monitor
	notes   *consume.Notes
	idle    idleConsumers

	predecessor <-chan struct{} // closed once the configuration before this one has drained
	done        chan struct{}

	// Only the worker sets these.
	assembly atomic.Pointer[Assembly]     // nil until configured
	run      atomic.Pointer[steering.Run] // nil between runs

	// Only the worker uses these.
	begun   *pendingAssembly // by whoever checked the configuration; nil once it is taken over
	lease   store.Lease      // nil unless the service is exclusive and this host took it last
	trouble troubleLog
}

// troubleLog says how much the log has of a service's present trouble.
type troubleLog int

const (
	noTrouble troubleLog = iota
	logged
	unlogged // it came too soon after another, so its end is not logged either
)

func (s *Set) newService(c *config.Config, w wanted, shared *connection, predecessor *service) *service {
	log := s.log.Named("service").With("service", w.Name)
	service := &service{set: s, config: w.Service, limits: c.Host.Limits, connection: shared, invalid: w.invalid, log: log, done: make(chan struct{})}
	if w.Connection != nil {
		service.connection = s.connect(c, w.Name, *w.Connection)
	} else if shared == nil && w.invalid == nil {
		service.invalid = fmt.Errorf("there is no shared configuration %q", w.SharedConfig)
	}
	var maxFailures *int
	if service.connection != nil {
		maxFailures = service.connection.config.MaxRetries
	}
	service.machine = lifecycle.NewMachine(w.Paused, maxFailures)
	if predecessor != nil {
		service.monitor, service.notes, service.predecessor = predecessor.monitor, predecessor.notes, predecessor.done
	} else {
		service.monitor = &consume.Monitor{Log: log, Latency: s.latency.WithLabelValues(w.Name), Changed: func() { s.outageChanged(w.Name) }}
		service.notes = &consume.Notes{Store: noteStore{s.store, w.Name}}
	}
	return service
}

func (s *service) is(c *config.Service) bool {
	return s.config.Fingerprint == c.Fingerprint && s.config.FromAPI == c.FromAPI
}

// sendsVia tells whether one of the service's sinks is known to name a shared configuration.
func (s *service) sendsVia(shared string) bool {
	assembly := s.assembly.Load()
	return assembly != nil && slices.Contains(assembly.sendsVia, shared)
}

// live is the service's goroutine.
func (s *service) live() {
	defer close(s.done)
	first, longest := time.Second, time.Second
	if to := s.connection; to != nil {
		first, longest = max(to.config.InitialRetry, time.Millisecond), max(to.config.MaxRetry, time.Millisecond)
	}
	s.machine.Run(s, first, longest)
}

func (s *service) AwaitPredecessor() {
	if s.predecessor != nil {
		<-s.predecessor
	}
}

func (s *service) Configure(ctx context.Context) error {
	s.disassemble()
	if s.invalid != nil {
		return lifecycle.Invalid(s.invalid)
	}
	pending := s.begun
	if s.begun = nil; pending == nil {
		pending = s.set.assembler(s.set.file()).begin(s.config)
	}
	assembly, err := pending.take(ctx)
	if _, faulty := errors.AsType[config.Faults](err); faulty {
		s.log.Error("paused", "error", err.Error())
		return lifecycle.Invalid(err)
	}
	s.assembly.Store(assembly)
	return err
}

func (s *service) disassemble() {
	if old := s.assembly.Swap(nil); old != nil {
		old.Close()
	}
}

// swapped follows the replacement of one of a service's components.
func (s *Set) swapped(name string, serviceType bool) {
	if service, err := s.find(name); err == nil {
		service.machine.Send(lifecycle.Swapped{ServiceType: serviceType})
	}
}

func (s *service) Rest() {
	state := s.machine.State()
	s.showLive(false)
	s.yieldLease()
	switch {
	case state.GaveUp:
		s.log.Error("paused", "error", s.troubleText(state))
	case state.Phase == lifecycle.Retrying:
		s.logTrouble(state.Trouble)
	default:
		s.trouble = noTrouble
		s.leave(topic.ServicePaused)
	}
}

// logTrouble logs only the first of the failures in a row.
func (s *service) logTrouble(err error) {
	if err == nil || s.trouble != noTrouble {
		return
	}
	if s.trouble = logged; failure.KindOf(err) == failure.Refusal {
		s.log.Error("refused by the broker; trying again", "error", err)
	} else if !s.monitor.Warn("disconnected; trying again", "error", err) {
		s.trouble = unlogged
	}
}

func (s *service) End(why error) {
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
		_ = s.notes.Save() // a second attempt, if the end of the run has warned of the first
		s.leave(topic.HostStopped)
	}
	s.disassemble()
	if s.begun != nil {
		s.begun.discard()
	}
	if s.connection != nil && s.connection.shared == nil {
		s.connection.client.Close()
	}
}

// tidy makes a call whose failure harms no message.
func (s *service) tidy(what string, call func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), tidyLimit)
	defer cancel()
	if err := call(ctx); err != nil {
		s.log.Debug(what, "error", err)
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
