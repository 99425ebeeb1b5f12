package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/proto/pb"
)

const senderSchema = `{"type":"object","properties":{"sharedConfigName":{"type":"string","format":"shared-config"}}}`

// withSink gives a service on the shared configuration "main", beside which there is "other".
func withSink(t *testing.T, parameters string) *Service {
	t.Helper()
	return mustLoad(t, fmt.Sprintf(`host: {limits: {pathBytes: 5}}
sharedConfigs:
  - &main {sharedConfigName: main, sharedConfigType: AMQP_SERVER, config: {application: {amqpServerConnection: {connectionUrl: "amqp://localhost"}}}}
  - {<<: *main, sharedConfigName: other}
services: [{serviceName: s, serviceType: T, config: {sharedConfigName: main, framework: {sinks: [{name: x, parameters: {%s}}]}}}]
`, parameters)).Services[0]
}

func TestAParameterNamesASharedConfiguration(t *testing.T) {
	equal(t, parameters(t, withSink(t, "sharedConfigName: other").Sinks[0], senderSchema), `{"sharedConfigName":"other"}`)
	_, _, faults := withSink(t, "sharedConfigName: ohter").Sinks[0].Parameters(senderSchema)
	wantFaults(t, faults, `sinks[0].parameters.sharedConfigName: there is no shared configuration "ohter"; did you mean "other"?`)

	added, _ := Default().ParseService([]byte(bare("sinks: [{name: x, parameters: {sharedConfigName: added}}]", "")))
	equal(t, parameters(t, added.Sinks[0], senderSchema), `{"sharedConfigName":"added"}`)
}

func TestASinkMayNotFeedItsSource(t *testing.T) {
	queue, topic := &pb.Source{Name: "a"}, &pb.Source{Name: "a", Topic: true}
	for _, c := range []struct {
		source     *pb.Source
		parameters string
		loops      bool
	}{
		{queue, "targetName: a", true},
		{queue, "targetName: a, targetType: QUEUE, sharedConfigName: main", true},
		{topic, "targetName: a, targetType: TOPIC", true},
		{queue, "targetName: b", false},
		{queue, "targetName: a, sharedConfigName: other", false},
		{queue, "targetName: a, targetType: TOPIC", false},
		{topic, "targetName: a", false},
		{topic, "targetName: a, targetType: TOPIC, exchange: e", false},
		{&pb.Source{Name: "a", DeadLetters: true}, "targetName: a", false},
		{&pb.Source{Name: "a", Selector: "seen IS NULL"}, "targetName: a", false},
		{&pb.Source{Name: "a", Topic: true, NoLocal: true}, "targetName: a, targetType: TOPIC", false},
		{nil, "targetName: a", false},
	} {
		s := withSink(t, c.parameters)
		if faults := s.CheckLoop(c.source, s.Sinks[0], senderSchema); strings.Contains(faults.Error(), "targetName: x sends to") != c.loops {
			t.Errorf("from %v with %s: %v", c.source, c.parameters, faults)
		}
		wantFaults(t, s.CheckLoop(c.source, s.Sinks[0], open))
	}
}

func TestCheckPath(t *testing.T) {
	s := withSink(t, "")
	for path, fits := range map[string]bool{"/ab/cd/": true, "ab/cde": false, "a//b": false} {
		if err := s.CheckPath(path); (err == nil) != fits {
			t.Errorf("%s: %v", path, err)
		}
	}
}
