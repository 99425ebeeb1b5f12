package main

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/Azure/go-amqp"
)

const (
	perCall     = 100 // documents in each send and get
	outstanding = 10  // requests that wait for a reply at any time, which is a trigger's default concurrency
)

// plain takes the main benchmark's template and chain out of a service.
func plain(kind string, application object) service {
	return service{
		kind:        kind,
		application: with(object{"diffusionTopicTemplate": nil}, application),
		framework:   object{"payloadConverters": nil},
	}
}

// sendCalls measures sending the load, messages from up to to in each call, and checks the queue.
func (t *trial) sendCalls(send func(from, to int) error) error {
	err := t.measure(t.load.count, func() (err error) {
		for from := 0; from < t.load.count && err == nil; from += perCall {
			err = send(from, min(from+perCall, t.load.count))
		}
		return err
	})
	if err != nil {
		return err
	}
	bodies, err := t.takeAll(t.queue)
	if err != nil {
		return err
	}
	return t.load.checkAll(bodies)
}

// sendDocuments sends each document as a message of its own, as the bare program does.
func sendDocuments(t *trial) error {
	host, err := t.startSluice(plain("DOCUMENT_SEND", object{"sourceName": nil, "targetName": t.queue, "batchSize": 1}))
	if err != nil {
		return err
	}
	return t.sendCalls(func(from, to int) error {
		var documents []object
		for i := from; i < to; i++ {
			m := t.load.message(i)
			documents = append(documents, object{"body": string(m.GetData()), "properties": m.ApplicationProperties})
		}
		return host.operate("send", object{"documents": documents}, nil)
	})
}

// getCalls measures getting the load, about n messages in each call, and checks it.
func (t *trial) getCalls(get func(n int) ([][]byte, error)) error {
	var all [][]byte
	err := t.measure(t.load.count, func() error {
		for len(all) < t.load.count {
			bodies, err := get(min(perCall, t.load.count-len(all)))
			if err != nil {
				return err
			}
			if len(bodies) == 0 {
				return fmt.Errorf("got nothing after %d of %d documents", len(all), t.load.count)
			}
			all = append(all, bodies...)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return t.load.checkAll(all)
}

func getDocuments(t *trial) error {
	if err := t.fill(); err != nil {
		return err
	}
	host, err := t.startSluice(plain("DOCUMENT_GET", object{"minimumDocuments": min(perCall, t.load.count)}))
	if err != nil {
		return err
	}
	err = t.getCalls(func(int) (bodies [][]byte, err error) {
		var reply struct {
			Documents []struct {
				Body       string
				BodyBase64 []byte
			}
			Receipt string
		}
		if err := host.operate("get", object{}, &reply); err != nil || len(reply.Documents) == 0 {
			return nil, err
		}
		for _, d := range reply.Documents {
			bodies = append(bodies, append(d.BodyBase64, d.Body...))
		}
		return bodies, host.operate("ack", object{"receipt": reply.Receipt}, nil)
	})
	if err != nil {
		return err
	}
	return t.checkSettled(host.process)
}

// listen compares a listener with a bare program that also reserves no more than its executions. Its topics are in
// memory, or the figure would be that of one sync after another.
func listen(name string, executions int, quick bool) scenario {
	return scenario{
		name: name, quick: quick, load: load{count: 10_000, size: small, topics: 1000, unordered: executions > 1},
		contenders: []contender{
			ours(toTopics(service{kind: "DOCUMENT_LISTEN", application: object{"maxConcurrentExecutions": executions}, framework: inMemory})),
			bare(consumeBare(int32(executions), amqp.SenderSettleModeUnsettled)),
		},
	}
}

func trigger(t *trial) error {
	t.load.changed = true
	return t.roundTrips(func(string) error {
		_, err := t.startSluice(plain("QUEUE_TRIGGER", object{"reply": true, "durable": true}))
		return err
	})
}

// roundTrips measures a responder that start runs, with a new request for each reply that comes.
func (t *trial) roundTrips(start func(replies string) error) error {
	queue, err := t.newQueue()
	if err != nil {
		return err
	}
	if err := start(queue); err != nil {
		return err
	}
	requests, err := t.sender(amqp.SenderSettleModeSettled)
	if err != nil {
		return err
	}
	replies, err := t.receiver(queue, amqp.ReceiverOptions{Credit: wideCredit, RequestedSenderSettleMode: amqp.SenderSettleModeSettled.Ptr()})
	if err != nil {
		return err
	}

	var sent []time.Time
	var latencies []time.Duration
	var bodies [][]byte
	ask := func() error {
		if len(sent) == t.load.count {
			return nil
		}
		m := t.load.message(len(sent))
		m.Properties = &amqp.MessageProperties{CorrelationID: strconv.Itoa(len(sent)), ReplyTo: new(address(queue)), ContentType: new("application/json")}
		sent = append(sent, time.Now())
		return requests.Send(t.ctx, m, nil)
	}
	take := func(m *amqp.Message) error {
		i := numberIn(bodyOf(m))
		if i < 0 || i >= len(sent) || m.Properties == nil || m.Properties.CorrelationID != strconv.Itoa(i) {
			return fmt.Errorf("the reply %.300q does not have its request's correlation id", bodyOf(m))
		}
		latencies, bodies = append(latencies, time.Since(sent[i])), append(bodies, bodyOf(m))
		return nil
	}

	// The first round trip waits for the responder to start.
	if err := errors.Join(ask(), t.receive(replies, 1, take)); err != nil {
		return err
	}
	err = t.measure(t.load.count-1, func() error {
		for range outstanding {
			if err := ask(); err != nil {
				return err
			}
		}
		return t.receive(replies, t.load.count-1, func(m *amqp.Message) error { return errors.Join(take(m), ask()) })
	})
	if err != nil {
		return err
	}
	t.noteLatencies(latencies[1:])
	return t.load.checkAll(bodies)
}
