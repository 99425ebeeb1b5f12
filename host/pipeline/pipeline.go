// Package pipeline takes messages through converters to their topic and sinks, and keeps the outcome of each part of
// each message at each step.
//
//	Convert: converters → topic path        Deliver: topic → sinks
//
// Each call is one attempt at a batch, and may finish only its front. The pipeline knows no broker and waits out
// nothing: what has met trouble stays where it is, with all that is behind it, until its caller says to go on.
package pipeline

import (
	"context"
	"slices"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/topic"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// The caps on one call to a plugin.
const (
	BatchCount = 1000
	BatchBytes = 4 << 20
)

// Topics is where a service publishes, as [topic.Writer] does.
type Topics interface {
	Publish(ctx context.Context, updates []topic.Update) (stored int, err error)
}

// Pipeline is the way of one service's messages. It is safe for concurrent use on different jobs.
type Pipeline struct {
	Service  string
	Chain    []*Stage
	Template *pb.Template // nil if the service has none
	OrderBy  string
	Topics   Topics // nil if it publishes no topic
	Sinks    []*Stage
	// Outputs tells the topic, if any, and each sink from those of another configuration.
	Outputs []string
	// LargestJob bounds the bytes that the chain makes of one message.
	LargestJob int
}

// Rules say how a caller wants its jobs treated.
type Rules struct {
	// TryAgain tells whether a part that has failed so many times gets another attempt. If nil, none does.
	TryAgain func(kind failure.Kind, attempts int) bool
	// StopAtBad lets no job overtake one that has failed.
	StopAtBad bool
	// Results says that the last sink's answers are needed.
	Results bool

	trial bool // nothing is delivered, so the pipeline has no outputs
}

// A part's step counts the converters' stages, the routing, and the outputs that it has passed.
func (p *Pipeline) routingStep() int { return len(p.Chain) }
func (p *Pipeline) firstOutput() int { return len(p.Chain) + 1 }
func (p *Pipeline) lastStep() int    { return p.firstOutput() + len(p.Outputs) }

// waitingAt gives the parts that are to take a step next, in order. It looks at no more than span parts.
func waitingAt(step int, jobs []*Job, stopAtBad bool, span int) []*part {
	waiting := make([]*part, 0, min(len(jobs), span))
	for _, j := range jobs {
		for i := j.finished; i < len(j.parts) && j.err == nil; i++ {
			switch part := &j.parts[i]; {
			case span == 0:
				return waiting
			case part.failed() || part.step > step:
			case part.step < step || part.blocked():
				return waiting
			default:
				waiting = append(waiting, part)
			}
			span--
		}
		if stopAtBad && j.Failed() {
			break
		}
	}
	return waiting
}

// Results gives the last sink's answers to a finished job, or the chain's output if there is no sink. They have at least
// the sections s of their metadata.
func (p *Pipeline) Results(j *Job, s pb.Sections) []*pb.Message {
	if len(p.Sinks) == 0 {
		return slices.DeleteFunc(j.Output(s), (*pb.Message).GetRemoveTopic)
	}
	var results []*pb.Message
	for i := range j.parts {
		if result := j.parts[i].result; result != nil {
			results = append(results, result)
		}
	}
	return results
}

// Published gives the paths of the topics that have parts of a job.
func (p *Pipeline) Published(j *Job) (paths []string) {
	for i := range j.parts {
		if part := &j.parts[i]; p.Topics != nil && part.step > p.firstOutput() {
			paths = append(paths, part.path)
		}
	}
	return paths
}
