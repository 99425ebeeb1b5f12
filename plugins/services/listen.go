package services

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/sdk"
)

// fallbackDelay keeps a failing document from spinning where the configuration has no delays.
const fallbackDelay = time.Second

type listenParameters struct {
	origin
	TopicTemplate string  `json:"diffusionTopicTemplate" jsonschema_description:"If set, each document is also published to this topic."`
	Executions    int     `json:"maxConcurrentExecutions" jsonschema:"default=1" jsonschema_description:"Messages processed at a time on each host. With 0 or less only memory bounds it, and a failing document is tried until it succeeds."`
	Exclusive     bool    `json:"exclusiveConsumer" jsonschema_description:"One host of a cluster consumes, in order. Needs maxConcurrentExecutions 1."`
	DelaysMs      []int64 `json:"redeliveryDelaysMs" jsonschema:"default=1000,default=2000,default=3000,default=5000,default=8000,default=24000" jsonschema_description:"The wait before each further attempt at a failing document."`
}

type listener struct {
	plan    *sdk.Plan
	options sdk.ExecuteOptions
}

func newListener(_ context.Context, p listenParameters) (*listener, error) {
	if p.Exclusive && p.Executions != 1 {
		return nil, errors.New("exclusiveConsumer needs maxConcurrentExecutions to be exactly 1")
	}
	source, err := p.source(true)
	if err != nil {
		return nil, err
	}
	process := sdk.ProcessOptions{RetryForever: p.Executions <= 0, Settle: true}
	for _, ms := range p.DelaysMs {
		if ms < 0 {
			return nil, errors.New("redeliveryDelaysMs has a negative delay")
		}
		process.RetryDelays = append(process.RetryDelays, sdk.Milliseconds(ms))
	}
	if process.RetryForever && len(p.DelaysMs) == 0 {
		process.RetryDelays = []time.Duration{fallbackDelay}
	}
	return &listener{
		plan:    &sdk.Plan{Source: source, OnError: sdk.DeadLetter, TopicTemplate: p.TopicTemplate, Exclusive: p.Exclusive || source.Topic},
		options: sdk.ExecuteOptions{Executions: p.Executions, Process: process, OwnMediaType: envelopeType},
	}, nil
}

func (l *listener) Plan() *sdk.Plan { return l.plan }

// Run sees only envelopes, and plain messages that have used up their attempts.
func (l *listener) Run(ctx context.Context, host *sdk.Host) error {
	consumer, err := host.Open(l.plan.Source)
	if err != nil {
		return err
	}
	return consumer.Execute(l.options, func(d *sdk.Delivery) error {
		parts := documents(d)
		if err := host.Process(l.options.Process, parts...); err != nil {
			return err
		}
		if l.plan.Source.DeadLetters && slices.ContainsFunc(parts, func(part *sdk.Delivery) bool { return part.Err != nil }) {
			sleep(ctx, fallbackDelay) // it goes to the end of the queue that it came from
		}
		return host.Settle(parts...)
	})
}
