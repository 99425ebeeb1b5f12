package pipeline

import (
	"context"
	"slices"
	"time"
)

// Fetch gives up to limit jobs for a service plugin to steer. It waits up to wait for the first, and without end if
// that is negative. Unless keepCredit is set, the broker has no credit afterwards.
func (s *Source) Fetch(ctx context.Context, limit int, wait time.Duration, keepCredit bool) ([]*Job, error) {
	waiting, cancel := s.untilStopping(ctx)
	defer cancel()
	if wait >= 0 {
		waiting, cancel = context.WithTimeout(waiting, wait)
		defer cancel()
	}
	for s.pipeline.Stopping.Err() == nil {
		jobs, err := s.fetch(ctx, waiting, limit, keepCredit && wait != 0)
		if err != nil || len(jobs) == 0 {
			return nil, err
		}
		filtered := slices.DeleteFunc(slices.Clone(jobs), func(j *Job) bool { return !j.filtered })
		if err := s.Settle(ctx, filtered); err != nil {
			return nil, err
		}
		if len(filtered) < len(jobs) {
			return slices.DeleteFunc(jobs, func(j *Job) bool { return j.filtered }), nil
		}
	}
	return nil, nil
}

func (s *Source) fetch(ctx, waiting context.Context, limit int, keepCredit bool) (jobs []*Job, err error) {
	// The window does not apply: the plugin starts on every message that it asks for, so none waits behind a bad one.
	if err := s.consumer.Want(limit); err != nil {
		return nil, err
	}
	if waiting.Err() == nil {
		if jobs, err = s.receive(waiting, limit); err != nil && waiting.Err() == nil {
			return nil, err
		}
	}
	if keepCredit {
		return jobs, nil
	}
	if err := s.consumer.Drain(ctx); err != nil {
		return nil, err
	}
	for len(jobs) < limit && s.consumer.Arrived() > 0 {
		more, err := s.receive(ctx, limit-len(jobs))
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, more...)
	}
	return jobs, nil
}

// Full tells whether the consumer's share of memory is used up.
func (s *Source) Full() bool { return s.consumer.Full() }
