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
	// fetchWait is the longest that one fetch waits. Between fetches, a get notices that its caller has gone, and other
	// gets have their turn.
	fetchWait = 250 * time.Millisecond
	// startGrace is how long a get waits for a run that is about to open its source.
	startGrace = 5 * time.Second
	// ackGrace is how long a stopping service waits for acknowledgements. Documents that miss it are delivered again.
	ackGrace = 5 * time.Second
)

// getOptions say what a get waits for. The configuration gives them, and a request may override them.
type getOptions struct {
	TimeoutMs        int64 `json:"timeoutMs" jsonschema:"minimum=-1,default=10000" jsonschema_description:"How long a get waits. 0 takes one message if there is one; -1 has no limit."`
	MinimumDocuments int   `json:"minimumDocuments" jsonschema:"minimum=1,default=3" jsonschema_description:"A get returns as soon as it has this many."`
}

type getParameters struct {
	origin
	getOptions
	AckTimeoutMs int64 `json:"ackTimeoutMs" jsonschema:"minimum=1,default=60000" jsonschema_description:"Documents that are not acknowledged within this time return to the queue."`
}

type getter struct {
	source     *sdk.Source
	defaults   getOptions
	ackTimeout time.Duration
	receipts   receipts
	// current holds the run for as long as gets may join it.
	current chan *getterRun
}

// getterRun is one Run of a getter. A get stays with the run that it joined, since deliveries belong to their run.
type getterRun struct {
	host *sdk.Host
	// idle holds the consumer while no get is fetching from it.
	idle chan *sdk.Consumer
	// running ends at the stop, and receiptsValid ackGrace later.
	running, receiptsValid context.Context
	// receipts counts those that are being gathered or wait for their acknowledgement.
	receipts sync.WaitGroup
}

func newGetter(_ context.Context, p getParameters) (*getter, error) {
	source, err := p.source(false)
	return &getter{
		source: source, defaults: p.getOptions, ackTimeout: sdk.Milliseconds(p.AckTimeoutMs),
		receipts: receipts{open: map[string]*receipt{}}, current: make(chan *getterRun, 1),
	}, err
}

func (g *getter) Plan() *sdk.Plan { return &sdk.Plan{Source: g.source, OnError: sdk.DeadLetter} }

func (g *getter) Run(ctx context.Context, host *sdk.Host) error {
	consumer, err := host.Open(g.source)
	if err != nil {
		return err
	}
	receiptsValid, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	current := &getterRun{host: host, idle: make(chan *sdk.Consumer, 1), running: ctx, receiptsValid: receiptsValid}
	current.idle <- consumer
	g.current <- current
	<-ctx.Done()
	<-g.current
	defer time.AfterFunc(ackGrace, end).Stop()
	current.receipts.Wait()
	return nil
}

// join gives an empty receipt, which the current run waits for until it is finished.
func (g *getter) join() (*receipt, error) {
	select {
	case current := <-g.current:
		current.receipts.Add(1)
		g.current <- current
		return &receipt{run: current}, nil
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
	asked := g.defaults
	if err := request(input, &asked); err != nil {
		return nil, err
	}
	if asked.TimeoutMs < -1 || asked.MinimumDocuments < 1 {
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
	switch answer.Documents, err = gather(ctx, asked, r); {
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

// gather fetches until it has enough documents, its time is up, or no more fits in memory.
func gather(ctx context.Context, asked getOptions, r *receipt) ([]document, error) {
	found := []document{}
	deadline := time.Now().Add(sdk.Milliseconds(asked.TimeoutMs))
	largest := 0 // documents in one message
	for {
		// Guessing from the messages so far keeps a get from taking many more documents than it was asked for.
		options := sdk.FetchOptions{Max: 1, Wait: fetchWait, Bodies: true, OnlyMediaType: envelopeType}
		if largest > 0 {
			options.Max = uint32(min((asked.MinimumDocuments-len(found)-1)/largest+1, 1000))
		}
		if asked.TimeoutMs >= 0 {
			options.Wait = min(max(time.Until(deadline), 0), fetchWait)
		}
		deliveries, over, err := r.run.fetch(ctx, options)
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
		if over || len(found) >= asked.MinimumDocuments || asked.TimeoutMs >= 0 && time.Until(deadline) < time.Millisecond {
			return found, nil
		}
	}
}

// fetch says whether waiting for more is of no use, because memory is full or the service is stopping.
func (r *getterRun) fetch(ctx context.Context, options sdk.FetchOptions) (_ []*sdk.Delivery, over bool, _ error) {
	select {
	case consumer := <-r.idle:
		defer func() { r.idle <- consumer }()
		deliveries, full, err := consumer.Fetch(options)
		return deliveries, full || r.running.Err() != nil, err
	case <-ctx.Done():
		return nil, true, ctx.Err()
	}
}
