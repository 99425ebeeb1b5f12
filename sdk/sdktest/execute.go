package sdktest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
	"github.com/sluice-gateway/sluice/sdk"
)

// resendDelay is the wait before a reply that has met an outage is sent again.
const resendDelay = time.Millisecond

// Execute sends the replies and processes the messages one at a time. Those that were waiting together come in one response.
func (h *host) Execute(ctx context.Context, request *pb.ExecuteRequest) (*pb.FetchResponse, error) {
	for _, reply := range request.Replies {
		if err := h.reply(reply); err != nil {
			return nil, err
		}
	}
	response := &pb.FetchResponse{}
	for len(response.Deliveries) == 0 {
		taken := h.take(ctx, math.MaxInt, cmp.Or(int(max(request.Executions, 0)), math.MaxInt))
		if len(taken) == 0 {
			break
		}
		for _, d := range taken {
			given := &pb.Delivery{Id: d.id, Message: d.message.wire()}
			if !d.is(request.OwnMediaType) {
				outcome := h.process(d, d.message, request.Process)
				given = &pb.Delivery{Id: d.id, Failure: outcome.Failure, Results: outcome.Messages, Fields: values(d.message.Fields)}
			}
			if given.Message != nil || given.Failure != nil || !request.Process.Settle {
				response.Deliveries = append(response.Deliveries, given)
			} else if err := h.settle(d.id, func(*Fate) {}); err != nil {
				return nil, err
			}
		}
	}
	return response, nil
}

// reply sends a reply's messages, and settles its request.
func (h *host) reply(r *pb.Reply) error {
	var unsent error
	for _, w := range r.Messages {
		unsent = cmp.Or(unsent, h.sendReply(Sent{Target: r.Target, Message: fromWire(w)}))
	}
	return h.settle(r.Request.GetId(), func(f *Fate) {
		switch failure := fromFailure(r.Request.GetFailure()); {
		case sdk.IsPassing(unsent):
			f.Released = true
		case unsent != nil:
			f.Err = errors.Join(failure, fmt.Errorf("the reply cannot be delivered: %w", unsent))
		default:
			f.Err, f.Answered = failure, failure != nil && len(r.Messages) > 0
		}
	})
}

// sendReply gives the error of an outage only once the run is stopping.
func (h *host) sendReply(sent Sent) error {
	if sent.Target.GetName() == "" {
		return errors.New("the target has no name")
	}
	for {
		err := h.send(sent)
		h.mu.Lock()
		stopping := h.stopping
		h.mu.Unlock()
		if !sdk.IsPassing(err) || stopping {
			return err
		}
		time.Sleep(resendDelay)
	}
}
