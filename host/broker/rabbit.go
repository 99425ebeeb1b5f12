package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/url"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	// rabbitSessions stays under the 64 at which RabbitMQ closes the connection.
	rabbitSessions = 60
	rabbitTopics   = "amq.topic"
	rabbitQueues   = "/queues/"
	// quorumDeliveryLimit is what a quorum queue has unless it says otherwise.
	quorumDeliveryLimit = 20
)

// rabbitDeliveryLimit gives how often a message may return to a queue before it is dropped, or 0 for no limit.
func rabbitDeliveryLimit(queueType string, arguments table) int {
	limit := integer(arguments["x-delivery-limit"], quorumDeliveryLimit)
	if queueType != "quorum" || limit < 0 {
		return 0
	}
	return int(max(limit, 1)) // a limit of 0 is the harshest, not none
}

func rabbitQueueAddress(name string) string { return rabbitQueues + url.PathEscape(name) }

// rabbitQueueName takes a plain name or any of RabbitMQ's queue addresses.
func rabbitQueueName(address string) string {
	for _, prefix := range []string{rabbitQueues, "/amq/queue/", "/queue/"} {
		if name, ok := strings.CutPrefix(address, prefix); ok {
			return unescape(name)
		}
	}
	return address
}

func unescape(s string) string {
	if plain, err := url.PathUnescape(s); err == nil {
		return plain
	}
	return s
}

// rabbitRoute takes a plain key or, if addressed, any of RabbitMQ's exchange addresses.
func rabbitRoute(name, exchange string) (r route, addressed bool) {
	if key, ok := strings.CutPrefix(name, "/topic/"); ok {
		return route{rabbitTopics, unescape(key)}, true
	}
	for _, prefix := range []string{"/exchanges/", "/exchange/"} {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			exchange, key, _ := strings.Cut(rest, "/")
			return route{unescape(exchange), unescape(key)}, true
		}
	}
	return route{cmp.Or(exchange, rabbitTopics), name}, false
}

func rabbitTarget(t *pb.Target) string {
	if r, addressed := rabbitRoute(t.Name, t.Exchange); addressed || t.Topic {
		return strings.TrimSuffix("/exchanges/"+url.PathEscape(r.exchange)+"/"+url.PathEscape(r.key), "/")
	}
	return rabbitQueueAddress(rabbitQueueName(t.Name))
}

// aboutConfiguredExchange reports whether an error is about an exchange that a target's name did not choose: the default
// one, through which every queue is reached, or the one for a plain routing key.
func aboutConfiguredExchange(t *pb.Target, e amqp.Error) bool {
	_, addressed := rabbitRoute(t.Name, t.Exchange)
	return !addressed && (strings.HasPrefix(e.Description, "no exchange ") || strings.HasPrefix(e.Description, "write access to exchange "))
}

// queueFor names the queue that a new consumer of a source reads on RabbitMQ 4.
func (c *Client) queueFor(s *pb.Source) string {
	if s.Topic && !s.Durable {
		// The suffix keeps it apart from a predecessor that the broker has yet to delete.
		return c.subscriptionQueue(s) + "." + rand.Text()[:12]
	}
	return c.queueOf(rabbit4, s)
}

// declare creates whatever a source and its queue lack, and checks the rest.
func (m *manager) declare(ctx context.Context, s *pb.Source, queue string) (q rabbitQueue, err error) {
	r, _ := rabbitRoute(s.Name, s.Exchange)
	switch {
	case !s.Topic:
		life := forGood
		if s.DurableQueue != nil && !*s.DurableQueue {
			life = untilRestart
		}
		if q, err = m.ensureQueue(ctx, queue, life); err != nil {
			return q, err
		}
		return q, q.suits(s)
	case s.Durable:
		if q, err = m.ensureQueue(ctx, queue, forGood); err != nil {
			return q, err
		}
		return q, m.rebind(ctx, queue, r)
	}
	if q, err = m.ensureQueue(ctx, queue, whileConsumed); err != nil {
		return q, err
	}
	if err = m.bind(ctx, queue, r, table{}); err != nil {
		_ = m.deleteQueue(ctx, queue) // Each attempt would leave one behind. Failing this, it expires.
	}
	return q, err
}

func (q rabbitQueue) suits(s *pb.Source) error {
	switch {
	case q.Type == "stream":
		return refuse("it is a stream, and Sluice does not support those; use a classic or quorum queue")
	case q.Exists && s.DurableQueue != nil && *s.DurableQueue != q.durable:
		return refuse("it exists with durable=%t, but the service says durable=%t; change the service", q.durable, *s.DurableQueue)
	}
	return nil
}

// rebind leaves a durable subscription's queue bound to r alone, with its backlog. RabbitMQ lists bindings only by
// key, so each is first noted in the arguments of another, whose key is fixed and which no message matches. In this
// order, an interruption leaves no binding without its note.
func (m *manager) rebind(ctx context.Context, queue string, r route) error {
	notebook := route{rabbitTopics, "sluice-binding-" + digest(queue)}
	if err := m.bind(ctx, queue, notebook, table{"exchange": r.exchange, "key": r.key}); err != nil {
		return err
	}
	if err := m.bind(ctx, queue, r, table{}); err != nil {
		return err
	}
	notes, err := m.bindings(ctx, queue, notebook)
	if err != nil {
		return err
	}
	for _, note := range notes {
		var old route
		old.exchange, _ = note.arguments["exchange"].(string)
		old.key, _ = note.arguments["key"].(string)
		if old == r {
			continue
		}
		stale, err := m.bindings(ctx, queue, old)
		if err == nil {
			err = m.unbind(ctx, append(stale, note)...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
