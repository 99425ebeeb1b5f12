// Package sdktest runs a component in a unit test as the host would, with every call and answer serialised, but with
// no process, socket or broker. It works inside testing/synctest.
//
//	func TestTrim(t *testing.T) {
//		trim := sdktest.New(t, component, "")
//		if got := trim.One(sdktest.Text(" a ")); got.Body != "a" {
//			t.Errorf("got %q", got.Body)
//		}
//	}
//
// [Instance.Golden] compares outcomes with files, and [Conform] checks what the host expects of every component.
package sdktest

import (
	"context"
	"errors"
	"sync"
	"testing"

	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/proto/pb"
	"github.com/sluice-gateway/sluice/sdk"
)

// instanceID names the first instance of each server. Only a chain has more.
const instanceID = 1

// Instance is one configured use of a component. It is closed when the test ends.
type Instance struct {
	// Pipeline stands in for the chain, topic and sinks behind a service. Left nil, every message passes unchanged.
	Pipeline func(Message) ([]Message, error)
	// Broker judges each message that a sink or service sends. Left nil, it accepts all. After an sdk.Passing error,
	// a reply from Consumer.Answer is sent again until the run stops.
	Broker func(Sent) error

	t         testing.TB
	plugin    pb.PluginClient
	host      *host
	ids       []uint64
	component *pb.Component
	plan      *sdk.Plan
	close     func() error
}

// New configures a component with parameters, a JSON object or "", and ends the test if it refuses them.
func New(t testing.TB, component *sdk.Component, parameters string) *Instance {
	t.Helper()
	in, err := Configure(t, component, parameters, nil)
	if err != nil {
		t.Fatalf("the component refused the parameters %s: %v", parameters, err)
	}
	return in
}

// Configure is New for a test that expects a refusal, or that sets what sdk.SettingOf gives. setting may be nil.
func Configure(t testing.TB, component *sdk.Component, parameters string, setting *sdk.Setting) (*Instance, error) {
	t.Helper()
	return configure(t, setting, Step{component, parameters})
}

// Step is one converter of a [Chain], with parameters as for [New].
type Step struct {
	Component  *sdk.Component
	Parameters string
}

// Chain is New for converters that follow each other, and run in one call as those of one plugin do.
func Chain(t testing.TB, first Step, rest ...Step) *Instance {
	t.Helper()
	in, err := configure(t, nil, append([]Step{first}, rest...)...)
	if err != nil {
		t.Fatalf("a converter refused its parameters: %v", err)
	}
	return in
}

func configure(t testing.TB, setting *sdk.Setting, steps ...Step) (*Instance, error) {
	t.Helper()
	conn := loopback{}
	in := &Instance{t: t, plugin: pb.NewPluginClient(conn)}
	in.host = newHost(in)
	var components []*sdk.Component
	for _, step := range steps {
		components = append(components, step.Component)
	}
	pb.RegisterPluginServer(conn, sdk.NewServer(conn, components...))
	pb.RegisterHostServer(conn, in.host)
	pb.RegisterBatchesServer(conn, in.host)
	in.close = sync.OnceValue(func() (all error) {
		for _, id := range in.ids {
			_, err := in.plugin.Close(context.Background(), &pb.InstanceRequest{Instance: id})
			all = errors.Join(all, err)
		}
		return all
	})
	t.Cleanup(in.Close)

	description, err := in.plugin.Describe(t.Context(), &pb.DescribeRequest{})
	if err != nil {
		t.Fatalf("the component cannot describe itself: %v", err)
	}
	if setting == nil {
		setting = &sdk.Setting{Service: "test", PollIntervalMs: 1000, PollTimeoutMs: 60_000}
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for i, c := range description.Components {
		id := instanceID + uint64(i)
		configured, err := in.plugin.Configure(ctx, &pb.ConfigureRequest{
			Instance: id, Kind: c.Kind, Name: c.Name, Parameters: steps[i].Parameters, Setting: setting,
		})
		if err != nil {
			return nil, errors.New(status.Convert(err).Message())
		}
		in.ids, in.component, in.plan = append(in.ids, id), c, configured.Plan
	}
	return in, nil
}

// Close ends the use before the test does, and fails the test if the component's Close gives an error.
func (in *Instance) Close() {
	if err := in.close(); err != nil {
		in.t.Errorf("closing the component: %v", err)
	}
}

// Description is what the component tells the host about itself, its schema included.
func (in *Instance) Description() *pb.Component { return in.component }

// Outcome is what became of one message.
type Outcome struct {
	// Messages are what a converter passes on, or a sink's result.
	Messages []Message
	// Err is why it failed. sdk.IsPassing and sdk.IsUncertain tell the other kinds from a bad message.
	Err error
}

// Call gives one message to a converter or sink.
func (in *Instance) Call(m Message) ([]Message, error) {
	in.t.Helper()
	outcome := in.Batch(m)[0]
	return outcome.Messages, outcome.Err
}

// One is Call for a message that must give exactly one message back.
func (in *Instance) One(m Message) Message {
	in.t.Helper()
	messages, err := in.Call(m)
	if err != nil || len(messages) != 1 {
		in.t.Fatalf("want one message, got %d and the error %v", len(messages), err)
	}
	return messages[0]
}

// Batch gives messages to a converter or sink at once, and has an outcome for each. As the host does, it sends again
// those that a call left unanswered, and leaves the metadata out until the component asks for it.
func (in *Instance) Batch(messages ...Message) []Outcome {
	in.t.Helper()
	outcomes, err := in.batch(messages)
	if err != nil {
		in.t.Fatalf("calling the component: %v", err)
	}
	return outcomes
}

func (in *Instance) batch(messages []Message) ([]Outcome, error) {
	call := in.plugin.Convert
	if in.component.Kind == pb.Kind_KIND_SINK {
		call = in.plugin.Write
	}
	var outcomes []Outcome
	for len(outcomes) < len(messages) {
		request := &pb.BatchRequest{Instances: in.ids}
		var metadata []*pb.Metadata
		for _, m := range messages[len(outcomes):] {
			w := m.wire()
			request.Messages, metadata, w.Metadata = append(request.Messages, w), append(metadata, w.Metadata), nil
		}
		request.Batch = in.host.lastID.Add(1)
		in.host.batches.Store(request.Batch, metadata)
		response, err := call(in.t.Context(), request)
		in.host.batches.Delete(request.Batch)
		if err != nil {
			return nil, err
		}
		response.RestoreBodies(request)
		for i, answer := range response.Outcomes {
			outcome := Outcome{Err: fromFailure(answer.Failure)}
			for _, w := range answer.Messages {
				if in.component.Kind == pb.Kind_KIND_CONVERTER {
					w.Metadata = w.Metadata.Over(metadata[i])
				}
				outcome.Messages = append(outcome.Messages, fromWire(w))
			}
			outcomes = append(outcomes, outcome)
		}
	}
	return outcomes, nil
}
