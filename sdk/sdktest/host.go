package sdktest

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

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

func (h *host) Send(ctx context.Context, request *pb.SendRequest) (*pb.Outcomes, error) {
	response := &pb.Outcomes{}
	for _, w := range request.Messages {
		err := h.send(Sent{Target: request.Target, SharedConfig: request.SharedConfig, Message: fromWire(w)})
		response.Outcomes = append(response.Outcomes, &pb.Outcome{Failure: toFailure(err)})
	}
	if request.Settle == nil || slices.ContainsFunc(response.Outcomes, func(o *pb.Outcome) bool { return o.Failure != nil }) {
		return response, nil
	}
	_, err := h.Settle(ctx, request.Settle)
	return response, err
}

func (h *host) send(sent Sent) error {
	if h.instance.Broker != nil {
		if err := h.instance.Broker(sent); err != nil {
			return err
		}
	}
	h.change(func() { h.sent = append(h.sent, sent) })
	return nil
}

func (h *host) Open(context.Context, *pb.OpenRequest) (*pb.OpenResponse, error) {
	return &pb.OpenResponse{Consumer: h.lastID.Add(1)}, nil
}

// take waits for up to count messages, while fewer than mostHeld are unsettled.
func (h *host) take(ctx context.Context, count, mostHeld int) (taken []*delivery) {
	for {
		h.mu.Lock()
		changed, stopping := h.changed, h.stopping
		for !stopping && len(h.waiting) > 0 && len(taken) < count && len(h.held) < mostHeld {
			d := h.waiting[0]
			h.waiting, h.held[d.id], taken = h.waiting[1:], d, append(taken, d)
		}
		h.mu.Unlock()
		if stopping || len(taken) > 0 {
			return taken
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

func (d *delivery) is(mediaType string) bool {
	own, _, _ := strings.Cut(d.message.ContentType, ";")
	return mediaType != "" && strings.EqualFold(strings.TrimSpace(own), mediaType)
}

func (h *host) Fetch(ctx context.Context, request *pb.FetchRequest) (*pb.FetchResponse, error) {
	if request.WaitMs >= 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, pb.Milliseconds(request.WaitMs))
		defer cancel()
	}
	response := &pb.FetchResponse{}
	for _, d := range h.take(ctx, int(request.Max), math.MaxInt) {
		fetched := &pb.Delivery{Id: d.id}
		if request.Bodies && (request.OnlyMediaType == "" || d.is(request.OnlyMediaType)) {
			fetched.Message = d.message.wire()
		}
		response.Deliveries = append(response.Deliveries, fetched)
	}
	return response, nil
}

func (h *host) Pump(ctx context.Context, request *pb.PumpRequest) (*pb.Empty, error) {
	if request.Limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		cancel() // a poll takes only what is waiting
	}
	for n := uint32(0); request.Limit == 0 || n < request.Limit; n++ {
		taken := h.take(ctx, 1, math.MaxInt)
		if len(taken) == 0 {
			break
		}
		outcome := h.process(taken[0], taken[0].message, &pb.ProcessRequest{})
		if err := h.settle(taken[0].id, func(f *Fate) { f.Err = fromFailure(outcome.Failure) }); err != nil {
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
		response.Outcomes = append(response.Outcomes, h.process(d, m, request))
	}
	return response, nil
}

// process takes m, which is d's message or a part of it, through the pipeline.
func (h *host) process(d *delivery, m Message, how *pb.ProcessRequest) *pb.Outcome {
	results, err := h.pipeline(m, len(how.RetryDelaysMs))
	if err != nil {
		return &pb.Outcome{Failure: toFailure(err)}
	}
	h.change(func() { d.fate.Processed = append(d.fate.Processed, m) })
	outcome := &pb.Outcome{}
	for _, result := range results {
		if how.Results {
			outcome.Messages = append(outcome.Messages, result.wire())
		}
	}
	return outcome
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
	fates := map[uint64]func(*Fate){}
	for _, id := range request.Accept {
		fates[id] = func(*Fate) {}
	}
	for _, id := range request.Release {
		fates[id] = func(f *Fate) { f.Released = true }
	}
	for _, d := range request.Answered {
		fates[d.Id] = func(f *Fate) { f.Answered, f.Err = true, fromFailure(d.Failure) }
	}
	for _, d := range request.Failed {
		fates[d.Id] = func(f *Fate) { f.Err = fromFailure(d.Failure) }
	}
	for id, setFate := range fates {
		if err := h.settle(id, setFate); err != nil {
			return nil, err
		}
	}
	return &pb.Empty{}, nil
}

func (h *host) settle(id uint64, setFate func(*Fate)) (err error) {
	h.change(func() {
		d := h.held[id]
		if d == nil {
			err = notHeld(id)
			return
		}
		delete(h.held, id)
		setFate(&d.fate)
		close(d.settled)
	})
	return err
}

func notHeld(id uint64) error {
	return status.Errorf(codes.InvalidArgument, "delivery %d has been settled already", id)
}
