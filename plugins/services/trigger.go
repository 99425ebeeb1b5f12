package services

import (
	"context"
	"errors"

	"github.com/sluice-gateway/sluice/sdk"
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
		return &sdk.Target{Name: t.ReplyTo, Create: true, Fixed: true}
	}
	return &sdk.Target{Name: request["replyTo"].Format()}
}

func (t *trigger) Run(_ context.Context, host *sdk.Host) error {
	consumer, err := host.Open(t.Plan().Source)
	if err != nil {
		return err
	}
	options := sdk.ExecuteOptions{Executions: t.Executions, Process: sdk.ProcessOptions{Results: t.Reply, Brief: true, Settle: !t.Reply}}
	return consumer.Answer(options, t.reply)
}

var errNoReplyTo = errors.New("the reply cannot be delivered: the request has no reply-to, and the service has no replyTo")

// reply gives no messages for a request that is left to the error policy.
func (t *trigger) reply(d *sdk.Delivery) sdk.Reply {
	var replies []*sdk.Message
	if d.Err == nil {
		replies, d.Err = repliesTo(d.Fields, d.Results)
	}
	if d.Err != nil {
		if !t.ReplyErrors {
			return sdk.Reply{}
		}
		replies = []*sdk.Message{errorReply(d.Fields, d.Err)}
	}
	target := t.target(d.Fields)
	if target.Name == "" {
		d.Err = errors.Join(d.Err, errNoReplyTo)
		return sdk.Reply{}
	}
	return sdk.Reply{Target: target, Messages: replies}
}
