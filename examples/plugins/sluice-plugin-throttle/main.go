// Command sluice-plugin-throttle is an example of a service type. It reads a queue no faster than a set rate, and has
// an operation that tells how many messages it has taken.
package main

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/sluice-gateway/sluice/sdk"
)

func main() { sdk.Serve(component) }

var component = sdk.NewService("THROTTLED_QUEUE", newThrottle).
	Summary("Reads a queue no faster than a set rate.").
	Operation("count", "Tells how many messages this process has taken.")

type parameters struct {
	Queue     string `json:"queue" jsonschema:"required" jsonschema_description:"The queue to consume."`
	Topic     string `json:"topic" jsonschema_description:"The topic template. Without one, messages go only to the sinks."`
	PerSecond uint32 `json:"perSecond" jsonschema:"default=10,minimum=1,maximum=1000" jsonschema_description:"The most messages to take in a second."`
}

type throttle struct {
	parameters
	taken atomic.Int64
}

func newThrottle(_ context.Context, p parameters) (*throttle, error) {
	return &throttle{parameters: p}, nil
}

// Plan is exclusive, because two hosts would double the rate.
func (t *throttle) Plan() *sdk.Plan {
	return &sdk.Plan{Source: &sdk.Source{Name: t.Queue}, TopicTemplate: t.Topic, OnError: sdk.DeadLetter, Exclusive: true}
}

// Run never asks for bodies, so they stay in the host.
func (t *throttle) Run(ctx context.Context, host *sdk.Host) error {
	consumer, err := host.Open(t.Plan().Source)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		deliveries, _, err := consumer.Fetch(sdk.FetchOptions{Max: 1, Wait: sdk.Forever})
		if err != nil {
			return err
		}
		next := time.After(time.Second / time.Duration(t.PerSecond))
		t.taken.Add(int64(len(deliveries)))
		if err := host.Process(sdk.ProcessOptions{}, deliveries...); err != nil {
			return err
		}
		if err := host.Settle(deliveries...); err != nil {
			return err
		}
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
	return nil
}

// Operate answers POST /api/v1/services/NAME/operations/count.
func (t *throttle) Operate(context.Context, *sdk.Host, string, json.RawMessage) (json.RawMessage, error) {
	return json.Marshal(map[string]int64{"taken": t.taken.Load()})
}
