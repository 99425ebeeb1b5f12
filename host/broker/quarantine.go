package broker

import (
	"fmt"
	"strings"

	"github.com/Azure/go-amqp"
)

// suspicion is how likely a queue is to hold a message that makes RabbitMQ close the connection it is sent on. The
// broker does not say which queue it was, so every consumer of that socket comes back on a socket of its own.
type suspicion int

const (
	notSuspected suspicion = iota
	suspected              // until a consumer of it closes in good order
	confirmed              // it has brought down a socket of its own
)

// crashed tells a failure inside RabbitMQ from a shutdown or an operator's closing, which have the same condition.
func crashed(err error) bool {
	r := remote(err)
	return connectionLost(err) && r.Condition == amqp.ErrCondInternalError &&
		!strings.Contains(r.Description, "forced") && !strings.Contains(r.Description, "shutdown")
}

// noteEnd notes how a consumer ended, and words the error.
func (c *Client) noteEnd(consumer *Consumer, err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	key, sock := consumer.suspectKey(), consumer.session.socket
	switch {
	case !sock.profile.managed:
	case crashed(err) && sock.place.quarantine != "":
		c.suspects[key] = confirmed
		return fmt.Errorf("the broker closes the connection when it delivers from queue %q, as it does for an AMQP 0-9-1 message "+
			"with a decimal header; remove that message with a 0-9-1 client: %w", consumer.queue, worded(err))
	case crashed(err):
		c.suspects[key] = max(c.suspects[key], suspected)
	case consumer.closed.Load() && c.suspects[key] == suspected:
		delete(c.suspects, key)
	}
	return sock.profile.explain(err)
}
