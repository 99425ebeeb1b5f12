package services

import (
	"errors"

	"github.com/sluice-gateway/sluice/sdk"
)

// destination says what kind of place a document service works on.
type destination struct {
	QueueType string `json:"queueType" jsonschema:"enum=POINT_TO_POINT,enum=PUBLISH_SUBSCRIBE,default=POINT_TO_POINT" jsonschema_description:"A queue, or a broker's topic whose every subscriber gets each document."`
	Exchange  string `json:"exchange" jsonschema_description:"For PUBLISH_SUBSCRIBE on RabbitMQ: the exchange. amq.topic if empty."`
}

func (d destination) topic() bool { return d.QueueType == "PUBLISH_SUBSCRIBE" }

// origin is where a document service reads.
type origin struct {
	SourceName string `json:"sourceName" jsonschema:"required,minLength=1" jsonschema_description:"The queue, or the broker's topic."`
	destination
	SubscriptionName string `json:"subscriptionName" jsonschema_description:"For PUBLISH_SUBSCRIBE: names the subscription. The service's name if empty."`
	DeadLetters      bool   `json:"consumeFromDeadLetterQueue" jsonschema_description:"Read the source's dead letters instead of its messages."`
}

func (o origin) source(durable bool) (*sdk.Source, error) {
	source := &sdk.Source{Name: o.SourceName, DeadLetters: o.DeadLetters}
	if !o.topic() {
		return source, nil
	}
	if o.DeadLetters && o.SubscriptionName == "" {
		return nil, errors.New("each subscription has its own dead letters, so consumeFromDeadLetterQueue needs subscriptionName here")
	}
	source.Topic, source.Durable, source.Subscription, source.Exchange = true, durable, o.SubscriptionName, o.Exchange
	return source, nil
}
