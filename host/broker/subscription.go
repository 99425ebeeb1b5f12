package broker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// maxSubscriptionQueue leaves room for a suffix within the 255 bytes of a queue's name.
const maxSubscriptionQueue = 220

// queueOf gives the plain name of a source's queue.
func (c *Client) queueOf(p *profile, s *pb.Source) string {
	if s.Topic {
		return c.subscriptionQueue(s)
	}
	return p.plain(s.Name)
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

// subscriptionPlace gives a durable subscription a container id of its own, so that it can move between hosts alone.
func (c *Client) subscriptionPlace(main *socket, s *pb.Source) place {
	return place{containerID: cmp.Or(main.endpoint.clientID, c.gatewayID+":"+s.Subscription)}
}

// subscribers gives the open consumers of a subscription.
func (c *Client) subscribers(s *pb.Source) (open []*Consumer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for consumer := range c.consumers {
		if consumer.source.Topic && consumer.source.Subscription == s.Subscription {
			open = append(open, consumer)
		}
	}
	return open
}

// Unsubscribe ends a subscription, durable or not, with its backlog and any Consumer of it. It leaves a queue alone.
func (c *Client) Unsubscribe(ctx context.Context, source *pb.Source) error {
	if !source.Topic {
		return nil
	}
	var err error
	for _, consumer := range c.subscribers(source) {
		err = errors.Join(err, consumer.Close(ctx))
	}
	if source.Durable {
		err = c.unsubscribe(ctx, source)
	}
	if err != nil {
		return fmt.Errorf("ending the subscription %q: %w", source.Subscription, worded(err))
	}
	return nil
}

func (c *Client) unsubscribe(ctx context.Context, source *pb.Source) error {
	main, err := c.connect(ctx)
	if err != nil {
		return err
	}
	p := main.profile
	switch {
	case p.listenOnly:
		return nil // It cannot have been made.
	case p.managed:
		return p.explain(c.manager.deleteQueue(ctx, c.subscriptionQueue(source)))
	case p.locks:
		return refuse("subscriptions on Service Bus cannot be deleted over AMQP; delete it in Azure")
	}
	return p.explain(c.visit(ctx, c.subscriptionPlace(main, source), p.source(source), receiverOptions(p, source), true))
}
