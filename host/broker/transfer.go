package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/wire"
	"github.com/sluice-gateway/sluice/host/failure"
)

// writerGrace is how long an interrupted write has to hand in the receipt of a message that was just going out.
const writerGrace = 250 * time.Millisecond

var (
	errStalled  = fmt.Errorf("the broker took no message for %v; the queue may have lost most of its replicas", answerTimeout)
	errStale    = errors.New("the link had ended")
	errReleased = errors.New("the broker released the message: no queue is there to take it")
	errRejected = errors.New("the broker rejected the message: the queue is full, or its node is down")
)

// send writes a batch, then collects the outcomes. It gives the messages that the broker neither accepted nor found
// fault with, and why.
func (s *sender) send(ctx context.Context, batch []outgoing) (open []outgoing, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(answerTimeout, func() { cancel(errStalled) })
	defer watchdog.Stop()

	var notTaken error
	receipts, err := s.writeUnlessBlocked(ctx, batch, watchdog)
	for i, receipt := range receipts {
		m := batch[i]
		if receipt == nil {
			*m.err = failure.BadMessage.Errorf("the message has %d bytes, and the broker's limit is %d", len(m.raw), s.link.MaxMessageSize())
			continue
		}
		state, waitErr := await(ctx, receipt)
		if waitErr != nil {
			open, err = append(open, m), waitErr
			continue
		}
		watchdog.Reset(answerTimeout)
		if answer := outcome(state); answer == nil || s.session.socket.profile.blamesMessage(answer) {
			*m.err = failure.BadMessage.Mark(answer)
		} else if open = append(open, m); notTaken == nil || errors.Is(notTaken, errReleased) {
			notTaken = answer // A release may be blamed on the messages, so it stands only if all were released.
		}
	}
	if ctx.Err() != nil && err != nil {
		err = context.Cause(ctx)
	}
	if err != nil && !errors.Is(err, context.Canceled) || errors.Is(notTaken, errReleased) && !s.topic {
		s.broken.Store(true)
	}
	if err == nil {
		err = notTaken
	}
	return append(open, batch[len(receipts):]...), err
}

// writeUnlessBlocked gives a receipt for each of the first messages; it is nil for one that is too large. The rest have
// not reached the broker. The writing has a goroutine of its own, because go-amqp cannot be interrupted while it waits
// for the session's window. If so, that goroutine ends with the session.
func (s *sender) writeUnlessBlocked(ctx context.Context, batch []outgoing, watchdog *time.Timer) (receipts []*amqp.SendReceipt, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	written, done := make(chan *amqp.SendReceipt, len(batch)), make(chan error, 1)
	s.session.client.spawn(func() { done <- s.write(ctx, batch, written, watchdog) })
	select {
	case err = <-done:
	case <-s.window.Blocked():
		cancel(ErrBlocked)
		err = s.awaitInterrupted(ctx, done)
	case <-ctx.Done():
		err = s.awaitInterrupted(ctx, done)
	}
	receipts = make([]*amqp.SendReceipt, len(written))
	for i := range receipts {
		receipts[i] = <-written
	}
	return receipts, err
}

func (s *sender) awaitInterrupted(ctx context.Context, done <-chan error) error {
	select {
	case err := <-done:
		if err == nil {
			return nil
		}
	case <-time.After(writerGrace):
		s.broken.Store(true)
	}
	return context.Cause(ctx)
}

func (s *sender) write(ctx context.Context, batch []outgoing, written chan<- *amqp.SendReceipt, watchdog *time.Timer) error {
	if err := s.turn.take(ctx); err != nil {
		return err
	}
	defer s.turn.give()
	defer s.session.socket.wire.Flush()
	if s.broken.Load() {
		return errStale
	}
	for _, m := range batch {
		if err := s.window.Wait(ctx); err != nil {
			return err
		}
		switch receipt, err := s.link.SendWithReceipt(ctx, wire.Exact(m.raw), nil); {
		case err == nil:
			written <- &receipt
			watchdog.Reset(answerTimeout)
		case !linkEnded(err) && remote(err).Condition == amqp.ErrCondMessageSizeExceeded:
			written <- nil
		default:
			s.broken.Store(true) // Half of a message may be out, and go-amqp cannot abort it.
			return err
		}
	}
	return nil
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
		return errReleased
	case *amqp.StateRejected:
		if state.Error == nil {
			return errRejected
		}
		return fmt.Errorf("the broker rejected the message: %w", worded(state.Error))
	default:
		return errors.New("the broker settled the message without accepting it")
	}
}
