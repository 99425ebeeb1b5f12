package simulation

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-gateway/sluice/host/archive"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/lifecycle"
	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/host/steering"
	"github.com/sluice-gateway/sluice/host/topic"
	"github.com/sluice-gateway/sluice/plugins/services"
	"github.com/sluice-gateway/sluice/proto/pb"
	"github.com/sluice-gateway/sluice/sdk"
)

var (
	serviceTypes = services.All()
	limits       = config.Default().Host.Limits
	errDown      = errors.New("it is down")
)

// host is one process's life, and the lifecycle.Worker of its one service.
type host struct {
	*world
	alive    context.Context // once it has ended, nothing that the host does has any effect
	kill     context.CancelFunc
	ended    chan struct{}
	machine  *lifecycle.Machine
	steering steering.Server
	monitor  *consume.Monitor
	notes    *consume.Notes
	run      atomic.Pointer[steering.Run]
	kept     chan *link
}

func (w *world) startHost() {
	h := &host{world: w, ended: make(chan struct{}), machine: lifecycle.NewMachine(false, nil), kept: make(chan *link, 8)}
	h.alive, h.kill = context.WithCancel(context.Background())
	h.monitor = &consume.Monitor{Log: hclog.NewNullLogger(), Latency: prometheus.ObserverFunc(func(float64) {}), Changed: func() {}}
	h.notes = &consume.Notes{Store: h}
	w.host = h
	w.announce()
	go func() {
		defer close(h.ended)
		defer h.kill()
		h.machine.Run(h, time.Second, 8*time.Second)
	}()
}

// call takes some time, and then has its effect under the world's lock, unless the peer is down.
func (h *host) call(ctx context.Context, peer string, effect func()) error {
	if err := h.delay(ctx); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.down[peer] > 0 || h.alive.Err() != nil {
		return errDown
	}
	effect()
	return nil
}

func (*host) AwaitPredecessor()                     {}
func (*host) AwaitLease(context.Context) error      { return nil }
func (*host) Rest()                                 {}
func (h *host) Configure(ctx context.Context) error { return h.call(ctx, "converter", func() {}) }
func (h *host) Run(ctx context.Context) error       { return h.run.Load().Wait(ctx) }

func (h *host) End(error) {
	_ = h.notes.Save()
	for len(h.kept) > 0 {
		_ = (<-h.kept).Close(context.Background())
	}
}

func (h *host) Connect(ctx context.Context) error {
	if err := h.call(ctx, "broker", func() {}); err != nil {
		return consume.BrokerError{Err: err}
	}
	if cleared := h.machine.State().Cleared; cleared != nil {
		h.mu.Change(func() {
			if cleared.Is(h.stored.Fault) {
				h.stored.Fault = nil
			}
		})
	}
	steerer, plan := h.launch()
	p := &pipeline.Pipeline{
		Service: "s", Chain: []*pipeline.Stage{pipeline.NewStage(component{h, "converter"})}, Template: new(must(pb.ParseTemplate("t"))),
		Topics: h, Outputs: h.outputs, LargestJob: math.MaxInt,
	}
	for _, sink := range h.outputs[1:] {
		p.Sinks = append(p.Sinks, pipeline.NewStage(component{h, sink}))
	}
	engine := consume.New(h.alive, consume.Config{
		Service: &config.Service{Name: "s", PublicationRetries: 5, RetryInterval: 5 * time.Second}, Limits: limits, Pipeline: p, Policy: h.policy,
		Archive: pipeline.NewStage(component{h, "archive"}), Tracker: must(archive.NewTracker(nil)), Broker: h, Room: h.room, Alone: h.alone,
		Monitor: h.monitor, Notes: h.notes, Redact: func(text string) string { return text },
	})
	h.run.Store(h.steering.Start(steering.Config{Engine: engine, Plugin: steerer, Plan: plan, Open: h.open}))
	return nil
}

func (h *host) open(_ context.Context, spec *pb.Source) (consume.Source, error) {
	var l *link
	select {
	case l = <-h.kept:
	default:
	}
	if l == nil || l.Err() != nil {
		var err error
		if l, err = h.attach(); err != nil {
			return consume.Source{}, consume.BrokerError{Err: err}
		}
	}
	return consume.Source{
		Link: l, Spec: spec, Keep: func() { h.kept <- l },
		DeadLetter: func(ctx context.Context, failures []deadletter.Failure) error { return h.deadLetter(ctx, l, failures) },
	}, nil
}

func (h *host) Stop() error {
	err := h.run.Load().Close()
	h.run.Store(nil)
	if errors.As(err, new(steering.PluginError)) && h.alive.Err() == nil {
		h.fail("the service needs a person: %v", err)
	}
	halt, bad := errors.AsType[*consume.Halt](err)
	if !bad {
		return err
	}
	fault := &lifecycle.Fault{Text: err.Error(), Since: time.Now(), Held: &halt.Held, Resumed: h.machine.State().Control.Resumed}
	_ = h.call(context.Background(), "store", func() { h.stored.Fault = fault })
	if !strings.Contains(string(halt.Message.Body), "!") {
		h.fail("a good message has paused the service: %v", err)
	}
	return fault
}

