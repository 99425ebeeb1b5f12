package pipeline

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// lastSafeAttempt is when a message stops being returned to a quorum queue, which by default drops it after 21.
const lastSafeAttempt = 15

// Halt is the error of a bad message that pauses its service and stays on the broker.
type Halt struct {
	Reason string
	// Culprit identifies the message when it comes again.
	Culprit string
}

func (h *Halt) Error() string { return h.Reason }

// Settle concludes jobs and tells the broker. The parts of one delivery come in one call.
func (s *Source) Settle(ctx context.Context, jobs []*Job) error {
	safe, err := s.conclude(ctx, jobs)
	return cmp.Or(err, s.accept(safe))
}

// Release returns jobs to the broker. One that has been returned so often that its queue may soon drop it is
// dead-lettered instead.
func (s *Source) Release(ctx context.Context, jobs []*Job) error {
	var worn []*Job
	for _, j := range jobs {
		if n := j.countedAttempts(); n >= lastSafeAttempt {
			j.blame(fmt.Sprintf("it was taken %d times and never acknowledged, and its queue may soon drop it", n))
			j.fate, worn = deadLettered, append(worn, j)
		}
	}
	if err := s.Settle(ctx, worn); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.consumer.Release(s.take(jobs)...)
}

// conclude applies the error policy to finished jobs, and gives those that are now safe to accept. At a Halt, these
// are the ones before the bad message.
func (s *Source) conclude(ctx context.Context, jobs []*Job) ([]*Job, error) {
	p := s.pipeline
	var halt error
	var dead []*Job
	for i, j := range jobs {
		if j.failure == nil || j.fate == answered {
			continue
		}
		if j.fate = p.fateOf(j); j.fate == deadLettered {
			dead = append(dead, j)
		} else if j.fate == undecided {
			halt = &Halt{Reason: j.name() + ": " + j.failure.Reason, Culprit: j.fingerprint()}
			p.Monitor.finished(jobs[i : i+1])
			sibling := func(other *Job) bool { return other.delivery == j.delivery }
			jobs, dead = slices.DeleteFunc(slices.Clone(jobs[:i]), sibling), slices.DeleteFunc(dead, sibling)
			break
		}
		p.Monitor.Warn("a bad message was set aside", "outcome", string(j.fate), "message", j.name(), "error", j.failure.Reason)
	}
	if err := s.moveUnmatched(ctx, jobs); err != nil {
		return nil, err
	}
	if err := p.archive(ctx, jobs); err != nil {
		return nil, err
	}
	if err := s.deadLetter(ctx, dead); err != nil {
		return nil, err
	}
	p.Monitor.finished(jobs)
	s.adjust(jobs)
	return jobs, halt
}

func (p *Pipeline) fateOf(j *Job) fate {
	switch {
	case j.fate != undecided:
		return j.fate
	case p.Policy == pb.ErrorPolicy_ERROR_POLICY_DISCARD:
		return discarded
	case p.Policy == pb.ErrorPolicy_ERROR_POLICY_DEAD_LETTER,
		j.countedAttempts() >= lastSafeAttempt,
		p.MoveAside(j.fingerprint()):
		return deadLettered
	}
	return undecided
}

// countedAttempts is how often a quorum queue has delivered the message, and 0 for any other queue.
func (j *Job) countedAttempts() int {
	if j.origin.Annotation("x-delivery-count") == nil {
		return 0
	}
	return j.origin.Attempts()
}

// name is how an operator is told which message is meant.
func (j *Job) name() string {
	if id := j.origin.Field("messageId").Format(); id != "" {
		return fmt.Sprintf("message %.100q", id)
	}
	if j.input == nil {
		return "a message" // it could not be read, so its body has no size to tell
	}
	return fmt.Sprintf("a message of %d bytes without an id", len(j.input.Body))
}

// fingerprint leaves out the headers, which a redelivery changes.
func (j *Job) fingerprint() string {
	sum := sha256.Sum256(j.input.GetBody())
	return hex.EncodeToString(sum[:16])
}

// deadLetter returns once the broker has a copy of each job. A dead letter queue that takes nothing is an outage:
// returning the originals would use up their delivery attempts.
func (s *Source) deadLetter(ctx context.Context, jobs []*Job) error {
	if len(jobs) == 0 {
		return nil
	}
	p := s.pipeline
	failures := make([]deadletter.Failure, len(jobs))
	for i, j := range jobs {
		attempts := int(j.failure.Attempts) + j.origin.Attempts() - 1
		failures[i] = deadletter.Failure{Delivery: j.delivery, Reason: p.Redact(j.failure.Reason), Attempts: attempts, Tracked: p.tracked(j)}
		if j.standIn != nil {
			// A part that AMQP cannot carry leaves Part empty, and the whole delivery is kept instead.
			failures[i].Part, _ = codec.Encode(j.Input())
		}
	}
	return p.hold(ctx, func() error {
		if err := s.deadLetters.Put(ctx, s.consumer, failures); err != nil {
			return fmt.Errorf("%s is bad (%s), and cannot be dead-lettered: %w", jobs[0].name(), jobs[0].failure.Reason, err)
		}
		return nil
	})
}

// moveUnmatched hands on what the selector refused from a shared queue, where it is meant for someone else.
func (s *Source) moveUnmatched(ctx context.Context, jobs []*Job) error {
	if s.selector == nil || s.spec.Topic {
		return nil
	}
	var raws [][]byte
	for _, j := range jobs {
		if j.filtered {
			raws = append(raws, j.delivery.Raw)
		}
	}
	if len(raws) == 0 {
		return nil
	}
	return s.pipeline.hold(ctx, func() error {
		var refused [][]byte
		var cause error
		for i, err := range s.client.Send(ctx, &pb.Target{Name: s.spec.UnmatchedQueue, Create: true}, raws) {
			if err != nil {
				refused, cause = append(refused, raws[i]), fmt.Errorf("moving a message to unmatchedQueue: %w", err)
			}
		}
		raws = refused
		return cause
	})
}
