// Package lifecycle is a service's life cycle: named phases, the pure function that steps from one to the next, and a
// machine that has a worker do each phase's work. docs/architecture.md draws it.
package lifecycle

import (
	"errors"
	"time"

	"github.com/sluice-gateway/sluice/host/consume"
)

// Phase is what a service is doing. Each has one piece of work, and ends when that does.
type Phase string

// The phases.
const (
	Waiting     Phase = "waiting"     // for the service's previous configuration to drain
	Configuring Phase = "configuring" // its components, also if it is paused: its plan says where its dead letters are
	Connecting  Phase = "connecting"  // taking the lease, and attaching to the source
	Standby     Phase = "standby"     // another host holds the lease
	Running     Phase = "running"
	Stopping    Phase = "stopping" // finishing what needs no waiting, and returning the rest to the broker
	Retrying    Phase = "retrying" // waiting before the next attempt
	Pausing     Phase = "pausing"  // giving up the lease and the topics
	Paused      Phase = "paused"
	Ended       Phase = "ended"
)

// State is all that decides what a service does next.
type State struct {
	Phase Phase
	// Interrupted says that the phase's work is to end early.
	Interrupted bool
	// Pending holds from a change until it shows: the service is running or paused, or waits for something else.
	Pending    bool
	Configured bool
	// End is why the service has to end, or nil.
	End error

	// Each of these four keeps the service paused until an operator acts.
	Control Control
	Fault   *Fault
	Invalid error // the components are missing or refuse their parameters; a change to the plugins clears it too
	GaveUp  bool  // MaxFailures is used up

	// Trouble is why the latest attempt has failed. It is tried again by itself.
	Trouble error
	// Retries counts the attempts since the service last ran steadily, and Failures those in a row that the broker has failed.
	Retries, Failures int
	// MaxFailures is nil if there is no limit.
	MaxFailures *int

	// Cleared is a fault that a new plugin has cleared, and that may still be stored.
	Cleared *Fault
	// StartPaused is the configuration's pause, which lasts until the first resume.
	StartPaused  bool
	controlKnown bool
}

// Control is what operators have asked of a service. It is stored as JSON.
type Control struct {
	Paused bool `json:"paused,omitempty"`
	// Resumed changes with each resume or restart, and Restarted with each restart.
	Resumed   string `json:"resumed,omitempty"`
	Restarted string `json:"restarted,omitempty"`
}

// Fault is a bad message or a service plugin's own error. It pauses the service.
type Fault struct {
	Text  string
	Since time.Time
	// Held is nil if no message is at fault.
	Held *consume.Held
	// Resumed is the Control.Resumed that it holds for.
	Resumed string
}

func (f *Fault) Error() string { return f.Text }

// Is tells whether two faults are one, as read from the store and as kept in memory.
func (f *Fault) Is(other error) bool {
	o, _ := other.(*Fault)
	return o != nil && f.Since.Equal(o.Since) && f.Resumed == o.Resumed
}

// InvalidError is a Worker's verdict that the service cannot be configured with today's plugins.
type InvalidError struct{ error }

// Invalid marks err as an InvalidError.
func Invalid(err error) error { return InvalidError{err} }

// ErrStandby is a Worker's answer that another host holds the lease.
var ErrStandby = errors.New("another host runs it")

// Requested tells whether an operator or the configuration has paused the service.
func (s State) Requested() bool { return s.Control.Paused || s.StartPaused }

// Halted tells whether the service waits for an operator.
func (s State) Halted() bool { return s.Requested() || s.Fault != nil || s.Invalid != nil || s.GaveUp }
