package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/broker/wire"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// maxLinkKills is how many links a message may end, on its own, before it is given up.
const maxLinkKills = 3

var (
	errStalled    = fmt.Errorf("the broker took no message for %v; it may be short of memory or disk", answerTimeout)
	errStale      = errors.New("the link had ended")
	errUnroutable = failure.BadMessage.Errorf("the broker released the message: no queue is there to take it")
)

// outgoing is a message whose fate is open.
type outgoing struct {
	raw []byte
	err *error
}

// Send sends encoded messages as they are, in order and without waiting in between. It gives an error for each, which
// is nil only if the broker accepted that message.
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
	err = blame(explain(err), target)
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

// blame marks a failure to reach a target as the message's fault if the target is missing, or if the broker refuses one
// that is not ours to create: that may be a reply address, which came with the message.
func blame(err error, target *pb.Target) error {
	condition := remote(err).Condition
	if condition == amqp.ErrCondNotFound || condition != "" && failure.KindOf(err) == failure.Refusal && !target.Create {
		return failure.BadMessage.Mark(err)
	}
	return err
}

// send gives the messages that have no outcome, and why.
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
	s := c.senders.acquire(to, nil)
	if s != nil {
		batch, err = s.send(ctx, batch, to.create && !to.topic)
		c.senders.release(to, s)
	}
	if s == nil || errors.Is(err, errStale) {
		if s, err = c.openSender(ctx, p, to); err != nil {
			return batch, err
		}
		s = c.senders.acquire(to, s)
		batch, err = s.send(ctx, batch, false)
		c.senders.release(to, s)
	}
	if linkKilled(err) {
		return c.sendSingly(ctx, p, to, batch)
	}
	return batch, err
}

// sendSingly finds the message that makes the broker end a link. It uses links of its own, so that nobody else's
// message can be the cause.
func (c *Client) sendSingly(ctx context.Context, p *profile, to destination, batch []outgoing) ([]outgoing, error) {
	for kills := 0; len(batch) > 0; {
		s, err := c.openSender(ctx, p, to)
		if err != nil {
			return batch, err
		}
		for err == nil && len(batch) > 0 && !s.broken.Load() {
			if _, err = s.send(ctx, batch[:1], false); err == nil {
				batch, kills = batch[1:], 0
			}
		}
		s.session.end()
		if err == nil {
			continue
		}
		if kills++; !linkKilled(err) || kills == maxLinkKills && !messageAtFault(err) {
			return batch, err
		}
		if kills == maxLinkKills {
			*batch[0].err = failure.BadMessage.Errorf("the broker ends the link whenever it gets this message: %w", worded(err))
			batch, kills = batch[1:], 0
		}
	}
	return nil, nil
}

func linkKilled(err error) bool {
	return errors.As(err, new(*amqp.LinkError)) || errors.As(err, new(*amqp.SessionError))
}

// messageAtFault is false where the broker blames itself, the account or a target that it had just attached to.
func messageAtFault(err error) bool {
	switch remote(err).Condition {
	case amqp.ErrCondDetachForced, amqp.ErrCondResourceLimitExceeded, amqp.ErrCondUnauthorizedAccess, amqp.ErrCondNotFound,
		amqp.ErrCondResourceDeleted, "com.microsoft:server-busy", "com.microsoft:timeout":
		return false
	default:
		return !errors.Is(err, errStale)
	}
}

// send writes a batch, then collects the outcomes. With recreate, a queue that has gone counts as a stale link.
func (s *sender) send(ctx context.Context, batch []outgoing, recreate bool) (open []outgoing, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(answerTimeout, func() { cancel(errStalled) })
	defer watchdog.Stop()

	receipts, err := s.write(ctx, batch, watchdog)
	for i := range receipts {
		m := batch[i]
		if receipts[i] == nil {
			continue
		}
		state, waitErr := await(ctx, receipts[i])
		if waitErr != nil {
			open, err = append(open, m), waitErr
			continue
		}
		watchdog.Reset(answerTimeout)
		if *m.err = outcome(state); recreate && errors.Is(*m.err, errUnroutable) {
			open, err = append(open, m), errStale
		}
	}
	if ctx.Err() != nil && err != nil {
		err = context.Cause(ctx)
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		s.broken.Store(true)
	}
	return append(open, batch[len(receipts):]...), err
}

// write gives a receipt for each of the first messages; it is nil for one that is too large.
func (s *sender) write(ctx context.Context, batch []outgoing, watchdog *time.Timer) ([]*amqp.SendReceipt, error) {
	if err := s.turn.take(ctx); err != nil {
		return nil, err
	}
	defer s.turn.give()
	defer s.session.socket.wire.Flush()
	if s.broken.Load() {
		return nil, errStale
	}
	receipts := make([]*amqp.SendReceipt, 0, len(batch))
	for i, m := range batch {
		receipt, err := s.link.SendWithReceipt(ctx, wire.Exact(m.raw), nil)
		switch {
		case err == nil:
			receipts = append(receipts, &receipt)
			watchdog.Reset(answerTimeout)
			continue
		case !linkKilled(err) && remote(err).Condition == amqp.ErrCondMessageSizeExceeded:
			*m.err = failure.BadMessage.Errorf("the message has %d bytes, and the broker's limit is %d", len(m.raw), s.link.MaxMessageSize())
			receipts = append(receipts, nil)
			continue
		case i == 0 && linkKilled(err) && len(m.raw) < wire.MaxFrameSize:
			err = fmt.Errorf("%w: %w", errStale, err)
		}
		// Half of a message may be out, and go-amqp cannot abort it.
		s.broken.Store(true)
		return receipts, err
	}
	return receipts, nil
}

// await asks more than once, because go-amqp chooses at random between an outcome that has come and a link that has
// ended since. Missing the outcome would send an accepted message twice.
func await(ctx context.Context, receipt *amqp.SendReceipt) (state amqp.DeliveryState, err error) {
	for range 40 {
		if state, err = receipt.Wait(ctx); err == nil {
			break
		}
	}
	return state, err
}

func outcome(state amqp.DeliveryState) error {
	switch state := state.(type) {
	case *amqp.StateAccepted:
		return nil
	case *amqp.StateReleased:
		return errUnroutable
	case *amqp.StateRejected:
		if state.Error == nil {
			return failure.BadMessage.Errorf("the broker rejected the message; the queue may be full")
		}
		err := fmt.Errorf("the broker rejected the message: %w", worded(state.Error))
		if messageAtFault(err) || state.Error.Condition == amqp.ErrCondNotFound {
			return failure.BadMessage.Mark(err)
		}
		return err
	default:
		return errors.New("the broker settled the message without accepting it")
	}
}
