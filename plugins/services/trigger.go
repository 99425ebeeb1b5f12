package services

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-gateway/sluice/sdk"
)

// A reply that meets an outage is sent again, since giving the request back would run its process again. A lost
// connection ends the run, so one that still fails after this many tries cannot be delivered.
const (
	sendTries   = 20
	resendDelay = 250 * time.Millisecond
)

type triggerParameters struct {
	SourceName    string `json:"sourceName" jsonschema:"required,minLength=1" jsonschema_description:"The queue."`
	Reply         bool   `json:"reply" jsonschema_description:"Answer each request that succeeds with its result."`
	ReplyErrors   bool   `json:"replyErrors" jsonschema_description:"Answer each request that fails with its error, instead of dead-lettering it."`
	ReplyTo       string `json:"replyTo" jsonschema_description:"The queue for replies. If empty, each request's own reply-to, which is never created."`
	Durable       *bool  `json:"durable" jsonschema_description:"Whether the queue is durable. An existing queue has to match; if unset, any will do."`
	Executions    int    `json:"maxConcurrentExecutions" jsonschema:"minimum=1,default=10" jsonschema_description:"Requests processed at a time on each host."`
	TopicTemplate string `json:"diffusionTopicTemplate" jsonschema_description:"If set, the chain's output is also published to this topic."`
}

type trigger triggerParameters

func newTrigger(_ context.Context, p triggerParameters) (*trigger, error) {
	if p.ReplyTo == p.SourceName {
		return nil, errors.New("replyTo is the source itself, so each reply would come back as a request")
	}
	return (*trigger)(&p), nil
}

func (t *trigger) Plan() *sdk.Plan {
	plan := &sdk.Plan{
		Source:       &sdk.Source{Name: t.SourceName, DurableQueue: t.Durable},
		DefaultChain: []string{"$MessageToJSONConverter"}, OnError: sdk.DeadLetter,
		TopicTemplate: t.TopicTemplate, Answers: t.Reply || t.ReplyErrors,
	}
	if plan.Answers && t.ReplyTo != "" {
		plan.Targets = []*sdk.Target{t.target(nil)}
	}
	return plan
}

func (t *trigger) target(request fields) *sdk.Target {
	if t.ReplyTo != "" {
		return &sdk.Target{Name: t.ReplyTo, Create: true}
	}
	return &sdk.Target{Name: request["replyTo"].Format()}
}

func (t *trigger) Run(ctx context.Context, host *sdk.Host) error {
	consumer, err := host.Open(t.Plan().Source)
	if err != nil {
		return err
	}
	options := sdk.ExecuteOptions{Executions: t.Executions, Process: sdk.ProcessOptions{Results: t.Reply, Brief: true, Settle: !t.Reply}}
	return consumer.Execute(options, func(d *sdk.Delivery) error { return t.handle(ctx, host, d) })
}

// handle settles a processed request, but only after the broker has accepted its replies.
func (t *trigger) handle(ctx context.Context, host *sdk.Host, d *sdk.Delivery) error {
	var replies []*sdk.Message
	if d.Err == nil {
		replies, d.Err = repliesTo(d.Fields, d.Results)
	}
	if d.Err != nil {
		if !t.ReplyErrors {
			return host.Settle(d)
		}
		replies = []*sdk.Message{errorReply(d.Fields, d.Err)}
	}
	target := t.target(d.Fields)
	for i, reply := range replies {
		err := insist(ctx, func() error {
			switch {
			case target.Name == "":
				return errors.New("the request has no reply-to, and the service has no replyTo")
			case i < len(replies)-1:
				return host.Send(target, reply)[0]
			}
			return host.Reply(d, target, reply)
		})
		if sdk.IsPassing(err) {
			return err
		}
		if err != nil {
			d.Err = errors.Join(d.Err, fmt.Errorf("the reply cannot be delivered: %w", err))
			return host.Settle(d)
		}
	}
	return nil
}

// insist gives a passing error only if the run is ending.
func insist(ctx context.Context, send func() error) error {
	for try := 1; ; try++ {
		err := send()
		if !sdk.IsPassing(err) || !sleep(ctx, resendDelay) {
			return err
		}
		if try == sendTries {
			return errors.New(err.Error())
		}
	}
}
