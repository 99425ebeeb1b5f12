package sdk

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// link is an instance's way back to the host.
type link struct {
	client  pb.HostClient
	setting *pb.Setting
}

type linkKey struct{}

// SettingOf describes the service that a component is used in. It takes the context of a constructor or a sink's Write.
func SettingOf(ctx context.Context) *Setting {
	if l, ok := ctx.Value(linkKey{}).(*link); ok && l.setting != nil {
		return l.setting
	}
	return &Setting{}
}

// Send lets a sink send through the host, on its service's connection or on the shared one named. It takes the context
// of Write, and gives one error for each message: nil only if the broker accepted it.
func Send(ctx context.Context, sharedConfig string, target *Target, messages ...*Message) []error {
	l, ok := ctx.Value(linkKey{}).(*link)
	if !ok {
		panic("sdk.Send needs the context of a sink's Write")
	}
	return l.send(ctx, sharedConfig, target, messages)
}

func (l *link) send(ctx context.Context, sharedConfig string, target *Target, messages []*Message) []error {
	request := &pb.SendRequest{Service: l.setting.GetService(), SharedConfig: sharedConfig, Target: target}
	for _, m := range messages {
		w := m.whole()
		// The headers are most of the metadata, and never reach a broker.
		w.Metadata = &pb.Metadata{Properties: m.Properties(), Annotations: m.Annotations(), Fields: m.Fields()}
		request.Messages = append(request.Messages, w)
	}
	response, err := l.client.Send(ctx, request)
	errs := make([]error, len(messages))
	for i := range errs {
		if errs[i] = fromStatus(err); err == nil {
			errs[i] = fromFailure(response.Outcomes[i].Failure)
		}
	}
	return errs
}

// fromStatus counts every failed call as an outage, except one that the host refused as wrong.
func fromStatus(err error) error {
	if err == nil {
		return nil
	}
	s := status.Convert(err)
	if s.Code() == codes.InvalidArgument {
		return errors.New(s.Message())
	}
	return Passing(errors.New(s.Message()))
}

// Host is what a service steers, for the length of one Run. Its calls take no context: work that has begun is
// finished during a stop, and the host fails every call once the run is over.
type Host struct {
	*link
	run uint64
}

// Open starts to consume from a source. Nothing is delivered before Pump or Fetch.
func (h *Host) Open(source *Source) (*Consumer, error) {
	response, err := h.client.Open(context.Background(), &pb.OpenRequest{Run: h.run, Source: source})
	if err != nil {
		return nil, fromStatus(err)
	}
	return &Consumer{h, response.Consumer}, nil
}

// Send gives one error for each message: nil only if the broker accepted it.
func (h *Host) Send(target *Target, messages ...*Message) []error {
	return h.send(context.Background(), "", target, messages)
}

// Delivery is a fetched message that is still to be settled.
type Delivery struct {
	// Message is set if the fetch asked for bodies and Err is nil.
	Message *Message
	// Err is why the message is bad: from Fetch, from Process, or set by the service.
	Err error
	// Results are set by Process, if asked for.
	Results []*Message

	id            uint64
	part, settled bool
}

// Part gives a delivery that stands for m, one part of d. Parts are processed and fail on their own, and a failed one
// becomes a dead letter of its own. Settle all parts of a delivery in one call.
func (d *Delivery) Part(m *Message) *Delivery { return &Delivery{Message: m, id: d.id, part: true} }

func (d *Delivery) wire() *pb.Delivery {
	w := &pb.Delivery{Id: d.id, Failure: toFailure(d.Err)}
	if d.part {
		w.Message = d.Message.whole()
	}
	return w
}

// ProcessOptions steer Process.
type ProcessOptions struct {
	// RetryDelays are the waits before further attempts at a failing message, each from the step that failed.
	RetryDelays []time.Duration
	// RetryForever repeats the last delay.
	RetryForever bool
	// Results asks for the last sink's answers, or the chain's output if there is no sink.
	Results bool
	// Settle saves a call: if all succeed they are settled at once, and Host.Settle then passes over them.
	Settle bool
}

// Process runs deliveries through the chain, the topic and the sinks, and sets Err and Results on each. Those that
// already have an Err are left out. It waits out outages.
func (h *Host) Process(options ProcessOptions, deliveries ...*Delivery) error {
	request := &pb.ProcessRequest{Run: h.run, RetryForever: options.RetryForever, Results: options.Results}
	for _, delay := range options.RetryDelays {
		request.RetryDelaysMs = append(request.RetryDelaysMs, delay.Milliseconds())
	}
	var sent []*Delivery
	for _, d := range deliveries {
		if d.Err == nil {
			sent, request.Deliveries = append(sent, d), append(request.Deliveries, d.wire())
		}
	}
	if len(sent) == 0 {
		return nil
	}
	request.Settle = options.Settle && len(sent) == len(deliveries)
	response, err := h.client.Process(context.Background(), request)
	if err != nil {
		return fromStatus(err)
	}
	for i, outcome := range response.Outcomes {
		sent[i].Err, sent[i].Results, sent[i].settled = fromFailure(outcome.Failure), nil, response.Settled
		for _, result := range outcome.Messages {
			sent[i].Results = append(sent[i].Results, fromWire(result))
		}
	}
	return nil
}

// Settle finishes deliveries. Those with an Err go to the service's error policy first.
func (h *Host) Settle(deliveries ...*Delivery) error {
	request := &pb.SettleRequest{}
	for _, d := range deliveries {
		if d.Err != nil {
			request.Failed = append(request.Failed, d.wire())
		} else if !d.settled {
			request.Accept = append(request.Accept, d.id)
		}
	}
	if request.Failed == nil && request.Accept == nil {
		return nil
	}
	return h.settle(request)
}

// Answered settles a delivery whose Err the service has dealt with itself, by a reply for instance. It counts as
// failed, and does not go to the error policy.
func (h *Host) Answered(d *Delivery) error {
	return h.settle(&pb.SettleRequest{Answered: []*pb.Delivery{d.wire()}})
}

// Release returns deliveries to the broker.
func (h *Host) Release(deliveries ...*Delivery) error {
	request := &pb.SettleRequest{}
	for _, d := range deliveries {
		request.Release = append(request.Release, d.id)
	}
	return h.settle(request)
}

func (h *Host) settle(request *pb.SettleRequest) error {
	request.Run = h.run
	_, err := h.client.Settle(context.Background(), request)
	return fromStatus(err)
}
