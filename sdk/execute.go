package sdk

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// ExecuteOptions steer Execute and Answer.
type ExecuteOptions struct {
	// Executions is the most messages that are unsettled at a time. The host takes 4,096 for more, and for 0 or less.
	Executions int
	// Process says how the host processes each message. One that succeeds under Settle never enters this process.
	Process ProcessOptions
	// OwnMediaType names messages that the host leaves unprocessed. They come with their Delivery.Message.
	OwnMediaType string
}

func (c *Consumer) executeRequest(o ExecuteOptions) *pb.ExecuteRequest {
	return &pb.ExecuteRequest{
		Run: c.host.run, Consumer: c.id, Executions: int64(o.Executions), Process: o.Process.wire(), OwnMediaType: o.OwnMediaType,
	}
}

// Execute has the host process each message on its own, several at a time, until the run stops. Every delivery that
// this leaves unsettled goes to handle, which has to settle or release it, on a goroutine of its own. The first
// error ends Execute, and Run should then return it.
func (c *Consumer) Execute(options ExecuteOptions, handle func(*Delivery) error) error {
	request := c.executeRequest(options)
	handlers, ctx := errgroup.WithContext(context.Background())
	handlers.Go(func() error {
		for {
			response, err := c.host.client.Execute(ctx, request)
			if len(response.GetDeliveries()) == 0 {
				return fromStatus(err)
			}
			for _, d := range response.Deliveries {
				handlers.Go(func() (err error) {
					defer recovered(&err)
					return handle(fetched(d))
				})
			}
		}
	})
	return handlers.Wait()
}

// Reply is what [Consumer.Answer] sends for one delivery. The zero Reply sends nothing.
type Reply struct {
	Target   *Target
	Messages []*Message
}

// Answer is Execute for a service that only replies. The host sends each Reply, waits out outages, and then settles the
// delivery. One with an Err counts as answered if its Reply has messages, and goes to the error policy if it has none.
// So does one whose reply the broker refuses, or for which reply panics.
//
// The deliveries that are ready together share one call to the host. So reply gets them in turn, and must not wait for
// anything. It may set Err.
func (c *Consumer) Answer(options ExecuteOptions, reply func(*Delivery) Reply) error {
	request := c.executeRequest(options)
	for {
		response, err := c.host.client.Execute(context.Background(), request)
		if len(response.GetDeliveries()) == 0 {
			return fromStatus(err)
		}
		request.Replies = make([]*pb.Reply, len(response.Deliveries))
		for i, w := range response.Deliveries {
			d := fetched(w)
			if request.Replies[i], err = replyTo(d, reply); err != nil {
				d.Err = errors.Join(d.Err, err)
				request.Replies[i] = &pb.Reply{Request: d.wire()}
			}
		}
	}
}

// replyTo fails only by a panic.
func replyTo(d *Delivery, reply func(*Delivery) Reply) (_ *pb.Reply, err error) {
	defer recovered(&err)
	r := reply(d)
	return &pb.Reply{Request: d.wire(), Target: r.Target, Messages: outgoing(r.Messages)}, nil
}
