package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// restLimit bounds the return of an abandoned poll's messages.
const restLimit = 3 * time.Second

var errOverdue = errors.New("the poll ran out of time")

// Poll takes up to limit of the messages that are waiting now through the pipeline, and leaves no credit behind. After
// timeout, unless that is 0, what is unfinished returns to the broker.
func (s *Source) Poll(ctx context.Context, limit int, settling pb.Settling, timeout time.Duration) error {
	polling, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() {
			// Returning the same messages at every poll of a long outage would have the queue drop them.
			if !s.holdsCountedReturn() {
				abandon(errOverdue)
			}
		}).Stop()
	}
	err := s.poll(polling, limit, settling)
	if err == nil || errors.As(err, new(*Halt)) || !errors.Is(context.Cause(polling), errOverdue) {
		return err
	}
	s.pipeline.Monitor.Warn("a poll ran out of time, and its unfinished messages return to the broker", "timeout", timeout)
	ctx, cancel := context.WithTimeout(ctx, restLimit)
	defer cancel()
	return s.Rest(ctx)
}

// holdsCountedReturn tells whether an unsettled message has already been returned to a queue that counts returns.
func (s *Source) holdsCountedReturn() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for d := range s.unsettled {
		if Read(d.Raw, s.spec.Name, s.pipeline.Limits).countedAttempts() > 1 {
			return true
		}
	}
	return false
}

func (s *Source) poll(ctx context.Context, limit int, settling pb.Settling) (err error) {
	safe := &safeJobs{source: s, settling: settling}
	defer safe.flushInto(&err)
	for limit > 0 && s.pipeline.Stopping.Err() == nil {
		asked, err := s.ask(limit)
		if err != nil {
			return err
		}
		if err := s.consumer.Drain(ctx); err != nil {
			return err
		}
		got, full := s.consumer.Arrived(), s.consumer.Full()
		if err := s.convertArrived(ctx, func(jobs []*Job) error { return safe.finish(ctx, jobs) }); err != nil {
			return err
		}
		if full {
			if err := safe.flush(); err != nil {
				return err
			}
		} else if got < asked {
			break
		}
		limit -= got
	}
	return nil
}
