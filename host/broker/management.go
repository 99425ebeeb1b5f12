package broker

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/Azure/go-amqp"
)

// rabbitDeliveryLimit is what a quorum queue has unless it says otherwise.
const rabbitDeliveryLimit = 20

// table is an AMQP map with string keys, as go-amqp reads and writes it.
type table = map[string]any

// manager speaks to RabbitMQ 4's /management, which takes HTTP's verbs and statuses.
type manager struct {
	client *Client
	turn   turn
	rpc    rpc
}

// do makes a request that is safe to repeat. Statuses 404 and 409 are answers, not errors.
func (m *manager) do(ctx context.Context, verb, path string, body table) (status int, value any, err error) {
	if err := m.turn.take(ctx); err != nil {
		return 0, nil, err
	}
	defer m.turn.give()
	request := &amqp.Message{Properties: &amqp.MessageProperties{To: &path, Subject: &verb}, Value: amqp.Null{}}
	if body != nil {
		request.Value = body
	}
	var reply *amqp.Message
	// The session may have died since its last use, and the first request of a new one can overtake the credit for its reply.
	for range 3 {
		reply, err = m.rpc.call(ctx, m.client, request)
		if err == nil || ctx.Err() != nil || remote(err).Condition == amqp.ErrCondUnauthorizedAccess {
			break
		}
	}
	if err != nil {
		return 0, nil, explain(err)
	}
	if reply.Properties != nil && reply.Properties.Subject != nil {
		status, _ = strconv.Atoi(*reply.Properties.Subject)
	}
	switch {
	case status/100 == 2, status == http.StatusNotFound, status == http.StatusConflict:
		return status, reply.Value, nil
	case status/100 == 4:
		return 0, nil, refuse("the broker refused: %v", reply.Value)
	default:
		return 0, nil, fmt.Errorf("the broker failed with status %d: %v", status, reply.Value)
	}
}

type rabbitQueue struct {
	QueueInfo
	durable, autoDelete bool
}

func (m *manager) queue(ctx context.Context, name string) (rabbitQueue, error) {
	q := rabbitQueue{QueueInfo: QueueInfo{Known: true, Creatable: true, Messages: -1}}
	status, value, err := m.do(ctx, http.MethodGet, rabbitQueueAddress(name), nil)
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
	if q.Type == "quorum" {
		limit := integer(arguments["x-delivery-limit"], rabbitDeliveryLimit)
		if limit >= 0 {
			q.DeliveryLimit = int(max(limit, 1)) // a limit of 0 is the harshest, not none
		}
	}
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
// classic, whatever the virtual host's default, because that type has no delivery limit.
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
	if status/100 == 4 {
		err = refuse("the broker refused: %v", value)
	}
	if err != nil {
		return fmt.Errorf("binding to exchange %q: %w", r.exchange, err)
	}
	return nil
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
