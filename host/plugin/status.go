package plugin

import (
	"cmp"
	"encoding/json"
	"errors"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Binary is what an operator sees of one plugin.
type Binary struct {
	Path    string `json:"path"`
	Version string `json:"version"`
	Running bool   `json:"running"`
	PID     int    `json:"pid,omitempty"`
	// Restarts counts the processes that crashed, hung or were killed while in use.
	Restarts int       `json:"restarts"`
	LastSwap time.Time `json:"lastSwap,omitzero"`
	// Error says why the file is not the one that serves, why the plugin is down, or which name it shares with another.
	Error      string      `json:"error,omitempty"`
	Components []Component `json:"components"`
}

// Component is a pb.Component as users read it.
type Component struct {
	Kind           string          `json:"kind"`
	Name           string          `json:"name"`
	Summary        string          `json:"summary,omitempty"`
	Schema         json.RawMessage `json:"schema,omitempty"`
	Accepts        []string        `json:"accepts,omitempty"`
	Produces       string          `json:"produces,omitempty"`
	TouchesMachine bool            `json:"touchesMachine,omitempty"`
	Operations     []Operation     `json:"operations,omitempty"`
}

// Operation is a call that a service type offers through the API.
type Operation struct {
	Name    string `json:"name"`
	Summary string `json:"summary,omitempty"`
}

var errRemoved = errors.New("the file has been removed; its last version serves for as long as it is in use")

// Binaries describes every plugin, in the order of their paths.
func (r *Registry) Binaries() []Binary {
	binaries := []Binary{}
	for _, b := range r.all() {
		s := b.snapshot()
		status := Binary{Path: b.path, Restarts: s.restarts, LastSwap: s.lastSwap, Components: []Component{}}
		if s.program != nil {
			status.Version = s.program.description.Version
		}
		if s.process != nil {
			status.Running, status.PID = true, s.process.child.pid
		}
		err := cmp.Or(s.refused, s.down)
		if s.removed {
			err = errRemoved
		}
		for _, c := range s.program.components() {
			status.Components = append(status.Components, readable(c))
			if err == nil {
				_, _, err = r.find(c.Kind, c.Name)
			}
		}
		if err != nil {
			status.Error = err.Error()
		}
		binaries = append(binaries, status)
	}
	return binaries
}

func readable(c *pb.Component) Component {
	component := Component{Kind: c.Kind.Name(), Name: c.Name, Summary: c.Summary, Schema: json.RawMessage(c.Schema), TouchesMachine: c.TouchesMachine}
	for _, t := range c.Accepts {
		component.Accepts = append(component.Accepts, t.Name())
	}
	if c.Produces != pb.Type_TYPE_UNSPECIFIED {
		component.Produces = c.Produces.Name()
	}
	for _, o := range c.Operations {
		component.Operations = append(component.Operations, Operation{o.Name, o.Summary})
	}
	return component
}
