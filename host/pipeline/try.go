package pipeline

import (
	"context"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Step is what one step of a trial made of a message.
type Step struct {
	Name     string
	Messages []*pb.Message
	Error    string
}

// Try shows a job as it enters, after each stage of chain, and with its topic if there is a template. It stops at the
// first failure, waits out nothing and publishes nothing.
func Try(ctx context.Context, j *Job, chain []*Stage, template *pb.Template) []Step {
	var steps []Step
	show := func(name string) bool {
		if j.failure != nil {
			steps = append(steps, Step{Name: name, Error: j.failure.Reason})
			return false
		}
		steps = append(steps, Step{Name: name, Messages: j.output(pb.AllSections)})
		return len(j.parts) > 0
	}
	if !show("input") {
		return steps
	}
	for _, stage := range chain {
		if err := tryStage(ctx, j, stage); err != nil {
			j.fail(err)
		}
		if !show(stage.plugin.Name()) {
			return steps
		}
	}
	if template != nil {
		for i := range j.parts {
			j.parts[i].route(template)
		}
		show("topic")
	}
	return steps
}

func tryStage(ctx context.Context, j *Job, stage *Stage) error {
	var outcomes []*pb.Outcome
	for parts := waitingFor(0, []*Job{j}, false); len(outcomes) < len(parts); {
		more, err := stage.call(ctx, parts[len(outcomes):])
		if err != nil {
			return err
		}
		outcomes = append(outcomes, more...)
	}
	j.converted(outcomes)
	return nil
}
