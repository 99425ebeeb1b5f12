package pipeline

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	// quickAnswer is the most that a plugin may take for each message, and once more for the call, for executions to share a call to it.
	quickAnswer = time.Millisecond
	// slowCalls in a row end that sharing. Fewer happen on any busy machine.
	slowCalls = 3
	// mostUncertain is how many messages in a row an uncertain failure is held against. With one more it is the
	// destination that is broken, and blaming on would hand the whole queue to the error policy.
	mostUncertain = 10
)

// Plugin is a sink, or neighbouring converters of one binary, as [plugin.Group] is. It answers for the front of a batch.
type Plugin interface {
	Name() string
	Call(ctx context.Context, batch plugin.Batch) ([]*pb.Outcome, error)
}

// Stage is one plugin call on a message's way.
type Stage struct {
	plugin Plugin
	// width caps the next call once the plugin has taken less than it got. Without it, one that answers for one message
	// at a time, or is full, would be sent the rest of the batch again and again.
	width     atomic.Int64
	slow      atomic.Int64 // calls in a row that were not quick
	uncertain atomic.Int64 // failures that were blamed on their messages since its latest success
}

// NewStage makes the stage for a plugin.
func NewStage(p Plugin) *Stage {
	s := &Stage{plugin: p}
	s.width.Store(BatchCount)
	s.slow.Store(slowCalls)
	return s
}

// Stages gives the calls that take a message through instances.
func Stages(instances ...*plugin.Instance) []*Stage {
	var stages []*Stage
	for _, group := range plugin.Groups(instances) {
		stages = append(stages, NewStage(group))
	}
	return stages
}

// call gives the outcomes of the first of parts, and has recorded the trouble of those that have a failure. If it gives
// none, the first part is blocked.
func (s *Stage) call(ctx context.Context, parts []*part, rules Rules, answerBytes int) []*pb.Outcome {
	width := int(s.width.Load())
	messages, bytes := make([]*pb.Message, 0, min(len(parts), width)), 0
	for _, part := range parts {
		if len(messages) == width || bytes >= BatchBytes {
			break
		}
		messages, bytes = append(messages, part.message), bytes+len(part.message.Body)
	}
	metadata := func(i int, wanted pb.Sections) *pb.Metadata { return parts[i].sections(wanted) }
	began := time.Now()
	outcomes, err := s.plugin.Call(ctx, plugin.Batch{Messages: messages, Metadata: metadata, AnswerBytes: answerBytes})
	if s.slow.Add(1); time.Since(began) <= quickAnswer*time.Duration(len(outcomes)+1) && err == nil {
		s.slow.Store(0)
	}
	if err != nil {
		parts[0].meet(failure.Outage.Mark(err), rules)
		return nil
	}
	succeeded := false
	for i, outcome := range outcomes {
		if outcome.Failure == nil {
			succeeded = true
		} else {
			s.fail(parts[i], failure.FromProtocol(outcome.Failure), rules)
		}
	}
	if succeeded {
		s.uncertain.Store(0)
	}
	if taken := slices.IndexFunc(parts[:len(outcomes)], (*part).blocked); taken >= 0 {
		width = taken
	} else if len(outcomes) < len(messages) {
		width = len(outcomes)
	}
	s.width.Store(int64(min(max(2*width, 1), BatchCount)))
	return outcomes
}

func (s *Stage) fail(p *part, err error, rules Rules) {
	if p.meet(err, rules); p.failed() && failure.KindOf(err) == failure.Uncertain && s.uncertain.Add(1) > mostUncertain {
		p.meet(failure.Outage.Errorf("%w; so did the %d messages before it, so this is taken for an outage", err, mostUncertain), rules)
	}
}

// Write hands messages without metadata to a sink, and says how many at the front it has taken. Any failure is an outage.
func (s *Stage) Write(ctx context.Context, messages []*pb.Message) (int, error) {
	outcomes, err := s.plugin.Call(ctx, plugin.Batch{Messages: messages[:min(len(messages), BatchCount)]})
	for i, outcome := range outcomes {
		if outcome.Failure != nil {
			return i, failure.Outage.Mark(failure.FromProtocol(outcome.Failure))
		}
	}
	return len(outcomes), err
}
