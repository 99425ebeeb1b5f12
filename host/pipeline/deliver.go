package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/topic"
)

// deliverSpan is how many parts one attempt looks at, so that a split into very many takes no more than linear time.
const deliverSpan = 4 * BatchCount

// Deliver makes one call to the topic store and one to each sink, for jobs that Convert has passed. It says how many at
// the front are finished now, which may be none. With StopAtBad, a job that has failed is the last one counted.
func (p *Pipeline) Deliver(ctx context.Context, jobs []*Job, rules Rules) int {
	p.Publish(ctx, jobs, rules)
	for i, sink := range p.Sinks {
		parts := waitingAt(p.lastStep()-len(p.Sinks)+i, jobs, rules.StopAtBad, deliverSpan)
		if len(parts) == 0 {
			continue
		}
		for i, outcome := range sink.call(ctx, parts, rules, 0) {
			if part := parts[i]; outcome.Failure == nil {
				if part.result = nil; len(outcome.Messages) > 0 {
					part.result = outcome.Messages[0]
				}
				part.advance()
			}
		}
	}
	for n, j := range jobs {
		if !p.Finished(j) {
			return n
		}
		if rules.StopAtBad && j.Failed() {
			return n + 1
		}
	}
	return len(jobs)
}

// Finished tells whether each part of a job that Convert has passed is in every output, or has failed.
func (p *Pipeline) Finished(j *Job) bool {
	for j.finished < len(j.parts) && (j.parts[j.finished].step == p.lastStep() || j.parts[j.finished].failed()) {
		j.finished++
	}
	return j.finished == len(j.parts) || j.err != nil
}

// Publish is the first half of Deliver: it stores parts in their topics, up to the first that the store does not take.
func (p *Pipeline) Publish(ctx context.Context, jobs []*Job, rules Rules) {
	if p.Topics == nil {
		return
	}
	numberTurns(jobs)
	parts := waitingAt(p.firstOutput(), jobs, rules.StopAtBad, deliverSpan)
	if len(parts) == 0 {
		return
	}
	updates := make([]topic.Update, len(parts))
	for i, part := range parts {
		m := part.message
		updates[i] = topic.Update{Path: m.Topic, Type: m.Type, Value: m.Body, Remove: m.RemoveTopic, JSONDepth: part.checked, Order: p.orderOf(part)}
	}
	stored, err := p.Topics.Publish(ctx, updates)
	for i, part := range parts[:stored] {
		part.job.Outdated = part.job.Outdated || updates[i].Outdated
		part.advanceOrLeave(p.lastStep())
	}
	if err != nil {
		parts[stored].meet(err, rules)
	}
}

// numberTurns notes the order of jobs among which one has failed. Its neighbours are written at one time, before it is
// set aside, so no clock would tell which of them it may replace when it is resent.
func numberTurns(jobs []*Job) {
	if !slices.ContainsFunc(jobs, func(j *Job) bool { return j.Failed() && j.turn == 0 }) {
		return
	}
	now := time.Now().UnixNano()
	for i, j := range jobs {
		if j.turn == 0 {
			j.turn = now + int64(i)
		}
	}
}

func (p *Pipeline) orderOf(part *part) store.Order {
	j := part.job
	o := store.Order{Created: j.Origin.Created(), Turn: j.turn, Deliveries: uint32(j.Origin.Deliveries()), Resent: j.resent}
	if !j.resent {
		o.Link = j.Link
	}
	if p.OrderBy != "" {
		o.Key = topic.OrderKey(p.OrderBy, part.lookup(p.OrderBy).Format())
	}
	return o
}
