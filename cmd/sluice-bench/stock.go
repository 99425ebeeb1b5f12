package main

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
)

// A stock is a host with topics, a time series, dead letters and an archive, and the files that calls on it need.
type stock struct{ *sluice }

// newStock runs the five services that the calls need, and idle ones to make up n.
func (t *trial) newStock(n int) (*stock, error) {
	var series, orders, dead, documents, spare string
	for _, queue := range []*string{&series, &orders, &dead, &documents, &spare} {
		var err error
		if *queue, err = t.newQueue(); err != nil {
			return nil, err
		}
	}
	services := []object{
		service{}.document("bench", t.queue),
		service{
			application: object{"diffusionTopicTemplate": "series"},
			framework:   topicProperties(object{"timeSeries": true, "timeSeriesRetainedRange": "limit " + strconv.Itoa(t.load.topics)}),
		}.document("series", series),
		service{
			application: object{"diffusionTopicTemplate": "orders/${missing}"}, // which makes every message a bad one
			framework:   object{"onError": "DEAD_LETTER", "deadLetterQueue": dead, "archive": "archive", "trackedFields": []string{"sym"}},
		}.document("orders", orders),
		plain("DOCUMENT_SEND", object{"sourceName": nil, "targetName": documents}).document("outbox", ""),
		plain("DOCUMENT_GET", nil).document("inbox", documents),
	}
	for len(services) < n {
		queue, err := t.newQueue()
		if err != nil {
			return nil, err
		}
		services = append(services, service{}.document("idle"+strconv.Itoa(len(services)), queue))
	}

	topics, count := t.load.topics, t.load.count
	err := errors.Join(t.writeInputs(spare), t.fillWith(t.queue, topics), t.fillWith(series, topics), t.fillWith(orders, count))
	if err != nil {
		return nil, err
	}
	host, err := t.startHost(nil, services...)
	if err != nil {
		return nil, err
	}
	s := &stock{host}
	return s, errors.Join(s.awaitHandled("bench", topics), s.awaitHandled("series", topics), s.awaitHandled("orders", count))
}

// fillWith is fill for another queue and length.
func (t *trial) fillWith(queue string, count int) error {
	defer func(queue string, count int) { t.queue, t.load.count = queue, count }(t.queue, t.load.count)
	t.queue, t.load.count = queue, count
	return t.fill()
}

// writeInputs writes the documents to send, and a service and a shared configuration to add and then change.
func (t *trial) writeInputs(queue string) error {
	shared := func(retryMs int) object {
		connection := object{"amqpServerConnection": object{"connectionUrl": t.broker.url, "maxRetryIntervalMs": retryMs}}
		return object{"sharedConfigName": "added", "sharedConfigType": "AMQP_SERVER", "config": object{"application": connection}}
	}
	for name, o := range map[string]object{
		"shared.json":          shared(1000),
		"shared-changed.json":  shared(2000),
		"service.json":         service{}.document("added", queue),
		"service-changed.json": service{framework: inMemory}.document("added", queue),
	} {
		if _, err := t.writeJSON(name, o); err != nil {
			return err
		}
	}
	var lines []byte
	for i := range t.load.count {
		lines = fmt.Appendf(lines, "%s\n", jsonBody(idBase+i, t.load.size))
	}
	if _, err := t.write("bodies.jsonl", lines); err != nil {
		return err
	}
	_, err := t.write("body.json", jsonBody(idBase, t.load.size))
	return err
}

// awaitHandled returns once a service has published or failed total messages.
func (s *stock) awaitHandled(name string, total int) error {
	return s.t.await(total, func() (int, error) {
		var now status
		err := s.call(http.MethodGet, "/api/v1/services/"+name, nil, &now)
		return now.Published + now.Failed, err
	})
}
