package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// DeadLetterSource gives the queue for a source's dead letters, and creates it where that takes a declaration.
// builtIn means that messages get there through [Consumer.Reject].
func (c *Client) DeadLetterSource(ctx context.Context, source *pb.Source, override string) (queue *pb.Source, builtIn bool, err error) {
	main, err := c.connect(ctx)
	if err != nil {
		return nil, false, err
	}
	p := main.profile
	queue = &pb.Source{Name: cmp.Or(override, c.queueOf(p, source)+".dlq")}
	switch {
	case p.listenOnly:
		return nil, false, main.unsupported("moving a message to a dead letter queue")
	case p.locks && override == "":
		return &pb.Source{Name: p.source(source) + "/$deadletterqueue"}, true, nil
	case p.managed:
		// In an alarm the queue can still be consumed. Sending to it or inspecting it says that the broker is blocked.
		if _, err := c.manager.ensureQueue(ctx, p.plain(queue.Name), forGood); err != nil && !errors.Is(err, ErrBlocked) {
			return nil, false, fmt.Errorf("%s: %w", describe(queue.Name, false), p.explain(err))
		}
	}
	return queue, false, nil
}

// ResendTarget gives where to send a message for a source to get it again. Only RabbitMQ lets a sender reach one
// subscription, through its queue; elsewhere the whole topic gets it.
func (c *Client) ResendTarget(ctx context.Context, source *pb.Source) (*pb.Target, error) {
	main, err := c.connect(ctx)
	switch {
	case err != nil:
		return nil, err
	case source.Topic && !main.profile.managed && strings.ContainsAny(source.Name, "*>#"):
		return nil, refuse("this broker can resend only to a whole topic, and %s has wildcards; "+
			"read the dead letter queue with a service of its own", source.Name)
	case !source.Topic || !main.profile.managed:
		return &pb.Target{Name: source.Name, Topic: source.Topic}, nil
	case source.Durable:
		return &pb.Target{Name: c.subscriptionQueue(source)}, nil
	}
	if open := c.subscribers(source); len(open) > 0 {
		return &pb.Target{Name: open[0].queue}, nil
	}
	return nil, refuse("the subscription %q is not durable, and is not open on this host; resend through the host that runs it", source.Subscription)
}
