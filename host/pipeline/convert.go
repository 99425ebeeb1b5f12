package pipeline

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/topic"
	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	// answerBytes bounds what one call makes, since the plugin and the host each have several copies of it for a moment.
	answerBytes = 2 * BatchBytes
	// longestOrderKey bounds the value that orderBy names, which is kept for each topic.
	longestOrderKey = 256
)

// Convert makes one call to each stage of the chain, and says how many jobs at the front are ready for Deliver, which may
// be none. A stage starts on no further message once it has made room bytes.
func (p *Pipeline) Convert(ctx context.Context, jobs []*Job, rules Rules, room int) int {
	if room <= 0 {
		jobs = jobs[:1]
	}
	for step := range p.Chain {
		p.convert(ctx, step, jobs, rules, min(max(room, 1), answerBytes))
	}
	for n, j := range jobs {
		if !p.route(j, rules) {
			return n
		}
	}
	return len(jobs)
}

// Quick tells whether every converter has lately been so fast that a message loses nothing by waiting for others.
func (p *Pipeline) Quick() bool {
	return !slices.ContainsFunc(p.Chain, func(s *Stage) bool { return s.slow.Load() >= slowCalls })
}

func (p *Pipeline) convert(ctx context.Context, step int, jobs []*Job, rules Rules, room int) {
	parts := waitingAt(step, jobs, false, math.MaxInt)
	if len(parts) == 0 {
		return
	}
	for outcomes := p.Chain[step].call(ctx, parts, rules, room); len(outcomes) > 0; {
		j, n := parts[0].job, 1
		for n < len(outcomes) && parts[n].job == j {
			n++
		}
		j.converted(parts[:n], outcomes[:n], rules, p.routingStep())
		if len(j.parts) > 1 && j.Size() > p.LargestJob {
			j.Fail(fmt.Errorf("its parts have more than %d bytes together (host.limits.inFlightBytes)", p.LargestJob), 1)
			j.Shrink()
		}
		parts, outcomes = parts[n:], outcomes[n:]
	}
}

// converted puts a converter's answers in the place of some of the job's parts. The chain ends before step end.
func (j *Job) converted(answered []*part, outcomes []*pb.Outcome, rules Rules, end int) {
	if only := outcomes[0].Messages; len(outcomes) == 1 && len(only) == 1 && only[0].Failure == nil {
		answered[0].become(only[0])
		answered[0].advanceOrLeave(end)
		return
	}
	var parts []part
	for i := range j.parts {
		if len(answered) == 0 || answered[0] != &j.parts[i] {
			parts = append(parts, j.parts[i])
			continue
		}
		outcome := outcomes[0]
		if answered, outcomes = answered[1:], outcomes[1:]; outcome.Failure != nil {
			parts = append(parts, j.parts[i])
			continue
		}
		// A split is taken whole or not at all, since the converters of one call cannot be run from their middle.
		if err := partFailure(outcome); err != nil && rules.TryAgain != nil && rules.TryAgain(failure.BadMessage, j.parts[i].attempts()+1) {
			j.parts[i].meet(err, rules)
			parts = append(parts, j.parts[i])
			continue
		}
		parts = j.parts[i].split(parts, outcome.Messages, end)
	}
	j.parts, j.first[0] = parts, part{}
}

func partFailure(outcome *pb.Outcome) error {
	for _, m := range outcome.Messages {
		if m.Failure != nil {
			return failure.FromProtocol(m.Failure)
		}
	}
	return nil
}

// split appends a part for each of a converter's messages.
func (p *part) split(parts []part, messages []*pb.Message, end int) []part {
	for n, m := range messages {
		next := *p
		next.become(m)
		if len(messages) > 1 {
			next.place += "/" + strconv.Itoa(n)
		}
		if next.advanceOrLeave(end); m.Failure != nil {
			next.trouble = &Trouble{Attempts: p.attempts()}
			next.meet(failure.FromProtocol(m.Failure), Rules{})
		}
		parts = append(parts, next)
	}
	return parts
}

// route gives each part of a job that has passed the chain its topic, and tells whether the job is ready for Deliver.
func (p *Pipeline) route(j *Job, rules Rules) bool {
	if j.err != nil {
		return true
	}
	for i := range j.parts {
		if part := &j.parts[i]; part.step < p.routingStep() && !part.failed() {
			return false
		}
	}
	for i := range j.parts {
		if part := &j.parts[i]; part.step == p.routingStep() && !part.failed() && !part.blocked() {
			if err := p.address(part, rules); err != nil {
				part.meet(failure.BadMessage.Mark(err), rules)
			} else {
				part.routed = true
				part.advance()
			}
		}
	}
	if j.blockedParts > 0 {
		return false
	}
	p.skipEarlier(j, rules)
	return true
}

// address gives a part its topic, unless a converter has.
func (p *Pipeline) address(part *part, rules Rules) (err error) {
	if part.message.RemoveTopic && p.Topics == nil && !rules.trial {
		return errors.New("a converter asks to remove the message's topic, and this service publishes no topics")
	}
	if p.Template == nil {
		return nil
	}
	path := part.message.Topic
	if path == "" {
		path, err = p.Template.Fill(part.lookup, nil)
	}
	if err == nil {
		path, err = topic.CleanPath(path)
	}
	if err != nil {
		return fmt.Errorf("no topic for the message: %w", err)
	}
	if p.OrderBy != "" {
		switch key := part.lookup(p.OrderBy).Format(); {
		case key == "":
			return fmt.Errorf("the message has no header or property %q, which topicProperties.orderBy names", p.OrderBy)
		case len(key) > longestOrderKey:
			return fmt.Errorf("%q has %d bytes, and the limit for topicProperties.orderBy is %d", p.OrderBy, len(key), longestOrderKey)
		}
	}
	if part.message == part.job.input {
		part.message = withMetadata(part.message, nil)
	}
	part.message.Topic, part.path = path, path
	return nil
}
