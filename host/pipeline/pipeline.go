// Package pipeline takes messages from a consumer through the converters to their topic and sinks, and only then
// settles them.
//
//	Source.receive → convert → deliver → Source.Settle
//
// Every step works on a batch and may finish only the front of it, so one loop serves slow plugins, large messages and
// failures alike. An outage is waited out where it happens; only a fault of the message reaches the error policy.
package pipeline

import (
	"context"
	"time"

	"github.com/sluice-gateway/sluice/host/archive"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/topic"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// The caps on one batch.
const (
	batchCount = 1000
	batchBytes = 4 << 20
)

// Pipeline is the way of one service's messages, for one run of the service.
type Pipeline struct {
	Service *config.Service
	Limits  config.Limits

	Chain    []*Stage
	Template *pb.Template  // nil if the service has none
	Topics   *topic.Writer // nil if it publishes no topic
	Sinks    []*Stage

	Policy pb.ErrorPolicy
	// MoveAside tells whether the operator has asked for the culprit of a Halt to be dead-lettered.
	MoveAside func(culprit string) bool
	Archive   *Stage // nil if there is none
	Tracker   *archive.Tracker

	// Redact hides secrets in a reason before it is stored.
	Redact func(string) string

	Monitor *Monitor
	// Stopping ends when the run is to finish what it has begun and wait for nothing more.
	Stopping context.Context
}

// Retry says how often a failing message is tried.
type Retry struct {
	Delays  []time.Duration
	Forever bool // the last delay repeats
}

// after gives the wait that follows a job's failure, if it has an attempt left.
func (r Retry) after(j *Job) (time.Duration, bool) {
	if j.failure == nil || j.input == nil || len(r.Delays) == 0 || j.retries >= len(r.Delays) && !r.Forever {
		return 0, false
	}
	return r.Delays[min(j.retries, len(r.Delays)-1)], true
}

// Process takes jobs through the pipeline and settles nothing. A failing job is retried where it stands, from the step
// that failed, so order holds and no sink sees it twice.
func (p *Pipeline) Process(ctx context.Context, jobs []*Job, retry Retry) error {
	for len(jobs) > 0 {
		converted, err := p.convert(ctx, jobs)
		if err != nil {
			return err
		}
		finished, err := p.deliver(ctx, jobs[:converted], len(retry.Delays) > 0)
		if err != nil {
			return err
		}
		if finished == 0 {
			continue
		}
		last := jobs[finished-1]
		if delay, again := retry.after(last); again {
			if err := p.sleep(ctx, delay); err != nil {
				return err
			}
			last.failure, last.retries = nil, last.retries+1
			finished--
		}
		jobs = jobs[finished:]
	}
	return nil
}

// Results gives the last sink's answers to a job, or the chain's output if there is no sink. They have at least the
// sections s of their metadata.
func (p *Pipeline) Results(j *Job, s pb.Sections) []*pb.Message {
	if len(p.Sinks) == 0 {
		return j.output(s)
	}
	var results []*pb.Message
	for _, part := range j.parts {
		if part.result != nil {
			results = append(results, part.result)
		}
	}
	return results
}
