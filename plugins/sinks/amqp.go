package sinks

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-gateway/sluice/sdk"
)

type amqpParameters struct {
	TargetName       string `json:"targetName" jsonschema:"required,minLength=1" jsonschema_description:"The queue or topic, with ${name} placeholders as in a topic template. A missing queue is created, unless its name has placeholders."`
	TargetType       string `json:"targetType" jsonschema:"enum=QUEUE,enum=TOPIC,default=QUEUE" jsonschema_description:"What targetName names."`
	Exchange         string `json:"exchange" jsonschema_description:"For a topic on RabbitMQ: the exchange, if not amq.topic."`
	SharedConfigName string `json:"sharedConfigName" jsonschema:"format=shared-config" jsonschema_description:"The shared connection to send on. Left out, it is the service's own."`
}

// concurrentTargets bounds how many targets of one batch are sent to at once.
const concurrentTargets = 16

type amqpSink struct {
	amqpParameters
	name    sdk.Template
	batches batches[map[string]*sending]
}

// sending is what one batch has for one target.
type sending struct {
	messages []*sdk.Message
	errs     []error
}

func newAMQP(_ context.Context, p amqpParameters) (*amqpSink, error) {
	name, err := sdk.ParseTemplate(p.TargetName)
	if err != nil {
		return nil, fmt.Errorf("targetName: %w", err)
	}
	if p.Exchange != "" && p.TargetType != "TOPIC" {
		return nil, errors.New("exchange needs the targetType TOPIC")
	}
	return &amqpSink{amqpParameters: p, name: name}, nil
}

func (s *amqpSink) Write(ctx context.Context, m *sdk.Message) error {
	name, err := s.target(m)
	if err != nil {
		return err
	}
	if m.Fields()["userId"] != nil {
		m.SetField("userId", nil) // brokers refuse one that is not the connection's
	}
	targets, first := s.batches.join(ctx)
	if *targets == nil {
		*targets = map[string]*sending{}
	}
	to := (*targets)[name]
	if to == nil {
		to = &sending{}
		(*targets)[name] = to
	}
	i := len(to.messages)
	to.messages = append(to.messages, m)
	m.Confirm(func(ctx context.Context) error {
		if first() {
			s.send(ctx, *targets)
		}
		return to.errs[i]
	})
	return nil
}

// target fills in the name. The host passes on a name that is in a broker's own address form, so a message's values
// must neither make such a form nor change the structure of one.
func (s *amqpSink) target(m *sdk.Message) (string, error) {
	if strings.HasPrefix(s.TargetName, "/") {
		return s.name.Fill(m, url.PathEscape)
	}
	name, err := s.name.Fill(m, nil)
	adds := func(mark string) bool { return strings.Count(name, mark) > strings.Count(s.TargetName, mark) }
	if strings.HasPrefix(name, "/") || adds("://") || adds("::") {
		return "", fmt.Errorf("the message's values turn targetName into the broker address %.100q, not a plain name", name)
	}
	return name, err
}

func (s *amqpSink) send(ctx context.Context, targets map[string]*sending) {
	var group errgroup.Group
	group.SetLimit(concurrentTargets)
	for name, to := range targets {
		target := &sdk.Target{Name: name, Topic: s.TargetType == "TOPIC", Exchange: s.Exchange}
		target.Fixed = !strings.Contains(s.TargetName, "${")
		target.Create = target.Fixed && !target.Topic
		group.Go(func() error {
			to.errs = sdk.Send(ctx, s.SharedConfigName, target, to.messages...)
			return nil
		})
	}
	_ = group.Wait() // each message has its own error
}
