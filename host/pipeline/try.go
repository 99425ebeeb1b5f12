package pipeline

import (
	"context"
	"math"
	"strings"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Step is what one step of a trial made of a message.
type Step struct {
	Name     string
	Messages []*pb.Message
	Error    string
}

// Try shows a job as it enters, after each stage of the chain, and with its topic if there is a template. It stops at the
// first failure, waits out nothing and publishes nothing.
func (p *Pipeline) Try(ctx context.Context, j *Job) []Step {
	var steps []Step
	show := func(name string) bool {
		_, err := j.Failure()
		if err == nil {
			_, err = j.Blocked()
		}
		if err != nil {
			steps = append(steps, Step{Name: name, Error: strings.ToValidUTF8(err.Error(), "\uFFFD")})
			return false
		}
		steps = append(steps, Step{Name: name, Messages: j.Output(pb.AllSections)})
		return !j.Skipped()
	}
	if !show("input") {
		return steps
	}
	jobs := []*Job{j}
	for step, stage := range p.Chain {
		for j.blockedParts == 0 && len(waitingAt(step, jobs, false, math.MaxInt)) > 0 {
			p.convert(ctx, step, jobs, Rules{}, 0)
		}
		if !show(stage.plugin.Name()) {
			return steps
		}
	}
	if p.Template != nil {
		p.route(j, Rules{trial: true})
		show("topic")
	}
	return steps
}
