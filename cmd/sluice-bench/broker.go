package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/Azure/go-amqp"
)

// A broker declares, counts and deletes queues through RabbitMQ 4's management address.
type broker struct {
	url      string
	pid      int // 0 if it is not ours to measure
	conn     *amqp.Conn
	requests *amqp.Sender
	replies  *amqp.Receiver
}

func dial(ctx context.Context) (*amqp.Conn, *amqp.Session, error) {
	conn, err := amqp.Dial(ctx, os.Getenv("SLUICE_AMQP_URL"), &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
	if err != nil {
		return nil, nil, fmt.Errorf("connecting to SLUICE_AMQP_URL (make bench provides a broker): %w", err)
	}
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	return conn, session, nil
}

func dialBroker(ctx context.Context) (*broker, error) {
	conn, session, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	b := &broker{url: os.Getenv("SLUICE_AMQP_URL"), conn: conn}
	b.pid, _ = strconv.Atoi(os.Getenv("SLUICE_AMQP_PID"))

	const node = "/management"
	paired := map[string]any{"paired": true}
	settled, first := amqp.SenderSettleModeSettled.Ptr(), amqp.ReceiverSettleModeFirst.Ptr()
	b.replies, err = session.NewReceiver(ctx, node, &amqp.ReceiverOptions{
		Name: node, TargetAddress: node, Properties: paired, RequestedSenderSettleMode: settled, SettlementMode: first, Credit: 100,
	})
	if err == nil {
		b.requests, err = session.NewSender(ctx, node, &amqp.SenderOptions{
			Name: node, SourceAddress: node, Properties: paired, SettlementMode: settled, RequestedReceiverSettleMode: first,
		})
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("the benchmark needs RabbitMQ 4: %w", err)
	}
	time.Sleep(100 * time.Millisecond) // A request that overtakes the credit for its reply ends the session.
	return b, nil
}

func (b *broker) close() { b.conn.Close() }

// call has a context of its own, as queues must be deleted after an interruption too.
func (b *broker) call(verb, queue string, body any) (map[string]any, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := b.requests.Send(ctx, &amqp.Message{
		Properties: &amqp.MessageProperties{MessageID: rand.Text(), To: new(address(queue)), Subject: &verb, ReplyTo: new("$me")},
		Value:      body,
	}, nil)
	if err != nil {
		return nil, err
	}
	reply, err := b.replies.Receive(ctx, nil)
	if err != nil {
		return nil, err
	}
	fields, ok := reply.Value.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("%s %s: %v", verb, queue, reply.Value)
	}
	return fields, nil
}

// depth counts the messages that wait for a consumer.
func (b *broker) depth(queue string) (int, error) {
	fields, err := b.call("GET", queue, amqp.Null{})
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(fmt.Sprint(fields["message_count"]))
}

func address(queue string) string { return "/queues/" + queue }

func (t *trial) newQueue() (string, error) {
	name := "bench-" + rand.Text()
	arguments := map[string]any{"x-queue-type": cmp.Or(t.load.queueType, "classic")}
	if _, err := t.broker.call("PUT", name, map[string]any{"durable": true, "arguments": arguments}); err != nil {
		return "", err
	}
	t.cleanup(func() error {
		_, err := t.broker.call("DELETE", name, amqp.Null{})
		return err
	})
	return name, nil
}

// session opens a connection that lasts as long as the trial.
func (t *trial) session() (*amqp.Session, error) {
	conn, session, err := dial(t.ctx)
	if err == nil {
		t.cleanup(func() error { conn.Close(); return nil })
	}
	return session, err
}

func (t *trial) sender(mode amqp.SenderSettleMode) (*amqp.Sender, error) {
	session, err := t.session()
	if err != nil {
		return nil, err
	}
	return session.NewSender(t.ctx, address(t.queue), &amqp.SenderOptions{SettlementMode: &mode})
}

func (t *trial) receiver(queue string, options amqp.ReceiverOptions) (*amqp.Receiver, error) {
	session, err := t.session()
	if err != nil {
		return nil, err
	}
	return session.NewReceiver(t.ctx, address(queue), &options)
}

// receive passes n messages to each. A deadline for every one would slow the bare programs, hence the watchdog.
func (t *trial) receive(r *amqp.Receiver, n int, each func(*amqp.Message) error) error {
	dog := time.AfterFunc(patience, func() { t.fail(errors.New("the broker stopped delivering")) })
	defer dog.Stop()
	for i := range n {
		if i%64 == 0 {
			dog.Reset(patience)
		}
		m, err := r.Receive(t.ctx, nil)
		if err != nil {
			return err
		}
		if err := each(m); err != nil {
			return err
		}
	}
	return nil
}

// fill puts the load on the queue. Where it can, it waits only for the count to be right in the end.
func (t *trial) fill() error {
	mode := amqp.SenderSettleModeSettled
	if t.load.size > large {
		mode = amqp.SenderSettleModeUnsettled // RabbitMQ refuses go-amqp's settled messages of several frames.
	}
	sender, err := t.sender(mode)
	for i := 0; i < t.load.count && err == nil; i++ {
		err = sender.Send(t.ctx, t.load.message(i), nil)
	}
	if err != nil {
		return fmt.Errorf("filling the queue: %w", err)
	}
	return t.await(t.load.count, func() (int, error) { return t.broker.depth(t.queue) })
}

// checkSettled stops the contender, which returns to the queue whatever it has not settled.
func (t *trial) checkSettled(gateway *process) error {
	gateway.stop()
	left, err := t.broker.depth(t.queue)
	if err == nil && left > 0 {
		err = fmt.Errorf("%d messages were left on the queue", left)
	}
	return err
}
