package broker

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/wire"
)

// rpc is a pair of links to a management node, in a session of their own: RabbitMQ ends it to refuse a request. It
// serves one call at a time, and opens again after a failure.
type rpc struct {
	address  string
	paired   bool // RabbitMQ's form
	session  *session
	window   *wire.Window
	requests *amqp.Sender
	replies  *amqp.Receiver
}

func (r *rpc) call(ctx context.Context, c *Client, request *amqp.Message) (reply *amqp.Message, err error) {
	defer func() {
		// A blocked session stays open, and so tells the next call at once whether it still is.
		if err != nil && !errors.Is(err, ErrBlocked) {
			r.close()
		}
	}()
	if r.session == nil {
		if err := r.open(ctx, c); err != nil {
			return nil, err
		}
	}
	request.Properties.MessageID = rand.Text()
	request.Properties.ReplyTo = new(r.replies.LinkName())
	if r.paired {
		request.Properties.ReplyTo = new("$me")
	}
	if err := r.send(ctx, c, request); err != nil {
		return nil, err
	}
	if reply, err = r.replies.Receive(ctx, nil); err != nil {
		return nil, err
	}
	return reply, r.replies.AcceptMessage(ctx, reply)
}

func (r *rpc) send(ctx context.Context, c *Client, request *amqp.Message) error {
	if r.paired && r.window.Closed() {
		return ErrBlocked
	}
	requests, sent := r.requests, make(chan error, 1)
	c.spawn(func() { sent <- requests.Send(ctx, request, nil) })
	select {
	case err := <-sent:
		return err
	case <-r.window.Blocked():
		r.close() // Nothing else interrupts go-amqp.
		return ErrBlocked
	}
}

func (r *rpc) open(ctx context.Context, c *Client) (err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if r.session, err = c.begin(ctx, place{}); err != nil {
		return err
	}
	name := "sluice-" + rand.Text()
	in, out := &amqp.ReceiverOptions{Name: name, TargetAddress: name, Credit: 100}, &amqp.SenderOptions{}
	if r.paired {
		paired, settled, first := map[string]any{"paired": true}, amqp.SenderSettleModeSettled.Ptr(), amqp.ReceiverSettleModeFirst.Ptr()
		in.TargetAddress, in.Properties, in.RequestedSenderSettleMode, in.SettlementMode = r.address, paired, settled, first
		out = &amqp.SenderOptions{Name: name, SourceAddress: r.address, Properties: paired, SettlementMode: settled, RequestedReceiverSettleMode: first}
	}
	// The receiver comes first, so that its credit is nearly always there before a request.
	if r.replies, err = r.session.NewReceiver(ctx, r.address, in); err != nil {
		return err
	}
	if r.requests, err = r.session.NewSender(ctx, r.address, out); err != nil {
		return err
	}
	r.window = r.session.socket.wire.Window(r.requests.LinkName())
	return nil
}

func (r *rpc) close() {
	if r.session != nil {
		r.session.end()
		r.session = nil
	}
}
