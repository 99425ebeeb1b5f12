package pipeline

import (
	"context"
	"strconv"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// convertedBytes bounds what a stage makes of one batch, since a converter can inflate its input many times over.
const convertedBytes = 4 * batchBytes

// convert takes the front of jobs through the chain, and says how many that is: at least one.
func (p *Pipeline) convert(ctx context.Context, jobs []*Job) (int, error) {
	for stage := range p.Chain {
		n, err := p.convertStage(ctx, stage, jobs)
		if err != nil {
			return 0, err
		}
		jobs = jobs[:n]
	}
	return len(jobs), nil
}

func (p *Pipeline) convertStage(ctx context.Context, stage int, jobs []*Job) (int, error) {
	due := func(j *Job) bool { return j.failure == nil && j.stages == stage }
	waiting := make([]*part, 0, len(jobs))
	for _, j := range jobs {
		for i := 0; due(j) && i < len(j.parts); i++ {
			waiting = append(waiting, &j.parts[i])
		}
	}
	var outcomes []*pb.Outcome // answered, and not yet given to their jobs
	bytes := 0
	for n, j := range jobs {
		if bytes > convertedBytes && len(outcomes) == 0 {
			return n, nil
		}
		if due(j) {
			count := len(j.parts)
			for len(outcomes) < count {
				if bytes > convertedBytes {
					waiting = waiting[:count-len(outcomes)]
				}
				more, err := p.call(ctx, p.Chain[stage], waiting)
				if err != nil {
					return 0, err
				}
				outcomes, waiting = append(outcomes, more...), waiting[len(more):]
			}
			j.converted(outcomes[:count])
			outcomes = outcomes[count:]
		}
		bytes += j.size()
	}
	return len(jobs), nil
}

// converted moves the job past a stage, given an outcome for each of its parts. If one failed, it stays as it was.
func (j *Job) converted(outcomes []*pb.Outcome) {
	for _, outcome := range outcomes {
		if outcome.Failure != nil {
			j.blame(outcome.Failure.Reason)
			return
		}
		for _, m := range outcome.Messages {
			if m.Failure != nil {
				j.blame(m.Failure.Reason)
				return
			}
		}
	}
	j.stages++
	if len(outcomes) == 1 && len(outcomes[0].Messages) == 1 {
		j.parts[0].become(outcomes[0].Messages[0])
		return
	}
	var parts []part
	for i, outcome := range outcomes {
		for n, m := range outcome.Messages {
			next := j.parts[i]
			next.become(m)
			if len(outcome.Messages) > 1 {
				next.suffix += "/" + strconv.Itoa(n)
			}
			parts = append(parts, next)
		}
	}
	j.parts = parts
}

func (p *part) become(m *pb.Message) {
	if m.Type == pb.Type_TYPE_UNSPECIFIED {
		m.Type = p.message.Type
	}
	if m.Metadata != nil {
		// The key in it already has the suffix.
		p.metadata, p.suffix, m.Metadata = m.Metadata, "", nil
	}
	// The next plugin must not see the claim, or it could copy it onto another body.
	p.message, p.checked, m.JsonDepth = m, int(m.JsonDepth), 0
}
