package services

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/sdk"
)

const (
	// glance is the longest that one fetch waits. Between fetches, a get notices that its caller has gone, and other
	// gets have their turn.
	glance = 250 * time.Millisecond
	// startGrace is how long a get waits for a run that is about to open its source.
	startGrace = 5 * time.Second
	// ackGrace is how long a stopping service waits for acknowledgements. Documents that miss it are delivered again.
	ackGrace = 5 * time.Second
)

// wish is what a get waits for. The configuration gives it, and a request may override it.
type wish struct {
	TimeoutMs        int64 `json:"timeoutMs" jsonschema:"minimum=-1,default=10000" jsonschema_description:"How long a get waits. 0 takes one message if there is one; -1 has no limit."`
	MinimumDocuments int   `json:"minimumDocuments" jsonschema:"minimum=1,default=3" jsonschema_description:"A get returns as soon as it has this many."`
}

type getParameters struct {
	origin
	wish
	AckTimeoutMs int64 `json:"ackTimeoutMs" jsonschema:"minimum=1,default=60000" jsonschema_description:"Documents that are not acknowledged within this time return to the queue."`
}

type getter struct {
	source     *sdk.Source
	wish       wish
	ackTimeout time.Duration
	receipts   receipts
	// current holds the shift for as long as gets may join it.
	current chan *shift
}

// shift is one run of the service. A get stays with the shift that it joined, since deliveries belong to their run.
type shift struct {
	host *sdk.Host
	// turn holds the consumer while no get is fetching from it.
	turn chan *sdk.Consumer
	// running ends at the stop, and lasting ackGrace later.
	running, lasting context.Context
	// receipts counts those that are being gathered or wait for their acknowledgement.
	receipts sync.WaitGroup
}

func newGetter(_ context.Context, p getParameters) (*getter, error) {
	source, err := p.source(false)
	return &getter{
		source: source, wish: p.wish, ackTimeout: sdk.Milliseconds(p.AckTimeoutMs),
		receipts: receipts{open: map[string]*receipt{}}, current: make(chan *shift, 1),
	}, err
}

func (g *getter) Plan() *sdk.Plan { return &sdk.Plan{Source: g.source, OnError: sdk.DeadLetter} }

func (g *getter) Run(ctx context.Context, host *sdk.Host) error {
	consumer, err := host.Open(g.source)
	if err != nil {
		return err
	}
	lasting, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	s := &shift{host: host, turn: make(chan *sdk.Consumer, 1), running: ctx, lasting: lasting}
	s.turn <- consumer
	g.current <- s
	<-ctx.Done()
	<-g.current
	defer time.AfterFunc(ackGrace, end).Stop()
	s.receipts.Wait()
	return nil
}

// join gives an empty receipt, which the current shift waits for until it is finished.
func (g *getter) join() (*receipt, error) {
	select {
	case s := <-g.current:
		s.receipts.Add(1)
		g.current <- s
		return &receipt{shift: s}, nil
	case <-time.After(startGrace):
		return nil, sdk.Passing(errors.New("the service has stopped"))
	}
}

func (g *getter) Operate(ctx context.Context, _ *sdk.Host, operation string, input json.RawMessage) (json.RawMessage, error) {
	switch operation {
	case "ack":
		return g.receipts.ack(input)
	case "release":
		return g.receipts.release(input)
	}
	w := g.wish
	if err := request(input, &w); err != nil {
		return nil, err
	}
	if w.TimeoutMs < -1 || w.MinimumDocuments < 1 {
		return nil, sdk.Invalid("timeoutMs has to be at least -1, and minimumDocuments at least 1")
	}
	r, err := g.join()
	if err != nil {
		return nil, err
	}
	var answer struct {
		Documents []document `json:"documents"`
		Receipt   string     `json:"receipt"`
	}
	switch answer.Documents, err = gather(ctx, w, r); {
	case err != nil:
		err = cmp.Or(err, r.release())
	case len(answer.Documents) == 0:
		err = r.settle() // no acknowledgement will come for what the chain skipped or failed
	default:
		answer.Receipt = g.receipts.issue(r, g.ackTimeout)
	}
	if err != nil {
		return nil, err
	}
	return encode(answer)
}

// gather fetches until the wish is met, its time is up, or no more fits in memory.
func gather(ctx context.Context, w wish, r *receipt) ([]document, error) {
	found := []document{}
	deadline := time.Now().Add(sdk.Milliseconds(w.TimeoutMs))
	largest := 0 // documents in one message
	for {
		// Guessing from the messages so far keeps a get from taking many more documents than it was asked for.
		options := sdk.FetchOptions{Max: 1, Wait: glance, Bodies: true, OnlyMediaType: envelopeType}
		if largest > 0 {
			options.Max = uint32(min((w.MinimumDocuments-len(found)-1)/largest+1, 1000))
		}
		if w.TimeoutMs >= 0 {
			options.Wait = min(max(time.Until(deadline), 0), glance)
		}
		deliveries, over, err := r.shift.fetch(ctx, options)
		if err != nil {
			return nil, err
		}
		var parts []*sdk.Delivery
		for _, d := range deliveries {
			inside := documents(d)
			parts, largest = append(parts, inside...), max(largest, len(inside))
		}
		if found, err = r.take(parts, found); err != nil {
			return nil, err
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if over || len(found) >= w.MinimumDocuments || w.TimeoutMs >= 0 && time.Until(deadline) <= 0 {
			return found, nil
		}
	}
}

// fetch says whether waiting for more is of no use, because memory is full or the service is stopping.
func (s *shift) fetch(ctx context.Context, options sdk.FetchOptions) (_ []*sdk.Delivery, over bool, _ error) {
	select {
	case consumer := <-s.turn:
		defer func() { s.turn <- consumer }()
		deliveries, full, err := consumer.Fetch(options)
		return deliveries, full || s.running.Err() != nil, err
	case <-ctx.Done():
		return nil, true, ctx.Err()
	}
}
