package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice-gateway/sluice/host/topic"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// deliver makes one call to the topic store and one to each sink, and says how many jobs at the front are finished
// now, which may be none. With inOrder, nothing overtakes a failed job, and that job is the last one counted.
//
// The topic is output 0, whether or not the service has one, and the sinks follow.
func (p *Pipeline) deliver(ctx context.Context, jobs []*Job, inOrder bool) (int, error) {
	if err := p.publish(ctx, waitingFor(0, jobs, inOrder), inOrder); err != nil {
		return 0, err
	}
	for i, sink := range p.Sinks {
		if err := p.write(ctx, sink, waitingFor(i+1, jobs, inOrder)); err != nil {
			return 0, err
		}
	}
	for n, j := range jobs {
		if j.failure != nil && inOrder {
			return n + 1, nil
		}
		for i := 0; j.failure == nil && i < len(j.parts); i++ {
			if j.parts[i].outputs <= len(p.Sinks) {
				return n, nil
			}
		}
	}
	return len(jobs), nil
}

func waitingFor(output int, jobs []*Job, inOrder bool) []*part {
	waiting := make([]*part, 0, len(jobs))
	for _, j := range jobs {
		if j.failure != nil && inOrder {
			break
		}
		for i := 0; j.failure == nil && i < len(j.parts); i++ {
			if j.parts[i].outputs == output {
				waiting = append(waiting, &j.parts[i])
			}
		}
	}
	return waiting
}

// publish stores parts in their topics, up to the first one that the store refuses.
func (p *Pipeline) publish(ctx context.Context, parts []*part, inOrder bool) error {
	if p.Template == nil {
		advance(parts)
		return nil
	}
	updates, routed := make([]topic.Update, 0, len(parts)), parts[:0]
	for _, part := range parts {
		if part.route(p.Template); part.job.failure == nil {
			m := part.message
			updates = append(updates, topic.Update{Path: m.Topic, Type: m.Type, Value: m.Body, JSONDepth: part.checked})
			routed = append(routed, part)
		} else if inOrder {
			break
		}
	}
	if len(updates) == 0 || p.Topics == nil {
		advance(routed)
		return nil
	}
	return p.hold(ctx, func() error {
		stored, err := p.Topics.Publish(ctx, updates)
		advance(routed[:stored])
		updates, routed = updates[stored:], routed[stored:]
		if bad, ok := errors.AsType[*topic.BadUpdate](err); ok {
			routed[0].job.fail(bad)
			return nil
		}
		return err
	})
}

func advance(parts []*part) {
	for _, part := range parts {
		part.outputs++
	}
}

// route gives a part its topic, unless a converter has.
func (p *part) route(template *pb.Template) {
	path := p.message.Topic
	var err error
	if path == "" {
		path, err = template.Fill(p.lookup, nil)
	}
	if err == nil {
		path, err = topic.CleanPath(path)
	}
	if err != nil {
		p.job.fail(fmt.Errorf("no topic for the message: %w", err))
		return
	}
	if p.message == p.job.input {
		p.message = withMetadata(p.message, nil)
	}
	p.message.Topic = path
}

func (p *Pipeline) write(ctx context.Context, sink *Stage, parts []*part) error {
	if len(parts) == 0 {
		return nil
	}
	outcomes, err := p.call(ctx, sink, parts)
	for i, outcome := range outcomes {
		part := parts[i]
		if outcome.Failure != nil {
			part.job.blame(outcome.Failure.Reason)
			continue
		}
		part.outputs++
		if part.result = nil; len(outcome.Messages) > 0 {
			part.result = outcome.Messages[0]
		}
	}
	return err
}
