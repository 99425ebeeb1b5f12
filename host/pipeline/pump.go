package pipeline

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// lazyDelay is how long lazy settling may keep a safe message from the broker.
const lazyDelay = 100 * time.Millisecond

// Pump takes messages through the pipeline and settles them, until the run is stopping and what has arrived is done.
// The intake converts while the outlet delivers.
func (s *Source) Pump(ctx context.Context, settling pb.Settling) error {
	if err := s.flow(true); err != nil {
		return err
	}
	converted := newHandover()
	group, groupCtx := errgroup.WithContext(ctx)
	var intakeErr error
	group.Go(func() error {
		defer close(converted.filled)
		// What was converted before an error is still delivered.
		intakeErr = s.intake(groupCtx, func(jobs []*Job) error { return converted.put(groupCtx, jobs) })
		return nil
	})
	group.Go(func() error { return s.outlet(ctx, converted, settling) })
	if err := group.Wait(); err != nil {
		return err
	}
	return intakeErr
}

func (s *Source) intake(ctx context.Context, next func([]*Job) error) error {
	waiting, cancel := s.untilStopping(ctx)
	defer cancel()
	for waiting.Err() == nil {
		jobs, err := s.receive(waiting, batchCount)
		if err == nil {
			err = s.convertAll(ctx, jobs, next)
		} else if waiting.Err() != nil {
			break
		}
		if err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := s.flow(false); err != nil {
		return err
	}
	if err := s.consumer.Stop(ctx); err != nil {
		return err
	}
	return s.convertArrived(ctx, next)
}

func (s *Source) untilStopping(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.pipeline.Stopping, cancel)
	return ctx, func() { stop(); cancel() }
}

// convertArrived converts what is already here.
func (s *Source) convertArrived(ctx context.Context, next func([]*Job) error) error {
	for s.consumer.Arrived() > 0 {
		jobs, err := s.receive(ctx, batchCount)
		if err != nil {
			return err
		}
		if err := s.convertAll(ctx, jobs, next); err != nil {
			return err
		}
	}
	return nil
}

// convertAll hands each front of jobs to next as soon as it has passed the chain.
func (s *Source) convertAll(ctx context.Context, jobs []*Job, next func([]*Job) error) error {
	for len(jobs) > 0 {
		n, err := s.pipeline.convert(ctx, jobs)
		if err != nil {
			return err
		}
		if err := next(jobs[:n]); err != nil {
			return err
		}
		jobs = jobs[n:]
	}
	return nil
}

func (s *Source) outlet(ctx context.Context, converted *handover, settling pb.Settling) (err error) {
	safe := &safeJobs{source: s, settling: settling}
	defer safe.flushInto(&err)
	enough := func(n int) bool { return !s.pipeline.Topics.PaysPerCommit() || s.starved(n) }
	var lazy <-chan time.Time
	for {
		select {
		case <-lazy:
			lazy, err = nil, safe.flush()
		case _, open := <-converted.filled:
			if !open {
				return nil
			}
			if err = safe.finish(ctx, converted.take(enough)); err != nil {
				return err
			}
			signal(converted.hungry)
			if settling != pb.Settling_SETTLING_LAZY || s.starved(len(safe.jobs)) {
				err = safe.flush()
			} else if lazy == nil {
				lazy = time.After(lazyDelay)
			}
		}
		if err != nil {
			return err
		}
	}
}
