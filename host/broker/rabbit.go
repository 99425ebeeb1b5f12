package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/url"
	"strings"

	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	// rabbitSessions stays under the 64 at which RabbitMQ closes the connection.
	rabbitSessions = 60
	rabbitTopics   = "amq.topic"
)

func rabbitQueueAddress(name string) string { return "/queues/" + url.PathEscape(name) }

// rabbitQueueName takes a plain name or any of RabbitMQ's queue addresses.
func rabbitQueueName(address string) string {
	for _, prefix := range []string{"/queues/", "/amq/queue/", "/queue/"} {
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

// declare creates whatever a source lacks on RabbitMQ 4, and gives the queue to read.
func (c *Client) declare(ctx context.Context, s *pb.Source) (queue string, err error) {
	m, life := &c.manager, forGood
	if !s.Topic {
		queue = rabbitQueueName(s.Name)
		if s.DurableQueue != nil && !*s.DurableQueue {
			life = untilRestart
		}
		q, err := m.ensureQueue(ctx, queue, life)
		if err != nil {
			return "", err
		}
		return queue, q.suits(s)
	}
	queue = c.subscriptionQueue(s)
	r, _ := rabbitRoute(s.Name, s.Exchange)
	if !s.Durable {
		// The suffix keeps it apart from a predecessor that the broker has yet to delete.
		queue, life = queue+"."+rand.Text()[:12], whileConsumed
	}
	if _, err := m.ensureQueue(ctx, queue, life); err != nil {
		return "", err
	}
	if s.Durable {
		return queue, m.rebind(ctx, queue, r)
	}
	return queue, m.bind(ctx, queue, r, table{})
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