// Update is the consume.Store. A write during an outage may land without the host hearing of it.
func (h *host) Update(ctx context.Context, edit func([]*consume.Note) []*consume.Note) error {
	write := func() {
		var notes []*consume.Note
		_ = json.Unmarshal(h.storedNotes, &notes)
		h.storedNotes = must(json.Marshal(edit(notes)))
		h.trace("notes", string(h.storedNotes))
	}
	err := h.call(ctx, "store", write)
	if err != nil && h.alive.Err() == nil {
		h.mu.Change(func() {
			if h.notesAtRisk = true; h.random.IntN(4) == 0 {
				before := len(h.storedNotes)
				write()
				h.crashed = h.crashed || len(h.storedNotes) < before // the notes that it took out are lost
			}
		})
	}
	return err
}

// Publish is the pipeline.Topics.
func (h *host) Publish(ctx context.Context, updates []topic.Update) (stored int, err error) {
	for stored < len(updates) && err == nil {
		err = h.call(ctx, "topic", func() {
			for end := stored + 1 + h.random.IntN(len(updates)-stored); stored < end; stored++ {
				h.take("topic", string(updates[stored].Value))
			}
		})
	}
	return stored, err
}

// component is the converter, which splits a body at its spaces, or a sink. A document that ends in "!" and a component's
// name is bad there, and one with "?" fails there in a way that may not be its own fault.
type component struct {
	*host
	name string
}

func (c component) Name() string { return c.name }

func (c component) Call(ctx context.Context, b plugin.Batch) (outcomes []*pb.Outcome, _ error) {
	err := c.call(ctx, c.name, func() {
		for _, m := range b.Messages[:1+c.random.IntN(len(b.Messages))] {
			outcomes = append(outcomes, c.answer(string(m.Body)))
			if outcomes[len(outcomes)-1].Failure != nil && c.random.IntN(2) == 0 {
				return // else it has gone on, as a sink does that overlaps its requests
			}
		}
	})
	if err != nil && ctx.Err() == nil && locked(c.world, func() bool { return c.random.IntN(2) == 0 }) {
		return []*pb.Outcome{{Failure: &pb.Failure{Reason: err.Error(), Passing: true}}}, nil
	}
	return outcomes, err
}

func (c component) answer(body string) *pb.Outcome {
	var err error
	if c.name != "archive" && !c.mended && strings.Contains(body, "!"+c.name) {
		err = failure.BadMessage.Errorf("it is bad")
	} else if c.name != "archive" && strings.Contains(body, "?"+c.name) && !c.doubted[body] {
		c.doubted[body], err = true, failure.Uncertain.Errorf("it may be bad")
	}
	outcome := &pb.Outcome{Failure: failure.ToProtocol(err, strings.TrimSpace)}
	if err != nil {
		return outcome
	}
	bodies := strings.Fields(body)
	if c.name != "converter" {
		c.take(c.name, body)
		bodies = []string{body}
	}
	for _, body := range bodies {
		outcome.Messages = append(outcome.Messages, &pb.Message{Body: []byte(body), Type: pb.Type_TYPE_STRING})
	}
	return outcome
}

// process is a service plugin's: the real service type, with calls in place of gRPC.
type process struct {
	pb.PluginServer
	grpc.ClientConnInterface
	host  *host
	alive context.Context
	kill  context.CancelFunc
}

func (h *host) launch() (*process, *pb.Plan) {
	p := &process{host: h}
	p.alive, p.kill = context.WithCancel(h.alive)
	p.PluginServer = sdk.NewServer(p, serviceTypes...)
	return p, must(p.Configure(h.alive, &pb.ConfigureRequest{
		Instance: 1, Kind: pb.Kind_KIND_SERVICE, Name: h.serviceType, Parameters: h.parameters,
		Setting: &pb.Setting{Service: "s", PollIntervalMs: 2000, PollTimeoutMs: h.pollTimeoutMs},
	})).Plan
}

func (p *process) Name() string { return p.host.serviceType }

func (p *process) Run(ctx context.Context, run uint64, stop <-chan struct{}) error {
	defer p.kill()
	request := &pb.RunRequest{Instance: 1, Run: run}
	go func() {
		<-stop
		_, _ = p.Stop(ctx, request)
	}()
	_, err := remotely(ctx, p.alive, func(ctx context.Context) (any, error) { return p.PluginServer.Run(ctx, request) })
	return err
}

func (p *process) Operate(ctx context.Context, run uint64, operation string, input []byte) ([]byte, error) {
	response, err := remotely(ctx, p.alive, func(ctx context.Context) (*pb.OperateResponse, error) {
		return p.PluginServer.Operate(ctx, &pb.OperateRequest{Instance: 1, Run: run, Operation: operation, Input: input})
	})
	return response.GetOutput(), err
}

func (p *process) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	methods := pb.Host_ServiceDesc.Methods
	handler := methods[slices.IndexFunc(methods, func(m grpc.MethodDesc) bool { return m.MethodName == path.Base(method) })].Handler
	sent := must(proto.Marshal(request.(proto.Message)))
	answer, err := remotely(ctx, p.alive, func(ctx context.Context) (any, error) {
		_ = p.host.delay(ctx)
		return handler(&p.host.steering, ctx, func(into any) error { return proto.Unmarshal(sent, into.(proto.Message)) }, nil)
	})
	if err != nil {
		return status.Convert(err).Err()
	}
	proto.Merge(response.(proto.Message), answer.(proto.Message))
	return nil
}

// remotely gives up on a call when the caller does or the process dies. The other side goes on by itself.
func remotely[T any](ctx, alive context.Context, call func(context.Context) (T, error)) (none T, _ error) {
	if alive.Err() != nil {
		return none, plugin.ErrDown
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var answer T
	done := make(chan error, 1)
	go func() {
		var err error
		answer, err = call(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		return answer, err
	case <-alive.Done():
		return none, plugin.ErrDown
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
