package services

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-gateway/sluice/sdk"
)

// feedParameters serve all four types, so that changing a service's type needs no other change.
type feedParameters struct {
	SourceName       string `json:"sourceName" jsonschema:"required,minLength=1" jsonschema_description:"The queue, or the broker's topic."`
	TopicTemplate    string `json:"diffusionTopicTemplate" jsonschema_description:"The topic path, with ${name} for a header, property or annotation. sourceName if empty."`
	PublishTopics    bool   `json:"publishTopics" jsonschema:"default=true" jsonschema_description:"Turn it off for a service that only feeds its sinks. They still get the path from the template."`
	MessageSelector  string `json:"messageSelector" jsonschema_description:"A JMS selector that messages have to match."`
	UnmatchedQueue   string `json:"unmatchedQueue" jsonschema_description:"Where a queue's other messages are moved when the broker cannot apply the selector."`
	NoLocal          bool   `json:"noLocal" jsonschema_description:"Hide messages that were sent through the same connection."`
	AcknowledgeMode  string `json:"acknowledgeMode" jsonschema:"enum=AUTO_ACKNOWLEDGE,enum=CLIENT_ACKNOWLEDGE,enum=DUPS_OK_ACKNOWLEDGE,default=AUTO_ACKNOWLEDGE" jsonschema_description:"Settle each message once it is safe, a batch once all of it is, or lazily."`
	ConsumerCount    uint32 `json:"consumerCount" jsonschema:"minimum=1,maximum=1000,default=1" jsonschema_description:"Consumers of a queue. Order holds only with one."`
	MaxBatchSize     uint32 `json:"maxBatchSize" jsonschema:"minimum=1,maximum=2147483647,default=100" jsonschema_description:"For pollers: the most messages that each consumer takes in one poll."`
	Durable          bool   `json:"durable" jsonschema_description:"For topics: the subscription collects messages while Sluice is down."`
	SubscriptionName string `json:"subscriptionName" jsonschema_description:"For topics: names the subscription. The service's name if empty."`
	Exchange         string `json:"exchange" jsonschema_description:"For topics on RabbitMQ: the exchange. amq.topic if empty."`
}

// feed is a listener or a poller, of a queue or a topic. The host does the work, and no body comes here.
type feed struct {
	topic, poll bool

	plan     *sdk.Plan
	options  sdk.PumpOptions
	interval time.Duration
}

func (f feed) configure(ctx context.Context, p feedParameters) (*feed, error) {
	source := &sdk.Source{Name: p.SourceName, Topic: f.topic, Selector: p.MessageSelector, NoLocal: p.NoLocal}
	switch {
	case f.topic && p.ConsumerCount > 1:
		return nil, errors.New("a topic service has one consumer, since each would get every message; remove consumerCount")
	case f.topic:
		source.Durable, source.Subscription, source.Exchange = p.Durable, p.SubscriptionName, p.Exchange
	case p.UnmatchedQueue == p.SourceName:
		return nil, errors.New("unmatchedQueue is the source itself, so its messages would go round for ever")
	default:
		source.UnmatchedQueue = p.UnmatchedQueue
	}
	f.plan = &sdk.Plan{
		Source: source, Consumers: p.ConsumerCount, Exclusive: p.ConsumerCount == 1,
		DefaultChain: []string{"$TextMessageToStringConverter"}, OnError: sdk.Pause,
		TopicTemplate: cmp.Or(p.TopicTemplate, p.SourceName), SinksOnly: !p.PublishTopics,
	}
	switch p.AcknowledgeMode {
	case "CLIENT_ACKNOWLEDGE":
		f.options.Settling = sdk.SettleBatch
	case "DUPS_OK_ACKNOWLEDGE":
		f.options.Settling = sdk.SettleLazy
	}
	if setting := sdk.SettingOf(ctx); f.poll {
		f.options.Limit, f.options.Timeout = p.MaxBatchSize, sdk.Milliseconds(setting.PollTimeoutMs)
		f.interval = sdk.Milliseconds(setting.PollIntervalMs)
	}
	return &f, nil
}

func (f *feed) Plan() *sdk.Plan { return f.plan }

func (f *feed) Run(ctx context.Context, host *sdk.Host) error {
	var consumers errgroup.Group
	for range f.plan.Consumers {
		consumers.Go(func() error { return f.consume(ctx, host) })
	}
	return consumers.Wait()
}

// consume pumps once for a listener, whose pump lasts as long as the run.
func (f *feed) consume(ctx context.Context, host *sdk.Host) error {
	consumer, err := host.Open(f.plan.Source)
	if err != nil {
		return err
	}
	for {
		if err := consumer.Pump(f.options); err != nil || !f.poll || !sleep(ctx, f.interval) {
			return err
		}
	}
}
