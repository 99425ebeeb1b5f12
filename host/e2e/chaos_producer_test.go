package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// produce sends the lane's share of rate messages a second until ctx ends, straight to the broker. It ends with
// everything confirmed, or with the reason why that could not be done.
func (l *lane) produce(ctx context.Context, urls []string, rate int) error {
	p := &producer{client: client{urls: urls}, key: l.queue}
	defer p.hangUp()
	if l.queueType == "" {
		p.exchange = "amq.topic"
	}
	perSecond := float64(rate*l.percent) / 100
	for last, owed := time.Now(), 0.0; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		// What could not be sent in time is not made up for.
		owed, last = owed+perSecond*min(time.Since(last).Seconds(), 1), time.Now()
		from, count := int(l.sent.Load()), int(owed)/documentsPerEnvelope*documentsPerEnvelope
		messages := l.messages(from, from+count)
		for deadline := time.Now().Add(chaosPatience); len(messages) > 0; time.Sleep(100 * time.Millisecond) {
			confirmed, err := p.publish(messages)
			if messages = messages[confirmed:]; err == nil {
				break
			}
			if p.channel != nil {
				l.resent += len(messages)
				// The broker may have refused one and taken the next, so these have no order in the queue.
				if unconfirmed := (span{from, from + count - 1}); !slices.Contains(l.unconfirmed, unconfirmed) {
					l.unconfirmed = append(l.unconfirmed, unconfirmed)
				}
			}
			// While faults go on, a node may take any time to come back.
			if p.hangUp(); ctx.Err() == nil {
				deadline = time.Now().Add(chaosPatience)
			} else if time.Now().After(deadline) {
				return fmt.Errorf("producing for %s: %w", l.name, err)
			}
		}
		l.sent.Add(int64(count))
		owed -= float64(count)
	}
	return nil
}

// client is a channel to the broker that outlasts its restarts.
type client struct {
	urls []string

	connection *amqp091.Connection
	channel    *amqp091.Channel
}

// connect uses the first node that answers, unless it is connected.
func (c *client) connect() (err error) {
	if c.channel != nil {
		return nil
	}
	for _, url := range c.urls {
		if c.connection, err = amqp091.Dial(url); err == nil {
			break
		}
	}
	if err != nil {
		return err
	}
	if c.channel, err = c.connection.Channel(); err != nil {
		return err
	}
	return c.channel.Confirm(false)
}

func (c *client) hangUp() {
	if c.connection != nil {
		_ = c.connection.CloseDeadline(time.Now().Add(time.Second)) // in an alarm it may get no answer
	}
	c.connection, c.channel = nil, nil
}

type producer struct {
	client
	exchange, key string
}

// publish says how many messages at the front the broker has confirmed.
func (p *producer) publish(messages []amqp091.Publishing) (int, error) {
	if err := p.connect(); err != nil {
		return 0, err
	}
	confirmations := make([]*amqp091.DeferredConfirmation, len(messages))
	for i, m := range messages {
		var err error
		if confirmations[i], err = p.channel.PublishWithDeferredConfirm(p.exchange, p.key, false, false, m); err != nil {
			return 0, err
		}
	}
	// A quorum queue that changes its leader may never answer.
	ctx, cancel := context.WithTimeout(context.Background(), chaosPatience/2)
	defer cancel()
	for i, confirmation := range confirmations {
		if taken, _ := confirmation.WaitContext(ctx); !taken {
			return i, errors.New("the broker did not confirm a message")
		}
	}
	return len(messages), nil
}
