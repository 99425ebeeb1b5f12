package pipeline

import (
	"context"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// safeJobs are jobs that the broker has still to be told about.
type safeJobs struct {
	source   *Source
	settling pb.Settling
	jobs     []*Job
}

// finish delivers converted jobs and decides the fate of each.
func (safe *safeJobs) finish(ctx context.Context, jobs []*Job) error {
	s := safe.source
	for len(jobs) > 0 {
		n, err := s.pipeline.deliver(ctx, jobs, s.pipeline.Policy == pb.ErrorPolicy_ERROR_POLICY_PAUSE)
		if err != nil {
			return err
		}
		concluded, err := s.conclude(ctx, jobs[:n])
		safe.jobs = append(safe.jobs, concluded...)
		if err == nil && safe.settling == pb.Settling_SETTLING_EACH {
			err = safe.flush()
		}
		if err != nil {
			return err
		}
		jobs = jobs[n:]
	}
	return nil
}

func (safe *safeJobs) flush() error {
	jobs := safe.jobs
	safe.jobs = nil
	return safe.source.accept(jobs)
}

// flushInto settles what is safe however the work ended, so that it is not delivered again.
func (safe *safeJobs) flushInto(err *error) {
	if *err != nil {
		_ = safe.source.flow(false) // switching it off cannot fail
	}
	if flushErr := safe.flush(); *err == nil {
		*err = flushErr
	}
}
