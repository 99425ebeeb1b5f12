package service

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/lifecycle"
)

// The reasons for a pause. They stack.
const (
	Requested        = "REQUESTED"         // cleared by a resume
	Disconnected     = "DISCONNECTED"      // clears itself
	ApplicationError = "APPLICATION_ERROR" // needs a change to the service, its plugins or the broker, or a resume
)

// Status is a service as operators see it. The counts are of messages since this host started.
type Status struct {
	Name         string   `json:"name"`
	Type         string   `json:"type"`
	State        string   `json:"state"`
	PauseReasons []string `json:"pauseReasons"`
	Error        string   `json:"error"`
	consume.Counts
	// Held is the message that the service is paused on, or is waiting to try again.
	Held *consume.Held `json:"held,omitempty"`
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

func (s *service) status() Status {
	state := s.machine.State()
	status := Status{
		Name: s.config.Name, Type: s.config.Type.Name, State: "ACTIVE", PauseReasons: []string{}, FromAPI: s.config.FromAPI,
		Counts: s.monitor.Counts(), Standby: state.Phase == lifecycle.Standby,
	}
	if a := s.assembly.Load(); a != nil {
		status.Operations = append([]string{}, a.operations...)
		status.Source, status.HasDeadLetters = a.Plan.Source.GetName(), a.Plan.Source != nil
	}
	held, long, holding := s.monitor.Holding()
	if stalled := s.set.store.Stalled(); stalled != nil && holding == nil && status.InFlight > 0 {
		long, holding = true, stalled
	}
	refused := failure.KindOf(state.Trouble) == failure.Refusal
	if state.Requested() {
		status.PauseReasons = append(status.PauseReasons, Requested)
	}
	if state.Trouble != nil && !refused || long {
		status.PauseReasons = append(status.PauseReasons, Disconnected)
	}
	if state.Fault != nil || state.Invalid != nil || refused {
		status.PauseReasons = append(status.PauseReasons, ApplicationError)
	}
	status.Error = cmp.Or(text(state.Invalid), s.troubleText(state), text(holding))
	if state.Fault != nil {
		status.Error, held = state.Fault.Text, state.Fault.Held
	}
	if len(status.PauseReasons) == 0 && state.Pending && state.Phase != lifecycle.Running && !status.Standby {
		// Whoever sees ACTIVE may count on the queue or subscription being there.
		status.PauseReasons, status.Error = []string{Disconnected}, "connecting"
	}
	if len(status.PauseReasons) > 0 {
		status.State = "PAUSED"
	}
	if status.Error = s.set.Redact(status.Error); held != nil {
		status.Held = new(*held)
		status.Held.Error = s.set.Redact(held.Error)
	}
	return status
}

func (s *service) troubleText(state lifecycle.State) string {
	if state.GaveUp {
		return fmt.Sprintf("%v; maximumNumberOfRetries (%d) is used up, so run `sluice resume %s`", state.Trouble, *state.MaxFailures, s.config.Name)
	}
	return text(state.Trouble)
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
