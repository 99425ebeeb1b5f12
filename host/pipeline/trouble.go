package pipeline

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice-gateway/sluice/host/failure"
)

// namedParts is how many failed parts an error names.
const namedParts = 20

// Trouble is what a part has met at one step. It is the same value for as long as the part is at that step.
type Trouble struct {
	// Err is from the latest attempt.
	Err error
	// Attempts counts those that may be the part's own fault, and so none that met an outage.
	Attempts int
	state    troubleState
}

type troubleState int

const (
	due     troubleState = iota // it may be tried again
	blocked                     // it waits for Retry or GiveUp
	failed                      // for good
)

func (p *part) blocked() bool { return p.trouble != nil && p.trouble.state == blocked }
func (p *part) failed() bool  { return p.trouble != nil && p.trouble.state == failed }

func (p *part) attempts() int {
	if p.trouble == nil {
		return 0
	}
	return p.trouble.Attempts
}

// meet records an attempt that went wrong.
func (p *part) meet(err error, rules Rules) {
	if p.trouble == nil {
		p.trouble = &Trouble{}
	}
	t, kind := p.trouble, failure.KindOf(err)
	t.Err = err
	if kind != failure.BadMessage && kind != failure.Uncertain {
		p.setState(blocked)
	} else if t.Attempts++; rules.TryAgain != nil && rules.TryAgain(kind, t.Attempts) {
		p.setState(blocked)
	} else {
		p.setState(failed)
	}
}

// setState keeps the job's counts of its parts in step.
func (p *part) setState(state troubleState) {
	count := func(n int) {
		if p.blocked() {
			p.job.blockedParts += n
		} else if p.failed() {
			p.job.failedParts += n
		}
	}
	count(-1)
	p.trouble.state = state
	count(+1)
}

// firstBlocked gives the index of the first part that waits, or -1.
func (j *Job) firstBlocked() int {
	for i := j.finished; j.blockedParts > 0 && j.err == nil; i++ {
		if j.parts[i].blocked() {
			return i
		}
	}
	return -1
}

// Blocked gives the trouble that the job waits on, and its error with the part that has met it. Both are nil if there is none.
func (j *Job) Blocked() (*Trouble, error) {
	i := j.firstBlocked()
	if i < 0 {
		return nil, nil
	}
	return j.parts[i].trouble, j.about(j.parts[i].trouble.Err, i)
}

// Retry lets the job's blocked parts be tried again, each at the step where it stands.
func (j *Job) Retry() {
	for i := j.firstBlocked(); i >= 0 && j.blockedParts > 0; i++ {
		if j.parts[i].blocked() {
			j.parts[i].setState(due)
		}
	}
}

// GiveUp fails the part that the job waits on, for a reason. Its other parts go on.
func (j *Job) GiveUp(reason error) {
	part := &j.parts[j.firstBlocked()]
	part.trouble.Err = reason
	part.setState(failed)
}

// Failed tells whether the job or any of its parts has failed for good.
func (j *Job) Failed() bool { return j.err != nil || j.failedParts > 0 }

// Failure gives why the job has failed, as a failure.BadMessage, and after how many attempts. It is nil if it has not.
func (j *Job) Failure() (attempts int, _ error) {
	if j.err != nil || j.failedParts == 0 {
		return j.attempts, j.err
	}
	var indexes []int
	for i := 0; len(indexes) < min(j.failedParts, namedParts); i++ {
		if j.parts[i].failed() {
			indexes = append(indexes, i)
		}
	}
	first := j.parts[indexes[0]].trouble
	return max(first.Attempts, 1), failure.BadMessage.Mark(j.about(first.Err, indexes...))
}

// about says which parts of a split an error is about, counting from 1. It is that of the first.
func (j *Job) about(err error, indexes ...int) error {
	if len(j.parts) == 1 {
		return err
	}
	if len(indexes) == 1 {
		return fmt.Errorf("part %d of %d: %w", indexes[0]+1, len(j.parts), err)
	}
	numbers := make([]string, len(indexes))
	for n, i := range indexes {
		numbers[n] = strconv.Itoa(i + 1)
	}
	if more := j.failedParts - len(indexes); more > 0 {
		numbers = append(numbers, fmt.Sprint("and ", more, " more"))
	}
	return fmt.Errorf("parts %s of %d; the first: %w", strings.Join(numbers, ", "), len(j.parts), err)
}
