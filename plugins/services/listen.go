package services

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/sdk"
)

// breather keeps a failing document from spinning where the configuration has no delays.
const breather = time.Second

type listenParameters struct {
	origin
	TopicTemplate string  `json:"diffusionTopicTemplate" jsonschema_description:"If set, each document is also published to this topic."`
	Executions    int     `json:"maxConcurrentExecutions" jsonschema:"default=1" jsonschema_description:"Messages processed at a time on each host. With 0 or less only memory bounds it, and a failing document is tried until it succeeds."`
	Exclusive     bool    `json:"exclusiveConsumer" jsonschema_description:"One host of a cluster consumes, in order. Needs maxConcurrentExecutions 1."`
	DelaysMs      []int64 `json:"redeliveryDelaysMs" jsonschema:"default=1000,default=2000,default=3000,default=5000,default=8000,default=24000" jsonschema_description:"The wait before each further attempt at a failing document."`
}

type listener struct {
	plan       *sdk.Plan
	executions int
	options    sdk.ProcessOptions
}

func newListener(_ context.Context, p listenParameters) (*listener, error) {
	if p.Exclusive && p.Executions != 1 {
		return nil, errors.New("exclusiveConsumer needs maxConcurrentExecutions to be exactly 1")
	}
	source, err := p.source(true)
	if err != nil {
		return nil, err
	}
	l := &listener{
		plan:       &sdk.Plan{Source: source, OnError: sdk.DeadLetter, TopicTemplate: p.TopicTemplate, Exclusive: p.Exclusive || source.Topic},
		executions: p.Executions,
		options:    sdk.ProcessOptions{RetryForever: p.Executions <= 0, Settle: true},
	}
	for _, ms := range p.DelaysMs {
		if ms < 0 {
			return nil, errors.New("redeliveryDelaysMs has a negative delay")
		}
		l.options.RetryDelays = append(l.options.RetryDelays, sdk.Milliseconds(ms))
	}
	if l.options.RetryForever && len(p.DelaysMs) == 0 {
		l.options.RetryDelays = []time.Duration{breather}
	}
	return l, nil
}

func (l *listener) Plan() *sdk.Plan { return l.plan }

func (l *listener) Run(ctx context.Context, host *sdk.Host) error {
	return execute(ctx, host, l.plan.Source, l.executions, envelopeType, func(d *sdk.Delivery) error {
		parts := documents(d)
		if err := host.Process(l.options, parts...); err != nil {
			return err
		}
		if l.plan.Source.DeadLetters && slices.ContainsFunc(parts, func(part *sdk.Delivery) bool { return part.Err != nil }) {
			sleep(ctx, breather) // it goes to the end of the queue that it came from
		}
		return host.Settle(parts...)
	})
}
