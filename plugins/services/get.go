package services

import (
	"cmp"
	"context"
	"encoding/json"

	"time"

	"github.com/sluice-gateway/sluice/sdk"
)

// glance is the longest that one fetch waits. Between fetches, a get notices that its caller has gone, and other gets
// have their turn.
const glance = 250 * time.Millisecond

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
	source   *sdk.Source
	wish     wish
	receipts *receipts
	// turn holds the run's consumer while no get is fetching from it.
	turn chan opened
}

type opened struct {
	*sdk.Consumer
	running context.Context
}

func newGetter(_ context.Context, p getParameters) (*getter, error) {
	source, err := p.source(false)
	return &getter{source: source, wish: p.wish, receipts: newReceipts(sdk.Milliseconds(p.AckTimeoutMs)), turn: make(chan opened, 1)}, err
}

func (g *getter) Plan() *sdk.Plan { return &sdk.Plan{Source: g.source, OnError: sdk.DeadLetter} }

func (g *getter) Run(ctx context.Context, host *sdk.Host) error {
	consumer, err := host.Open(g.source)
	if err != nil {
		return err
	}
	g.turn <- opened{consumer, ctx}
	<-ctx.Done()
	g.receipts.finish()
	<-g.turn
	return nil
}

func (g *getter) Operate(ctx context.Context, host *sdk.Host, operation string, input json.RawMessage) (json.RawMessage, error) {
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
	r := &receipt{host: host}
	answer := struct {
		Documents []document `json:"documents"`
		Receipt   string     `json:"receipt"`
	}{}
	var err error
	if answer.Documents, err = g.gather(ctx, w, r); err != nil {
		return nil, cmp.Or(err, r.release())
	}
	if len(r.parts) > 0 {
		answer.Receipt = g.receipts.issue(r)
	}
	return encode(answer)
}

// gather fetches until the wish is met, its time is up, or no more fits in memory.
func (g *getter) gather(ctx context.Context, w wish, r *receipt) ([]document, error) {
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
		deliveries, over, err := g.fetch(ctx, options)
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
			return found, r.settleIfEmpty()
		}
	}
}

// fetch says whether waiting for more is of no use, because memory is full or the service is stopping.
func (g *getter) fetch(ctx context.Context, options sdk.FetchOptions) (_ []*sdk.Delivery, over bool, _ error) {
	select {
	case consumer := <-g.turn:
		defer func() { g.turn <- consumer }()
		deliveries, full, err := consumer.Fetch(options)
		return deliveries, full || consumer.running.Err() != nil, err
	case <-ctx.Done():
		return nil, true, ctx.Err()
	}
}
