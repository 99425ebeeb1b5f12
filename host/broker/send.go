package broker

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// outgoing is a message whose outcome is open.
type outgoing struct {
	raw []byte
	err *error
}

// Send sends encoded messages as they are, in order and without waiting in between. It gives an error for each, which
// is nil only if the broker accepted that message. [failure.KindOf] says whose fault it is.
func (c *Client) Send(ctx context.Context, target *pb.Target, raws [][]byte) []error {
	errs := make([]error, len(raws))
	batch := make([]outgoing, 0, len(raws))
	for i, raw := range raws {
		if target.Topic && c.marking.Load() {
			var err error
			if raw, err = codec.Annotate(raw, map[string]*pb.Value{markAnnotation: pb.Text(c.mark)}); err != nil {
				errs[i] = failure.BadMessage.Mark(err)
				continue
			}
		}
		batch = append(batch, outgoing{raw, &errs[i]})
	}
	unsent, err := c.send(ctx, target, batch)
	for _, m := range unsent {
		*m.err = err
	}
	for i, err := range errs {
		if err != nil {
			errs[i] = fmt.Errorf("sending to %s: %w", describe(target.Name, target.Topic), err)
		}
	}
	return errs
}

// send notes the outcome of each message that the broker accepted or found fault with. It gives the others, and why.
func (c *Client) send(ctx context.Context, target *pb.Target, batch []outgoing) ([]outgoing, error) {
	main, err := c.connect(ctx)
	if err != nil || len(batch) == 0 {
		return batch, err
	}
	p := main.profile
	if p.listenOnly {
		return batch, main.unsupported("sending")
	}
	to := destination{p.target(target), target.Topic, target.Create}
	batch, err = c.sendCached(ctx, p, to, batch)
	// A new link may work where an old one has ended. RabbitMQ releases what is sent to a queue that has gone: attaching
	// again says so, or creates it.
	if errors.Is(err, errStale) || linkEnded(err) && !p.blamesMessage(err) || p.managed && !to.topic && errors.Is(err, errReleased) {
		batch, err = c.sendCached(ctx, p, to, batch)
	}
	if linkEnded(err) && p.blamesMessage(err) {
		batch, err = c.sendSingly(ctx, p, to, batch)
	}
	if err = p.explain(err); err != nil && !target.Fixed && !target.Create {
		err = c.blameName(ctx, p, target, err)
	}
	return batch, err
}

func (c *Client) sendCached(ctx context.Context, p *profile, to destination, batch []outgoing) ([]outgoing, error) {
	s := c.senders.acquire(to, nil)
	if s == nil {
		fresh, err := c.openSender(ctx, p, to)
		if err != nil {
			return batch, err
		}
		s = c.senders.acquire(to, fresh)
	}
	defer c.senders.release(to, s)
	return s.send(ctx, batch)
}

// sendSingly finds the messages that make the broker end a link. It uses links of its own, so that nobody else's
// message can be the cause.
func (c *Client) sendSingly(ctx context.Context, p *profile, to destination, batch []outgoing) ([]outgoing, error) {
	for len(batch) > 0 {
		s, err := c.openSender(ctx, p, to)
		if err != nil {
			return batch, err
		}
		for err == nil && len(batch) > 0 && !s.broken.Load() {
			if _, err = s.send(ctx, batch[:1]); err == nil {
				batch = batch[1:]
			}
		}
		s.session.end()
		if linkEnded(err) && p.blamesMessage(err) {
			*batch[0].err = failure.BadMessage.Errorf("the broker ends the link when it gets this message: %w", worded(err))
			batch = batch[1:]
		} else if err != nil {
			return batch, err
		}
	}
	return nil, nil
}

// blameName takes the failure to reach a target that a message has named, and marks it if the name is at fault.
func (c *Client) blameName(ctx context.Context, p *profile, target *pb.Target, err error) error {
	answer, released := remote(err), errors.Is(err, errReleased)
	queue, rabbitQueue := strings.CutPrefix(p.target(target), rabbitQueues)
	switch {
	case connectionLost(err), p.managed && aboutConfiguredExchange(target, answer):
		return err
	case p.managed && rabbitQueue && (released || answer.Condition == amqp.ErrCondNotFound):
		// Only management tells a queue that is missing from one that is down.
		if q, askErr := c.manager.queue(ctx, unescape(queue)); askErr != nil || q.Exists {
			return err
		}
		return failure.BadMessage.Mark(err)
	case p.managed && released:
		return failure.Uncertain.Mark(err) // The subscriber may be about to bind again.
	case answer.Condition == amqp.ErrCondNotFound, answer.Condition == amqp.ErrCondInvalidField:
		return failure.BadMessage.Mark(err)
	case answer.Condition == amqp.ErrCondUnauthorizedAccess:
		return failure.Uncertain.Mark(err) // The name may be wrong, or the account's permissions.
	}
	return err
}
