package service

import (
	"cmp"
	"context"
	"strings"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// The reasons for a pause. They stack.
const (
	Requested        = "REQUESTED"         // cleared by a resume
	Disconnected     = "DISCONNECTED"      // clears itself
	ApplicationError = "APPLICATION_ERROR" // cleared by a resume, a restart, or a change to the service or its plugins
)

// Status is a service as operators see it. The counts are of messages since this host started.
type Status struct {
	Name         string   `json:"name"`
	Type         string   `json:"type"`
	State        string   `json:"state"`
	PauseReasons []string `json:"pauseReasons"`
	Error        string   `json:"error"`
	Received     int64    `json:"received"`
	Published    int64    `json:"published"`
	Failed       int64    `json:"failed"`
	Skipped      int64    `json:"skipped"`
	InFlight     int64    `json:"inFlight"`
	// Standby says that another host holds the service's lease.
	Standby        bool     `json:"standby"`
	FromAPI        bool     `json:"fromApi"`
	HasDeadLetters bool     `json:"hasDeadLetters"`
	Source         string   `json:"source"`
	Operations     []string `json:"operations"`
}

func (s Status) why() string {
	switch {
	case s.Standby:
		return "another host runs it"
	case len(s.PauseReasons) == 0:
		return "it is starting"
	}
	return strings.TrimSuffix("it is paused ("+strings.Join(s.PauseReasons, ", ")+"): "+s.Error, ": ")
}

// state is what a service's goroutine shares with everyone else, under service.mu.
type state struct {
	assembly    *Assembly // nil until assembled; only the service's goroutine replaces it
	run         *run      // nil between runs
	control     control
	startPaused bool   // by the configuration, until the first resume
	fault       *fault // APPLICATION_ERROR
	unassembled error  // APPLICATION_ERROR until the plugins change
	outage      error  // DISCONNECTED
	gaveUp      bool   // the connection's retries have run out
	flapping    bool   // the outage came too soon after another to be logged, so its end is not either
	standby     bool
	moveAside   string // the culprit to dead-letter, once
	reassemble  bool
	pardoned    bool // a plugin has changed, so the fault is to be cleared
	// busy holds from a change until the service is running, paused or waiting for something else.
	busy      bool
	obeyed    bool               // control has been read once
	interrupt context.CancelFunc // asks the current attempt to wind down
	changed   chan struct{}      // closed and replaced at every update
}

// update changes the state, and wakes whoever waits for that.
func (s *service) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

// await waits until done, which runs under the lock, is true or ctx ends.
func (s *service) await(ctx context.Context, done func() bool) {
	for ctx.Err() == nil {
		s.mu.Lock()
		ok, changed := done(), s.changed
		s.mu.Unlock()
		if ok {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func locked[T any](s *service, read func() T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return read()
}

// halted tells whether the service waits for an operator.
func (s *state) halted() bool {
	return s.control.Paused || s.startPaused || s.fault != nil || s.unassembled != nil || s.gaveUp
}

// disturb makes the service's goroutine look at the state again.
func (s *state) disturb() {
	s.busy = true
	s.interrupt()
}

// obey takes in the service's records from the shared state.
func (s *service) obey(c control, stored fault) {
	s.update(func() {
		if s.obeyed && c.Resumed != s.control.Resumed {
			if s.halted() || s.outage != nil || c.Restarted != s.control.Restarted {
				s.disturb()
			}
			s.startPaused, s.fault, s.unassembled, s.gaveUp = false, nil, nil, false
			s.moveAside, s.reassemble = c.MoveAside, s.reassemble || c.Restarted != s.control.Restarted
		}
		halted := s.halted()
		s.control, s.obeyed = c, true
		if stored.Fingerprint == s.config.Fingerprint && stored.Resumed == c.Resumed && s.fault == nil {
			s.fault = &stored
		}
		if s.halted() && !halted {
			s.disturb()
		}
	})
}

// swapped follows the replacement of one of a service's components.
func (s *Set) swapped(name string, kind pb.Kind) {
	service, err := s.find(name)
	if err != nil {
		return
	}
	service.update(func() {
		if kind == pb.Kind_KIND_SERVICE {
			service.reassemble = true
			service.disturb()
		}
		if service.fault != nil {
			service.pardoned = true
			service.disturb()
		}
	})
}

func (s *service) starting() bool   { return locked(s, func() bool { return s.busy }) }
func (s *service) currentRun() *run { return locked(s, func() *run { return s.run }) }

// currentControl counts a pause from the configuration as requested.
func (s *service) currentControl() control {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.control
	c.Paused = c.Paused || s.startPaused
	return c
}

func (s *service) culprit() string {
	return locked(s, func() string { return cmp.Or(s.fault, &fault{}).Culprit })
}

// takeMoveAside is true once for the culprit that an operator has asked to have dead-lettered.
func (s *service) takeMoveAside(culprit string) bool {
	return locked(s, func() bool {
		if s.moveAside != culprit {
			return false
		}
		s.moveAside = ""
		return true
	})
}

func (s *service) status() Status {
	long, held := s.monitor.Outage()
	m := s.monitor
	status := Status{
		Name: s.config.Name, Type: s.config.Type.Name, State: "ACTIVE", PauseReasons: []string{}, FromAPI: s.config.FromAPI,
		Received: m.Received.Load(), Published: m.Published.Load(), Failed: m.Failed.Load(), Skipped: m.Skipped.Load(), InFlight: m.InFlight.Load(),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	status.Standby = s.standby
	if s.assembly != nil {
		status.Operations = append([]string{}, s.assembly.operations...)
		status.Source, status.HasDeadLetters = s.assembly.Plan.Source.GetName(), s.assembly.Plan.Source != nil
	}
	if s.control.Paused || s.startPaused {
		status.PauseReasons = append(status.PauseReasons, Requested)
	}
	if s.outage != nil || long {
		status.PauseReasons = append(status.PauseReasons, Disconnected)
	}
	if err := cmp.Or(s.unassembled, s.outage, held); err != nil {
		status.Error = err.Error()
	}
	if s.fault != nil {
		status.Error = s.fault.Text
	}
	if s.fault != nil || s.unassembled != nil {
		status.PauseReasons = append(status.PauseReasons, ApplicationError)
	}
	if len(status.PauseReasons) == 0 && s.busy && s.run == nil && !s.standby {
		// Whoever sees ACTIVE may count on the queue or subscription being there.
		status.PauseReasons, status.Error = []string{Disconnected}, "connecting"
	}
	if len(status.PauseReasons) > 0 {
		status.State = "PAUSED"
	}
	status.Error = s.set.Redact(status.Error)
	return status
}
