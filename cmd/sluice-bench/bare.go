package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/Azure/go-amqp"
	"golang.org/x/sync/errgroup"
)

// wideCredit is enough that the broker never waits for more.
const wideCredit = 2048

var (
	bareLoop    = contender{name: "Bare loop", run: consumeBare(wideCredit, amqp.SenderSettleModeUnsettled)}
	brokerLimit = contender{name: "Broker's limit", run: consumeBare(wideCredit, amqp.SenderSettleModeSettled)}
)

// consumeBare receives and accepts, and does nothing else. Accepting a message that was sent settled costs nothing.
func consumeBare(credit int32, mode amqp.SenderSettleMode) func(*trial) error {
	return func(t *trial) error {
		if err := t.fill(); err != nil {
			return err
		}
		receiver, err := t.receiver(t.queue, amqp.ReceiverOptions{Credit: credit, RequestedSenderSettleMode: &mode})
		if err != nil {
			return err
		}
		var last []byte
		accept := func(m *amqp.Message) error {
			last = m.GetData()
			return receiver.AcceptMessage(t.ctx, m)
		}
		if err := t.receive(receiver, 1, accept); err != nil {
			return err
		}
		rest := t.load.count - 1
		if err := t.measure(rest, func() error { return t.receive(receiver, rest, accept) }); err != nil {
			return err
		}
		// Keeping every body to check would slow it down. A queue keeps its order, so the last one tells.
		if i := numberIn(last); i != rest {
			return fmt.Errorf("the last message was number %d instead of %d", i, rest)
		}
		return nil
	}
}

// sendBare sends a call's worth of messages, then waits for the broker to accept them all.
func sendBare(t *trial) error {
	sender, err := t.sender(amqp.SenderSettleModeUnsettled)
	if err != nil {
		return err
	}
	return t.sendCalls(func(from, to int) error {
		receipts := make([]amqp.SendReceipt, to-from)
		for i := range receipts {
			if receipts[i], err = sender.SendWithReceipt(t.ctx, t.load.message(from+i), nil); err != nil {
				return err
			}
		}
		for _, receipt := range receipts {
			if _, err := receipt.Wait(t.ctx); err != nil {
				return err
			}
		}
		return nil
	})
}

// getBare asks for a call's worth of messages, and accepts them once it has them all.
func getBare(t *trial) error {
	if err := t.fill(); err != nil {
		return err
	}
	receiver, err := t.receiver(t.queue, amqp.ReceiverOptions{Credit: -1})
	if err != nil {
		return err
	}
	return t.getCalls(func(n int) (bodies [][]byte, err error) {
		if err := receiver.IssueCredit(uint32(n)); err != nil {
			return nil, err
		}
		var held []*amqp.Message
		err = t.receive(receiver, n, func(m *amqp.Message) error { held = append(held, m); return nil })
		for _, m := range held {
			bodies, err = append(bodies, m.GetData()), errors.Join(err, receiver.AcceptMessage(t.ctx, m))
		}
		return bodies, err
	})
}

func triggerBare(t *trial) error {
	return t.roundTrips(func(replies string) error {
		_, err := t.startRole("responder", t.queue, replies)
		return err
	})
}

// respond echoes requests, and accepts each once the broker has accepted its reply.
func respond(ctx context.Context, queues []string) error {
	conn, session, err := dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	requests, err := session.NewReceiver(ctx, address(queues[0]), &amqp.ReceiverOptions{Credit: outstanding})
	if err != nil {
		return err
	}
	replies, err := session.NewSender(ctx, address(queues[1]), nil)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for {
		request, err := requests.Receive(ctx, nil)
		if err != nil {
			return errors.Join(err, group.Wait())
		}
		group.Go(func() error {
			reply := &amqp.Message{
				Header:     request.Header,
				Properties: &amqp.MessageProperties{CorrelationID: request.Properties.CorrelationID},
				Data:       request.Data,
			}
			if err := replies.Send(ctx, reply, nil); err != nil {
				return err
			}
			return requests.AcceptMessage(ctx, request)
		})
	}
}
