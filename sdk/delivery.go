package sdk

import (
	"context"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Delivery is a fetched message that is still to be settled.
type Delivery struct {
	// Message is set if its body was asked for and can be read.
	Message *Message
	// Err is why the message is bad: from Fetch, Execute, Answer or Process, or set by the service.
	Err error
	// Results are set by Execute, Answer and Process, if asked for.
	Results []*Message
	// Fields are the message's [Message.Fields], if it has come processed from Execute or Answer.
	Fields map[string]*Value

	id            uint64
	part, settled bool
}

func fetched(w *pb.Delivery) *Delivery {
	return &Delivery{id: w.Id, Message: fromWire(w.Message), Err: fromFailure(w.Failure), Results: results(w.Results), Fields: w.Fields}
}

func results(all []*pb.Message) (messages []*Message) {
	for _, w := range all {
		messages = append(messages, fromWire(w))
	}
	return messages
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
	// Brief cuts the metadata of the results down to the properties, messageId and MessageKey, which is faster.
	Brief bool
	// Settle saves a call: if all succeed they are settled at once, and Host.Settle then passes over them.
	Settle bool
}

func (o ProcessOptions) wire() *pb.ProcessRequest {
	request := &pb.ProcessRequest{RetryForever: o.RetryForever, Results: o.Results, Brief: o.Brief, Settle: o.Settle}
	for _, delay := range o.RetryDelays {
		request.RetryDelaysMs = append(request.RetryDelaysMs, delay.Milliseconds())
	}
	return request
}

// Process runs deliveries through the chain, the topic and the sinks, and sets Err and Results on each. Those that
// already have an Err are left out. It waits out outages.
func (h *Host) Process(options ProcessOptions, deliveries ...*Delivery) error {
	request := options.wire()
	var sent []*Delivery
	for _, d := range deliveries {
		if d.Err == nil {
			sent, request.Deliveries = append(sent, d), append(request.Deliveries, d.wire())
		}
	}
	if len(sent) == 0 {
		return nil
	}
	request.Run, request.Settle = h.run, options.Settle && len(sent) == len(deliveries)
	response, err := h.client.Process(context.Background(), request)
	if err != nil {
		return fromStatus(err)
	}
	for i, outcome := range response.Outcomes {
		sent[i].Err, sent[i].Results, sent[i].settled = fromFailure(outcome.Failure), results(outcome.Messages), response.Settled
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

// Reply sends m and, if the broker accepts it, settles d in the same call: as Answered does if d has an Err.
func (h *Host) Reply(d *Delivery, target *Target, m *Message) error {
	settle := &pb.SettleRequest{Run: h.run}
	if d.Err != nil {
		settle.Answered = []*pb.Delivery{d.wire()}
	} else {
		settle.Accept = []uint64{d.id}
	}
	return h.send(context.Background(), &pb.SendRequest{Target: target, Settle: settle}, []*Message{m})[0]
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
