package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// The places that a lane's messages go to besides its topics.
const (
	toFile = "$File"
	toHTTP = "$HTTP"
	toAMQP = "$AMQP"
)

// lane is one service, and the numbered messages that are sent to it.
type lane struct {
	name, kind string
	queueType  string // empty for a subscription
	percent    int    // of all messages
	ordered    bool
	// singleActive has the broker serve one consumer at a time, so order holds even behind a stranded one.
	singleActive bool
	application  obj
	sink         string
	overlap      int // of $HTTP
	// plain, if set, has the properties of the lane's many plain topics. Otherwise it has one time series, of its name.
	plain obj

	queue       string       // what the service consumes
	sent        atomic.Int64 // the broker has confirmed the numbers below this
	resent      int          // sent again for want of a confirmation, which may show as duplicates
	unconfirmed []span       // the batches that those were in
	stranded    []span
	http        *httpSink
	drain       *drain
}

const documentsPerEnvelope = 5

func newLanes() []*lane {
	eachByItself := obj{"acknowledgeMode": "CLIENT_ACKNOWLEDGE"}
	return []*lane{
		{name: "classic", kind: "QUEUE_LISTENER", queueType: "classic", percent: 17, ordered: true, sink: toFile},
		{name: "quorum", kind: "QUEUE_LISTENER", queueType: "quorum", percent: 10, ordered: true, sink: toFile, application: eachByItself},
		{name: "single-active", kind: "QUEUE_LISTENER", queueType: "classic", percent: 5, ordered: true, singleActive: true, sink: toFile},
		{name: "competing", kind: "QUEUE_LISTENER", queueType: "classic", percent: 14, sink: toFile, application: obj{"consumerCount": 3, "acknowledgeMode": "DUPS_OK_ACKNOWLEDGE"}},
		{name: "poller", kind: "QUEUE_POLLER", queueType: "classic", percent: 8, ordered: true, sink: toFile, application: obj{"maxBatchSize": 1000, "acknowledgeMode": "CLIENT_ACKNOWLEDGE"}},
		{name: "subscription", kind: "TOPIC_LISTENER", percent: 10, ordered: true, sink: toFile, application: obj{"durable": true}},
		{name: "topic-poller", kind: "TOPIC_POLLER", percent: 6, ordered: true, sink: toFile, application: obj{"durable": true, "maxBatchSize": 1000}},
		{name: "documents", kind: "DOCUMENT_LISTEN", queueType: "classic", percent: 1, ordered: true, sink: toHTTP, overlap: 1, application: obj{"exclusiveConsumer": true, "redeliveryDelaysMs": []int{1}}},
		{name: "trigger", kind: "QUEUE_TRIGGER", queueType: "quorum", percent: 1, sink: toHTTP, overlap: 1, application: obj{"reply": true}},
		{name: "webhook", kind: "QUEUE_LISTENER", queueType: "classic", percent: 3, ordered: true, sink: toHTTP, overlap: 1},
		{name: "overlapping", kind: "QUEUE_LISTENER", queueType: "quorum", percent: 3, sink: toHTTP, overlap: 4},
		{name: "forwarder", kind: "QUEUE_LISTENER", queueType: "classic", percent: 2, sink: toAMQP},
		{name: "plain-created", kind: "QUEUE_LISTENER", queueType: "quorum", percent: 10, sink: toHTTP, overlap: 4, plain: obj{}},
		{name: "plain-order-by", kind: "QUEUE_LISTENER", queueType: "classic", percent: 10, sink: toFile, plain: obj{"orderBy": "n"}, application: obj{"consumerCount": 3}},
	}
}

func (l *lane) deadLetters() string { return l.queue + ".dlq" }
func (l *lane) replies() string     { return l.queue + ".replies" }
func (l *lane) target() string      { return l.queue + ".target" }
func (l *lane) sinkFile() string    { return l.name + ".jsonl" }

// busyTopic is one that the lane writes to for as long as it flows.
func (l *lane) busyTopic() string {
	if l.plain != nil {
		return l.name + "/" + plainKey(0)
	}
	return l.name
}

// queues gives the arguments of each queue that the lane uses.
func (l *lane) queues() map[string]amqp091.Table {
	classic := amqp091.Table{"x-queue-type": "classic"}
	queues := map[string]amqp091.Table{l.queue: nil, l.deadLetters(): classic}
	if l.queueType != "" {
		queues[l.queue] = amqp091.Table{"x-queue-type": l.queueType, "x-single-active-consumer": l.singleActive}
	}
	if l.kind == "QUEUE_TRIGGER" {
		queues[l.replies()] = classic
	}
	if l.sink == toAMQP {
		queues[l.target()] = amqp091.Table{"x-queue-type": "classic", "x-max-length": targetLength, "x-overflow": "reject-publish"}
	}
	return queues
}

// service gives the lane's configuration. Each edition differs from the last, so that a reload restarts the service.
func (l *lane) service(retained string, edition int) obj {
	application := obj{"sourceName": l.queue, "diffusionTopicTemplate": l.name}
	maps.Copy(application, l.application)
	framework := obj{
		"payloadConverters": chain("$BytesMessageToJSONConverter"), "onError": "DEAD_LETTER", "deadLetterQueue": l.deadLetters(),
		"topicProperties":    obj{"timeSeries": true, "timeSeriesRetainedRange": retained},
		"sinks":              []obj{{"name": l.sink, "parameters": l.sinkParameters()}},
		"publicationRetries": 2, "retryIntervalMs": 250 + edition%2, "pollIntervalMs": 50,
	}
	if l.plain != nil {
		application["diffusionTopicTemplate"], framework["topicProperties"] = l.name+"/${key}", l.plain
	}
	switch l.kind {
	case "QUEUE_TRIGGER":
		application["replyTo"] = l.replies()
	case "DOCUMENT_LISTEN":
		framework["payloadConverters"] = chain("$TextMessageToJSONConverter")
	}
	return obj{"serviceName": l.name, "serviceType": l.kind, "config": obj{"application": application, "framework": framework}}
}

func (l *lane) sinkParameters() obj {
	switch l.sink {
	case toHTTP:
		// The timeout is short enough for the longer hangs to pass it.
		return obj{"url": l.http.url, "overlap": l.overlap, "timeoutMs": 3000}
	case toAMQP:
		return obj{"targetName": l.target()}
	}
	return obj{"path": l.sinkFile(), "bodyOnly": true, "maxBytes": 0}
}

// messages gives the numbers of a range as AMQP messages.
func (l *lane) messages(from, to int) (all []amqp091.Publishing) {
	var documents []obj
	for n := from; n < to; n++ {
		m := amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: entry(l.name, n)}
		switch {
		case l.plain["orderBy"] != nil:
			m.Headers = amqp091.Table{"key": plainKey(n), "n": int64(n)}
		case l.plain != nil:
			// This becomes the creation-time. AMQP 0-9-1 has whole seconds, so a real time would not tell messages apart.
			m.Headers, m.Timestamp = amqp091.Table{"key": plainKey(n)}, time.Unix(1e9+int64(n), 0)
		case l.kind == "DOCUMENT_LISTEN":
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
