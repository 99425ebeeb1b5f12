package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// lane is one service, and the numbered messages that are sent to it. Each has a topic of its name.
type lane struct {
	name, kind string
	queueType  string // empty for a subscription
	percent    int    // of all messages
	ordered    bool
	// singleActive has the broker serve one consumer at a time, so order holds even behind a stranded one.
	singleActive bool
	application  obj

	queue    string       // what the service consumes
	sent     atomic.Int64 // the broker has confirmed the numbers below this
	resent   int          // sent again for want of a confirmation, which may show as duplicates
	stranded []span
	process  *endpoint // the sink of the document listener
}

const documentsPerEnvelope = 5

func newLanes() []*lane {
	return []*lane{
		{name: "classic", kind: "QUEUE_LISTENER", queueType: "classic", percent: 25, ordered: true},
		{name: "quorum", kind: "QUEUE_LISTENER", queueType: "quorum", percent: 15, ordered: true, application: obj{"acknowledgeMode": "CLIENT_ACKNOWLEDGE"}},
		{name: "single-active", kind: "QUEUE_LISTENER", queueType: "classic", percent: 5, ordered: true, singleActive: true},
		{name: "competing", kind: "QUEUE_LISTENER", queueType: "classic", percent: 20, application: obj{"consumerCount": 3, "acknowledgeMode": "DUPS_OK_ACKNOWLEDGE"}},
		{name: "poller", kind: "QUEUE_POLLER", queueType: "classic", percent: 10, ordered: true, application: obj{"maxBatchSize": 1000, "acknowledgeMode": "CLIENT_ACKNOWLEDGE"}},
		{name: "subscription", kind: "TOPIC_LISTENER", percent: 15, ordered: true, application: obj{"durable": true}},
		{name: "topic-poller", kind: "TOPIC_POLLER", percent: 8, ordered: true, application: obj{"durable": true, "maxBatchSize": 1000}},
		{name: "documents", kind: "DOCUMENT_LISTEN", queueType: "classic", percent: 1, ordered: true, application: obj{"exclusiveConsumer": true, "redeliveryDelaysMs": []int{1}}},
		{name: "trigger", kind: "QUEUE_TRIGGER", queueType: "quorum", percent: 1, application: obj{"reply": true}},
	}
}

func (l *lane) deadLetters() string { return l.queue + ".dlq" }
func (l *lane) replies() string     { return l.queue + ".replies" }
func (l *lane) sinkFile() string    { return l.name + ".jsonl" }

// service gives the lane's configuration. Each edition differs from the last, so that a reload restarts the service.
func (l *lane) service(retained string, edition int) obj {
	application := obj{"sourceName": l.queue, "diffusionTopicTemplate": l.name}
	maps.Copy(application, l.application)
	framework := obj{
		"payloadConverters": chain("$BytesMessageToJSONConverter"), "onError": "DEAD_LETTER", "deadLetterQueue": l.deadLetters(),
		"topicProperties":    obj{"timeSeries": true, "timeSeriesRetainedRange": retained},
		"publicationRetries": 2, "retryIntervalMs": 250 + edition%2, "pollIntervalMs": 50,
	}
	switch l.kind {
	case "QUEUE_TRIGGER":
		application["replyTo"] = l.replies()
	case "DOCUMENT_LISTEN":
		framework["payloadConverters"], framework["sinks"] = chain("$TextMessageToJSONConverter"), l.process.sinks()
	default:
		framework["sinks"] = []obj{{"name": "$File", "parameters": obj{"path": l.sinkFile(), "bodyOnly": true, "maxBytes": 0}}}
	}
	return obj{"serviceName": l.name, "serviceType": l.kind, "config": obj{"application": application, "framework": framework}}
}

// messages gives the numbers of a range as AMQP messages.
func (l *lane) messages(from, to int) (all []amqp091.Publishing) {
	var documents []obj
	for n := from; n < to; n++ {
		m := amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: entry(l.name, n)}
		if l.kind == "DOCUMENT_LISTEN" {
			documents = append(documents, obj{"id": fmt.Sprint(n), "body": string(m.Body)})
			if len(documents) < documentsPerEnvelope && n < to-1 {
				continue
			}
			m.ContentType, m.Body = "application/vnd.sluice.documents+json", must(json.Marshal(obj{"format": 1, "documents": documents}))
			documents = nil
		}
		all = append(all, m)
	}
	return all
}

// produce sends the lane's share of rate messages a second until ctx ends, straight to the broker. It ends with
// everything confirmed, or with the reason why that could not be done.
func (l *lane) produce(ctx context.Context, url string, rate int) error {
	p := &producer{url: url, key: l.queue}
	defer p.hangUp()
	if l.queueType == "" {
		p.exchange = "amq.topic"
	}
	perSecond := float64(rate*l.percent) / 100
	for last, owed := time.Now(), 0.0; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		// What could not be sent in time is not made up for.
		owed, last = owed+perSecond*min(time.Since(last).Seconds(), 1), time.Now()
		from, count := int(l.sent.Load()), int(owed)/documentsPerEnvelope*documentsPerEnvelope
		messages := l.messages(from, from+count)
		for deadline := time.Now().Add(chaosPatience); len(messages) > 0; time.Sleep(100 * time.Millisecond) {
			confirmed, err := p.publish(messages)
			if messages = messages[confirmed:]; err == nil {
				break
			}
			if p.channel != nil {
				l.resent += len(messages)
			}
			if p.hangUp(); time.Now().After(deadline) {
				return fmt.Errorf("producing for %s: %w", l.name, err)
			}
		}
		l.sent.Add(int64(count))
		owed -= float64(count)
	}
	return nil
}

// producer outlasts restarts of the broker.
type producer struct {
	url, exchange, key string

	connection *amqp091.Connection
	channel    *amqp091.Channel
}

func (p *producer) dial() (err error) {
	if p.connection, err = amqp091.Dial(p.url); err != nil {
		return err
	}
	if p.channel, err = p.connection.Channel(); err != nil {
		return err
	}
	return p.channel.Confirm(false)
}

func (p *producer) hangUp() {
	if p.connection != nil {
		_ = p.connection.Close()
	}
	p.connection, p.channel = nil, nil
}

// publish says how many messages at the front the broker has confirmed.
func (p *producer) publish(messages []amqp091.Publishing) (int, error) {
	if p.channel == nil {
		if err := p.dial(); err != nil {
			return 0, err
		}
	}
	confirmations := make([]*amqp091.DeferredConfirmation, len(messages))
	for i, m := range messages {
		var err error
		if confirmations[i], err = p.channel.PublishWithDeferredConfirm(p.exchange, p.key, false, false, m); err != nil {
			return 0, err
		}
	}
	for i, confirmation := range confirmations {
		if !confirmation.Wait() {
			return i, errors.New("the broker did not confirm a message")
		}
	}
	return len(messages), nil
}
