// Package deadletter moves bad messages aside on the broker, and lets an operator look at them, resend them and delete
// them. A message leaves one queue only after the broker has accepted it into the next.
package deadletter

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// largeBytes is below the size limit of any broker. A smaller copy that is refused has another fault.
const largeBytes = 32 << 10

// Queue is the dead letter queue of one source. It is safe for concurrent use.
type Queue struct {
	Client  *broker.Client
	Service string
	// Source is what the service consumes. If that is the dead letter queue itself, a failure goes to the end of it.
	Source *pb.Source
	// Name overrides the name of the dead letter queue.
	Name     string
	MaxDepth int
}

// Failure is a message to be moved aside.
type Failure struct {
	Delivery *broker.Delivery
	// Part is an encoded message that stands in for the delivery, or nil.
	Part     []byte
	Reason   string
	Attempts int
	Tracked  map[string]string
	// Turn and Progress stay on the letter when it is resent, so that it replaces no newer value and repeats no output.
	Turn     int64
	Progress string
	// Stored is set once the broker has the letter.
	Stored bool
}

func (f *Failure) raw() []byte {
	if f.Part != nil {
		return f.Part
	}
	return f.Delivery.Raw
}

// origin tells apart the sources that may share a dead letter queue.
func (q *Queue) origin() string {
	if q.Source.GetTopic() {
		return fmt.Sprintf("%s (subscription %s)", q.Source.GetName(), q.Source.GetSubscription())
	}
	return q.Source.GetName()
}

func (q *Queue) onRabbitMQ() bool { return q.Client.Status().Product == "RabbitMQ" }

// Consumable gives what to consume to read the dead letters.
func (q *Queue) Consumable(ctx context.Context) (*pb.Source, error) {
	queue, _, err := q.locate(ctx)
	return queue, err
}

func (q *Queue) locate(ctx context.Context) (queue *pb.Source, builtIn bool, err error) {
	if queue, builtIn, err = q.Client.DeadLetterSource(ctx, q.Source, q.Name); err != nil {
		return nil, false, fmt.Errorf("the dead letter queue of %s: %w", q.origin(), err)
	}
	return queue, builtIn, nil
}

// Put returns nil once the broker has every failure in the dead letter queue; the caller then accepts the deliveries.
// It notes in failures which are stored, so trying again with the same slice repeats none.
func (q *Queue) Put(ctx context.Context, from *broker.Consumer, failures []Failure) error {
	queue, builtIn, err := q.locate(ctx)
	if err != nil {
		return err
	}
	if builtIn {
		return q.reject(from, failures)
	}
	var pending []*Failure
	var copies [][]byte
	for i := range failures {
		if f := &failures[i]; !f.Stored {
			raw, err := q.copyOf(f, time.Now())
			if err != nil {
				return err
			}
			pending, copies = append(pending, f), append(copies, raw)
		}
	}
	target := &pb.Target{Name: queue.Name, Create: true}
	var first error
	for i, err := range q.Client.Send(ctx, target, copies) {
		if failure.KindOf(err) == failure.BadMessage && len(copies[i]) >= largeBytes {
			err = q.putPlain(ctx, target, pending[i])
		}
		if pending[i].Stored = err == nil; err != nil && first == nil {
			first = fmt.Errorf("the dead letter queue %s did not take the message: %w", queue.Name, err)
		}
	}
	return first
}

func (q *Queue) putPlain(ctx context.Context, target *pb.Target, f *Failure) error {
	raw, err := q.plainCopyOf(f)
	if err != nil {
		return err
	}
	if err = q.Client.Send(ctx, target, [][]byte{raw})[0]; failure.KindOf(err) == failure.BadMessage {
		return fmt.Errorf("even with nothing added to it: %w; raise the broker's limit, or set onError to DISCARD", err)
	}
	return err
}

// reject has the broker move whole deliveries, as nothing can be sent to a built-in dead letter queue. What fails
// there has nowhere further to go, and is returned.
func (q *Queue) reject(from *broker.Consumer, failures []Failure) (err error) {
	done := map[*broker.Delivery]bool{}
	for i := range failures {
		f := &failures[i]
		switch {
		case f.Stored || done[f.Delivery]:
		case q.Source.GetDeadLetters():
			err = from.Release(f.Delivery)
		default:
			err = from.Reject(f.Delivery, clean(f.Reason))
		}
		if err != nil {
			return fmt.Errorf("dead-lettering a message of %s: %w", q.origin(), err)
		}
		f.Stored, done[f.Delivery] = true, true
	}
	return nil
}
