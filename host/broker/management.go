package broker

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// table is an AMQP map with string keys, as go-amqp reads and writes it.
type table = map[string]any

type rabbitQueue struct {
	QueueInfo
	durable, autoDelete bool
}

func (m *manager) queue(ctx context.Context, name string) (rabbitQueue, error) {
	q := rabbitQueue{QueueInfo: QueueInfo{Known: true, Creatable: true, Messages: -1}}
	status, value, err := m.do(ctx, http.MethodGet, rabbitQueueAddress(name), nil)
	if status == http.StatusBadRequest {
		err = fmt.Errorf("%w: %v", ErrQueueDown, value)
	}
	if err != nil || status == http.StatusNotFound {
		return q, err
	}
	fields, _ := value.(table)
	arguments, _ := fields["arguments"].(table)
	q.Exists, q.Creatable = true, false
	q.Type, _ = fields["type"].(string)
	q.durable, _ = fields["durable"].(bool)
	q.autoDelete, _ = fields["auto_delete"].(bool)
	q.Messages = integer(fields["message_count"], -1)
	q.DeliveryLimit = rabbitDeliveryLimit(q.Type, arguments)
	return q, nil
}

// integer reads an AMQP integer of any width.
func integer(value any, otherwise int64) int64 {
	if n, err := strconv.ParseInt(fmt.Sprint(value), 10, 64); err == nil {
		return n
	}
	return otherwise
}

// lifetime is how long a new queue lasts.
type lifetime int

const (
	forGood lifetime = iota
	untilRestart
	// whileConsumed is not exclusive, which would tie the queue to one socket. It is declared durable, because RabbitMQ
	// is phasing out other shared queues.
	whileConsumed
)

// orphanExpiryMs removes a whileConsumed queue that never got its consumer.
const orphanExpiryMs = 60_000

// ensureQueue looks before it declares, since declaring takes a permission that reading does not. A new queue is
// classic, whatever the virtual host's default, because that type has no delivery limit. A queue that is down is an
// error, and is never declared again.
func (m *manager) ensureQueue(ctx context.Context, name string, life lifetime) (rabbitQueue, error) {
	q, err := m.queue(ctx, name)
	if err != nil || q.Exists {
		return q, err
	}
	arguments := table{"x-queue-type": "classic"}
	if life == whileConsumed {
		arguments["x-expires"] = int32(orphanExpiryMs)
	}
	body := table{"durable": life != untilRestart, "exclusive": false, "auto_delete": life == whileConsumed, "arguments": arguments}
	if _, _, err := m.do(ctx, http.MethodPut, rabbitQueueAddress(name), body); err != nil {
		return q, fmt.Errorf("creating the missing queue %q: %w", name, err)
	}
	return m.queue(ctx, name)
}

func (m *manager) deleteQueue(ctx context.Context, name string) error {
	_, _, err := m.do(ctx, http.MethodDelete, rabbitQueueAddress(name), nil)
	return err
}

// route is an exchange and a routing or binding key.
type route struct{ exchange, key string }

func (m *manager) bind(ctx context.Context, queue string, r route, arguments table) error {
	body := table{"source": r.exchange, "destination_queue": queue, "binding_key": r.key, "arguments": arguments}
	status, value, err := m.do(ctx, http.MethodPost, "/bindings", body)
	switch {
	case status == http.StatusBadRequest && strings.HasPrefix(fmt.Sprint(value), "no exchange "):
		return missingExchange(r.exchange)
	case err != nil:
		return fmt.Errorf("binding to exchange %q: %w", r.exchange, err)
	case status/100 != 2:
		return fmt.Errorf("binding to exchange %q: the broker answered: %v", r.exchange, value)
	}
	return nil
}

// missingExchange is an outage, since an exchange's publisher often declares it later.
type missingExchange string

func (name missingExchange) Error() string {
	return fmt.Sprintf("the exchange %q does not exist; declare it, or start its publisher", string(name))
}

// checkExchange fails if a subscription's queue could not be bound to r, and changes nothing. Management cannot be
// asked about an exchange, but says which end is missing when it is told to bind one to a queue that does not exist.
func (m *manager) checkExchange(ctx context.Context, queue string, r route) error {
	err := m.bind(ctx, queue+"."+rand.Text()[:12], r, table{})
	if err != nil && strings.Contains(err.Error(), ": no queue ") {
		return nil
	}
	return err
}

type binding struct {
	location  string
	arguments table
}

func (m *manager) bindings(ctx context.Context, queue string, r route) (found []binding, err error) {
	query := url.Values{"src": {r.exchange}, "dstq": {queue}, "key": {r.key}}
	_, value, err := m.do(ctx, http.MethodGet, "/bindings?"+query.Encode(), nil)
	list, _ := value.([]any)
	for _, item := range list {
		fields, _ := item.(table)
		var b binding
		b.location, _ = fields["location"].(string)
		b.arguments, _ = fields["arguments"].(table)
		found = append(found, b)
	}
	return found, err
}

func (m *manager) unbind(ctx context.Context, bindings ...binding) error {
	for _, b := range bindings {
		if _, _, err := m.do(ctx, http.MethodDelete, b.location, nil); err != nil {
			return err
		}
	}
	return nil
}
