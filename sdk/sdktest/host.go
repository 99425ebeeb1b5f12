package sdktest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/proto/pb"
	"github.com/sluice-gateway/sluice/sdk"
)

// Sent is a message that a sink or service sent through the host.
type Sent struct {
	Target       *sdk.Target
	SharedConfig string
	Message      Message
}

// Sent gives what the broker has accepted so far, in order.
func (in *Instance) Sent() []Sent {
	in.host.mu.Lock()
	defer in.host.mu.Unlock()
	return slices.Clone(in.host.sent)
}

// host plays the host and its broker. Every source that a service opens reads the same queue.
type host struct {
	pb.UnimplementedHostServer
	pb.UnimplementedBatchesServer
	instance *Instance
	lastID   atomic.Uint64
	batches  sync.Map // batch -> []*pb.Metadata

	mu       sync.Mutex
	changed  chan struct{} // closed and replaced whenever the fields below change
	waiting  []*delivery
	held     map[uint64]*delivery
	stopping bool
	sent     []Sent
}

type delivery struct {
	id      uint64
	message Message
	fate    Fate
	settled chan struct{}
}

func newHost(in *Instance) *host {
	return &host{instance: in, changed: make(chan struct{}), held: map[uint64]*delivery{}}
}

func (h *host) change(edit func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	edit()
	close(h.changed)
	h.changed = make(chan struct{})
}

func (h *host) Metadata(_ context.Context, request *pb.MetadataRequest) (*pb.MetadataResponse, error) {
	metadata, ok := h.batches.Load(request.Batch)
	if !ok {
		return nil, status.Error(codes.NotFound, "the batch has been answered already")
	}
	return &pb.MetadataResponse{Metadata: metadata.([]*pb.Metadata)}, nil
}

func (h *host) Send(_ context.Context, request *pb.SendRequest) (*pb.Outcomes, error) {
	response := &pb.Outcomes{}
	for _, w := range request.Messages {
		sent := Sent{Target: request.Target, SharedConfig: request.SharedConfig, Message: fromWire(w)}
		var err error
		if h.instance.Broker != nil {
			err = h.instance.Broker(sent)
		}
		if err == nil {
			h.change(func() { h.sent = append(h.sent, sent) })
		}
		response.Outcomes = append(response.Outcomes, &pb.Outcome{Failure: toFailure(err)})
	}
	return response, nil
}

func (h *host) Open(context.Context, *pb.OpenRequest) (*pb.OpenResponse, error) {
	return &pb.OpenResponse{Consumer: h.lastID.Add(1)}, nil
}

func (h *host) Fetch(_ context.Context, request *pb.FetchRequest) (*pb.FetchResponse, error) {
	var timeout <-chan time.Time
	if request.WaitMs >= 0 {
		timeout = time.After(time.Duration(request.WaitMs) * time.Millisecond)
	}
	response := &pb.FetchResponse{}
	for {
		h.mu.Lock()
		changed, stopping := h.changed, h.stopping
		for !stopping && len(h.waiting) > 0 && len(response.Deliveries) < int(request.Max) {
			d := h.waiting[0]
			h.waiting, h.held[d.id] = h.waiting[1:], d
			fetched := &pb.Delivery{Id: d.id}
			if request.Bodies {
				fetched.Message = d.message.wire()
			}
			response.Deliveries = append(response.Deliveries, fetched)
		}
		h.mu.Unlock()
		if stopping || len(response.Deliveries) > 0 {
			return response, nil
		}
		select {
		case <-changed:
		case <-timeout:
			return response, nil
		}
	}
}

func (h *host) Pump(ctx context.Context, request *pb.PumpRequest) (*pb.Empty, error) {
	fetch := &pb.FetchRequest{Max: 1}
	if request.Limit == 0 {
		fetch.WaitMs = -1
	}
	for taken := uint32(0); request.Limit == 0 || taken < request.Limit; taken++ {
		fetched, err := h.Fetch(ctx, fetch)
		if err != nil || len(fetched.Deliveries) == 0 {
			return &pb.Empty{}, err
		}
		processed, err := h.Process(ctx, &pb.ProcessRequest{Deliveries: fetched.Deliveries})
		if err != nil {
			return nil, err
		}
		if err := h.settle(fetched.Deliveries[0].Id, func(f *Fate) { f.Err = fromFailure(processed.Outcomes[0].Failure) }); err != nil {
			return nil, err
		}
	}
	return &pb.Empty{}, nil
}

func (h *host) Process(_ context.Context, request *pb.ProcessRequest) (*pb.Outcomes, error) {
	response := &pb.Outcomes{}
	for _, w := range request.Deliveries {
		h.mu.Lock()
		d := h.held[w.Id]
		h.mu.Unlock()
		if d == nil {
			return nil, notHeld(w.Id)
		}
		m := d.message
		if w.Message != nil {
			m = fromWire(w.Message)
		}
		results, err := h.pipeline(m, len(request.RetryDelaysMs))
		outcome := &pb.Outcome{Failure: toFailure(err)}
		if err == nil {
			h.change(func() { d.fate.Processed = append(d.fate.Processed, m) })
		}
		for _, result := range results {
			if request.Results {
				outcome.Messages = append(outcome.Messages, result.wire())
			}
		}
		response.Outcomes = append(response.Outcomes, outcome)
	}
	return response, nil
}

// pipeline retries at once, so that no test waits.
func (h *host) pipeline(m Message, retries int) ([]Message, error) {
	if h.instance.Pipeline == nil {
		return []Message{m}, nil
	}
	results, err := h.instance.Pipeline(m)
	if err != nil && retries > 0 {
		return h.pipeline(m, retries-1)
	}
	return results, err
}

func (h *host) Settle(_ context.Context, request *pb.SettleRequest) (*pb.Empty, error) {
	// The parts of one delivery name it several times, and a failure among them counts.
	verdicts := map[uint64]func(*Fate){}
	for _, id := range request.Accept {
		verdicts[id] = func(*Fate) {}
	}
	for _, id := range request.Release {
		verdicts[id] = func(f *Fate) { f.Released = true }
	}
	for _, d := range request.Answered {
		verdicts[d.Id] = func(f *Fate) { f.Answered, f.Err = true, fromFailure(d.Failure) }
	}
	for _, d := range request.Failed {
		verdicts[d.Id] = func(f *Fate) { f.Err = fromFailure(d.Failure) }
	}
	for id, verdict := range verdicts {
		if err := h.settle(id, verdict); err != nil {
			return nil, err
		}
	}
	return &pb.Empty{}, nil
}

func (h *host) settle(id uint64, verdict func(*Fate)) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	d := h.held[id]
	if d == nil {
		return notHeld(id)
	}
	delete(h.held, id)
	verdict(&d.fate)
	close(d.settled)
	return nil
}

func notHeld(id uint64) error {
	return status.Errorf(codes.InvalidArgument, "delivery %d has been settled already", id)
}
