package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	// rabbitSessions stays under the 64 at which RabbitMQ closes the connection.
	rabbitSessions = 60
	rabbitTopics   = "amq.topic"
	// maxSubscriptionQueue leaves room for a suffix within the 255 bytes of a queue's name.
	maxSubscriptionQueue = 220
	// orphanExpiryMs removes a non-durable subscription's queue that never got its consumer.
	orphanExpiryMs = 60_000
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

// subscriptionQueue names the queue behind a subscription, and is the stem of its dead letter queue on any broker.
func (c *Client) subscriptionQueue(s *pb.Source) string {
	name := "sluice." + strings.NewReplacer("%", "%25", ".", "%2E").Replace(c.gatewayID) + "." + s.Subscription
	if len(name) > maxSubscriptionQueue {
		return strings.ToValidUTF8(name[:maxSubscriptionQueue-len(digest(name))], "") + digest(name)
	}
	return name
}

func digest(s string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(s))) }

// declare creates whatever a source lacks on RabbitMQ 4, and gives the queue to read.
func (c *Client) declare(ctx context.Context, s *pb.Source) (queue string, err error) {
	m := &c.manager
	if !s.Topic {
		queue = rabbitQueueName(s.Name)
		q, err := m.ensureQueue(ctx, queue, s.DurableQueue == nil || *s.DurableQueue, nil)
		if err != nil {
			return "", err
		}
		return queue, q.suits(s)
	}
	queue = c.subscriptionQueue(s)
	r, _ := rabbitRoute(s.Name, s.Exchange)
	var temporary table
	if !s.Durable {
		// The suffix keeps it apart from a predecessor that the broker has yet to delete. It is not exclusive, which
		// would tie it to one socket, and it is durable since RabbitMQ is phasing out other shared queues.
		queue, temporary = queue+"."+rand.Text()[:12], table{"x-expires": int32(orphanExpiryMs)}
	}
	if _, err := m.ensureQueue(ctx, queue, true, temporary); err != nil {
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

// suspicion is how likely a queue is to hold a message that makes RabbitMQ close the connection it is sent on. The
// broker does not say which queue it was, so every consumer of that socket comes back on a socket of its own.
type suspicion int

const (
	innocent  suspicion = iota
	suspected           // until a consumer of it closes in good order
	convicted           // it has brought down a socket of its own
)

// crashed tells a failure inside RabbitMQ from a shutdown or an operator's closing, which have the same condition.
func crashed(err error) bool {
	r := remote(err)
	return connectionLost(err) && r.Condition == amqp.ErrCondInternalError &&
		!strings.Contains(r.Description, "forced") && !strings.Contains(r.Description, "shutdown")
}

// judge notes how a consumer ended, and words the error.
func (c *Client) judge(consumer *Consumer, err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	key, sock := consumer.suspectKey(), consumer.session.socket
	switch {
	case !sock.profile.managed:
	case crashed(err) && sock.place.quarantine != "":
		c.suspects[key] = convicted
		return fmt.Errorf("the broker closes the connection when it delivers from queue %q, as it does for an AMQP 0-9-1 message "+
			"with a decimal header; remove that message with a 0-9-1 client: %w", consumer.queue, explain(err))
	case crashed(err):
		c.suspects[key] = max(c.suspects[key], suspected)
	case consumer.closed.Load() && c.suspects[key] == suspected:
		delete(c.suspects, key)
	}
	return explain(err)
}
