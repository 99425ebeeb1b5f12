package broker

import (
	"context"
	"crypto/rand"

	"github.com/Azure/go-amqp"
)

// rpc is a pair of links to a management node, in a session of their own: RabbitMQ ends it to refuse a request. It
// serves one call at a time, and opens again after a failure.
type rpc struct {
	address  string
	paired   bool // RabbitMQ's form
	session  *session
	requests *amqp.Sender
	replies  *amqp.Receiver
}

func (r *rpc) call(ctx context.Context, c *Client, request *amqp.Message) (reply *amqp.Message, err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	defer func() {
		if err != nil {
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
	if err := r.requests.Send(ctx, request, nil); err != nil {
		return nil, err
	}
	if reply, err = r.replies.Receive(ctx, nil); err != nil {
		return nil, err
	}
	return reply, r.replies.AcceptMessage(ctx, reply)
}

func (r *rpc) open(ctx context.Context, c *Client) (err error) {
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
	r.requests, err = r.session.NewSender(ctx, r.address, out)
	return err
}

func (r *rpc) close() {
	if r.session != nil {
		r.session.end()
		r.session = nil
	}
}
