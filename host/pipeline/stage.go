package pipeline

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// callee is a sink, or neighbouring converters of one binary. It answers for the front of a batch.
type callee interface {
	Name() string
	Call(ctx context.Context, batch plugin.Batch) ([]*pb.Outcome, error)
}

// Stage is one plugin call on a message's way.
type Stage struct {
	plugin callee
	// width caps the next call once the plugin has answered for less than it got. Without it, a plugin that answers
	// for one message at a time would be sent the rest of the batch again and again.
	width atomic.Int64
}

// Stages gives the calls that take a message through instances.
func Stages(instances ...*plugin.Instance) []*Stage {
	var stages []*Stage
	for _, group := range plugin.Groups(instances) {
		stages = append(stages, newStage(group))
	}
	return stages
}

func newStage(c callee) *Stage {
	s := &Stage{plugin: c}
	s.width.Store(batchCount)
	return s
}

// call gives the outcomes of at least the first of parts. It stops short of a passing failure, and gives that as an
// error if it comes first.
func (s *Stage) call(ctx context.Context, parts []*part) ([]*pb.Outcome, error) {
	width := int(s.width.Load())
	messages, bytes := make([]*pb.Message, 0, min(len(parts), width)), 0
	for _, part := range parts {
		if len(messages) == width || bytes >= batchBytes {
			break
		}
		messages, bytes = append(messages, part.message), bytes+len(part.message.Body)
	}
	metadata := func(i int, wanted pb.Sections) *pb.Metadata { return parts[i].sections(wanted) }
	outcomes, err := s.plugin.Call(ctx, plugin.Batch{Messages: messages, Metadata: metadata})
	if err != nil {
		return nil, err
	}
	if len(outcomes) < len(messages) {
		width = len(outcomes)
	}
	s.width.Store(int64(min(2*width, batchCount)))
	switch i := slices.IndexFunc(outcomes, func(o *pb.Outcome) bool { return o.Failure.GetPassing() }); {
	case i == 0:
		return nil, errors.New(outcomes[0].Failure.Reason)
	case i > 0:
		return outcomes[:i], nil
	}
	return outcomes, nil
}

// call is Stage.call with outages waited out.
func (p *Pipeline) call(ctx context.Context, stage *Stage, parts []*part) (outcomes []*pb.Outcome, err error) {
	err = p.hold(ctx, func() (err error) {
		outcomes, err = stage.call(ctx, parts)
		return err
	})
	return outcomes, err
}
