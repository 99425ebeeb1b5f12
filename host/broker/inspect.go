package broker

import (
	"context"
	"fmt"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// QueueInfo is what a broker tells about a queue, or about the queue behind a subscription.
type QueueInfo struct {
	// Exists means something only if Known: some brokers cannot be asked without creating the queue.
	Exists, Known bool
	// Creatable is set for a missing queue that Sluice would declare.
	Creatable bool
	// Type is RabbitMQ's: classic, quorum or stream.
	Type string
	// Messages counts those that no consumer holds; -1 is unknown.
	Messages int64
	// DeliveryLimit is 0 for none. One that a RabbitMQ policy sets cannot be seen.
	DeliveryLimit int
}

// Inspect consumes and creates nothing. It fails as Consume would for a missing permission or exchange, an
// unsuitable source or a queue that is down, and with [ErrBlocked] in an alarm.
func (c *Client) Inspect(ctx context.Context, source *pb.Source) (QueueInfo, error) {
	main, err := c.connect(ctx)
	if err != nil {
		return QueueInfo{Messages: -1}, err
	}
	info, err := c.inspect(ctx, main, source)
	if err != nil {
		err = fmt.Errorf("%s: %w", describe(source.Name, source.Topic), main.profile.explain(err))
	}
	return info, err
}

func (c *Client) inspect(ctx context.Context, main *socket, source *pb.Source) (QueueInfo, error) {
	p, info := main.profile, QueueInfo{Messages: -1}
	if err := main.supports(source); err != nil || p.jms {
		return info, err
	}
	address := p.source(source)
	if p.managed {
		name := c.queueOf(p, source)
		q, err := c.manager.queue(ctx, name)
		if err == nil {
			err = q.suits(source)
		}
		if err == nil && source.Topic {
			r, _ := rabbitRoute(source.Name, source.Exchange)
			err = c.manager.checkExchange(ctx, name, r)
		}
		// RabbitMQ deletes an auto-delete queue when its last consumer leaves, even one that only looked.
		if err != nil || !q.Exists || q.autoDelete {
			return q.QueueInfo, err
		}
		info, address = q.QueueInfo, rabbitQueueAddress(name)
	}
	err := c.visit(ctx, place{}, address, receiverOptions(p, source), false)
	if remote(err).Condition == amqp.ErrCondNotFound {
		return QueueInfo{Known: true, Messages: -1}, nil
	}
	if err == nil {
		info.Exists, info.Known = true, true
	}
	return info, err
}
