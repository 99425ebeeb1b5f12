package config

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/sluice-gateway/sluice/host/topic"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// These checks wait for a service's plan, since only its plugin knows the source and the topic template.

// CheckPath refuses a path that the service could not publish to.
func (s *Service) CheckPath(path string) error {
	path, err := topic.CleanPath(path)
	if len(path) > s.maxPathBytes {
		return fmt.Errorf("the topic path has at least %d bytes, and host.limits.pathBytes is %d", len(path), s.maxPathBytes)
	}
	return err
}

// brokerTarget is how a sink's parameters say where on a broker it sends. They mean that only in a schema whose
// sharedConfigName has formatShared.
type brokerTarget struct {
	SharedConfig string `json:"sharedConfigName"`
	Name         string `json:"targetName"`
	Type         string `json:"targetType"`
	Exchange     string `json:"exchange"`
}

// CheckLoop refuses a sink that sends straight back to the service's source, unless a filter may stop the messages there.
func (s *Service) CheckLoop(source *pb.Source, sink Component, schema string) Faults {
	if source == nil || source.DeadLetters || source.Selector != "" || source.NoLocal {
		return nil
	}
	to, sends := sink.brokerTarget(schema)
	if !sends || cmp.Or(to.SharedConfig, s.SharedConfig) != s.SharedConfig ||
		to.Name != source.Name || (to.Type == "TOPIC") != source.Topic || to.Exchange != source.Exchange {
		return nil
	}
	return Faults{{
		Place:   sink.parameters.near("targetName").place(),
		Problem: sink.Name + " sends to the service's own source, so each message would go round for ever",
		Remedy:  "name another target, or another connection in sharedConfigName",
	}}
}

// SendsThrough gives the shared configuration that a sink names, if any.
func (c Component) SendsThrough(schema string) string {
	to, _ := c.brokerTarget(schema)
	return to.SharedConfig
}

func (c Component) brokerTarget(schema string) (to brokerTarget, sends bool) {
	wanted, err := compile(schema)
	if err != nil || c.parameters == nil || formatOf(cmp.Or(wanted.Properties["sharedConfigName"], anything)) != formatShared {
		return to, false
	}
	parameters, _, faults := c.Parameters(schema)
	sends = faults == nil && json.Unmarshal([]byte(parameters), &to) == nil
	return to, sends
}
