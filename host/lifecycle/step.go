package lifecycle

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/failure"
)

// steady is how long a run has to last for the next failure to count as a new one.
const steady = 5 * time.Second

// Event is something that happens to a service.
type Event interface{ apply(State) State }

type (
	// Done is the end of a phase's work.
	Done struct {
		Err    error
		Lasted time.Duration
	}
	// Stored is what the shared state has about the service now. Fault is nil if it has none.
	Stored struct {
		Control Control
		Fault   *Fault
	}
	// Swapped is the replacement of one of the service's components by a new version.
	Swapped struct{ ServiceType bool }
	// PluginsChanged says that some plugin has come, gone or been replaced.
	PluginsChanged struct{}
	// End asks the service to drain and end.
	End struct{ Why error }
)

// Step gives the state that follows an event. Only Done changes the phase; other events may interrupt its work.
func Step(s State, e Event) State {
	if s.Phase == Ended {
		return s
	}
	if s = e.apply(s); s.outdated() {
		s = s.interrupt()
	}
	return s
}

func (s State) interrupt() State {
	s.Interrupted, s.Pending = true, true
	return s
}

// outdated tells whether the phase's work is no longer what the service should be doing.
func (s State) outdated() bool {
	switch s.Phase {
	case Configuring:
		return s.End != nil
	case Retrying:
		return s.End != nil || s.Configured && s.Halted()
	case Connecting, Standby, Running:
		return s.next() != Connecting
	case Paused:
		return s.next() != Pausing
	default:
		return false
	}
}

// next gives the phase to start from, when nothing is under way.
func (s State) next() Phase {
	switch {
	case s.End != nil:
		return Ended
	case !s.Configured && s.Invalid == nil:
		return Configuring
	case s.Halted():
		return Pausing
	}
	return Connecting
}

func (d Done) apply(s State) State {
	switch {
	case s.Phase == Running:
		if d.Lasted > steady {
			s.Retries = 0
		}
		if errors.As(d.Err, new(consume.BrokerError)) {
			s.Trouble = d.Err // shown now, since stopping may take a while
		}
		return s.enter(Stopping)
	case s.Phase == Connecting && d.Err == nil:
		s.Trouble, s.Failures = nil, 0
		return s.enter(Running) // even if it is interrupted, since there is now a run to stop
	case s.Phase == Pausing:
		if !s.GaveUp {
			s.Trouble = nil
		}
		s.Retries, s.Failures = 0, 0
		return s.enter(Paused)
	case s.Phase == Configuring && s.Interrupted:
	case s.Phase == Configuring && d.Err == nil:
		s.Configured = true
	case errors.Is(d.Err, ErrStandby):
		s.Trouble = nil
		return s.enter(Standby)
	case d.Err != nil && !errors.Is(d.Err, context.Canceled):
		return s.fail(d.Err)
	}
	return s.enter(s.next())
}

// fail pauses the service for what only a person can mend, and has everything else tried again.
func (s State) fail(err error) State {
	if fault, ok := errors.AsType[*Fault](err); ok {
		if fault.Resumed == s.Control.Resumed { // else a resume has cleared it already
			s.Fault = fault
		}
		return s.enter(s.next())
	}
	if errors.As(err, new(InvalidError)) {
		s.Invalid = err
		return s.enter(s.next())
	}
	s.Trouble = err
	s.Retries++
	if errors.As(err, new(consume.BrokerError)) && failure.KindOf(err) != failure.Refusal {
		s.Failures++
		s.GaveUp = s.MaxFailures != nil && s.Failures > *s.MaxFailures
	}
	if s.GaveUp {
		return s.enter(s.next())
	}
	return s.enter(Retrying)
}

func (s State) enter(phase Phase) State {
	s.Phase, s.Interrupted = phase, false
	switch phase {
	case Running, Standby, Retrying, Paused, Ended:
		s.Pending = false
	default:
	}
	return s
}

func (e Stored) apply(s State) State {
	if s.controlKnown && e.Control.Resumed != s.Control.Resumed {
		restart := e.Control.Restarted != s.Control.Restarted
		if restart || s.Trouble != nil {
			s = s.interrupt() // an operator need not wait for the next retry
		}
		s.StartPaused, s.Fault, s.Invalid, s.GaveUp, s.Configured = false, nil, nil, false, s.Configured && !restart
	}
	wasHalted := s.Halted()
	s.Control, s.controlKnown = e.Control, true
	if f := e.Fault; f != nil && s.Fault == nil && f.Resumed == s.Control.Resumed && !f.Is(s.Cleared) {
		s.Fault = f
	}
	s.Pending = s.Pending || s.Halted() && !wasHalted && s.Phase == Stopping
	return s
}

func (e Swapped) apply(s State) State {
	if s.Fault != nil {
		s.Cleared, s.Fault = s.Fault, nil
	}
	if e.ServiceType {
		s.Configured = false // its plan may have changed
		return s.interrupt()
	}
	return s
}

func (PluginsChanged) apply(s State) State {
	if s.Invalid = nil; s.Phase == Configuring {
		return s.interrupt() // it may be about to report what is no longer so
	}
	return s
}

func (e End) apply(s State) State {
	if s.End == nil {
		s.End = e.Why
	}
	return s
}
