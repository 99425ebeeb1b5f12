package consume

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// uncertainDelays are the waits before further attempts at a message that may or may not be at fault.
var uncertainDelays = []time.Duration{time.Second / 2, time.Second, 2 * time.Second, 4 * time.Second, 4 * time.Second}

// Processing says how messages go through the pipeline.
type Processing struct {
	// Delays are the waits before further attempts at a failing message. With Forever, the last one repeats.
	Delays  []time.Duration
	Forever bool
	// Results are the sections of metadata that the results need, or 0 if none are wanted.
	Results pb.Sections
	// Brief cuts the results' metadata down to what a document has. The rest costs more to carry than a small body does.
	Brief bool
	// Settle has the engine settle what succeeds, with no word from the service plugin.
	Settle bool

	stopAtBad bool
	// unasked says that no call of the service plugin waits for the outcome.
	unasked bool
}

// delay gives the wait after a failure that may be the message's own, if it has an attempt left.
func (p *Processing) delay(kind failure.Kind, attempts int) (time.Duration, bool) {
	delays := p.Delays
	if len(delays) == 0 && kind == failure.Uncertain {
		delays = uncertainDelays
	}
	if len(delays) == 0 || attempts > len(delays) && !p.Forever {
		return 0, false
	}
	return delays[min(attempts, len(delays))-1], true
}

func (p *Processing) rules() pipeline.Rules {
	return pipeline.Rules{StopAtBad: p.stopAtBad, Results: p.Results != 0, TryAgain: func(kind failure.Kind, attempts int) bool {
		_, again := p.delay(kind, attempts)
		return again
	}}
}

// step makes one attempt at tasks, and says how many at the front have passed it.
type step func(ctx context.Context, tasks []*task, how *Processing) (int, error)

// process takes tasks through the whole pipeline in order, and hands each front of them to next once it is finished.
func (e *Engine) process(ctx context.Context, tasks []*task, how *Processing, next func([]*task) error) error {
	deliver := func(converted []*task) error { return e.drive(ctx, converted, how, e.deliver, next) }
	if len(tasks) > 0 && tasks[0].converted {
		return deliver(tasks)
	}
	return e.drive(ctx, tasks, how, e.convert, deliver)
}

// drive repeats a step until every task has passed it, and hands each front of them to next. While the first is blocked,
// it alone is tried again, from where it stands: order holds, and nothing that has succeeded is repeated.
func (e *Engine) drive(ctx context.Context, tasks []*task, how *Processing, step step, next func([]*task) error) error {
	h := hold{engine: e}
	defer h.end()
	var trouble *pipeline.Trouble // that h is for
	for len(tasks) > 0 {
		first, attempted := tasks[0], tasks
		if h.active() {
			attempted = tasks[:1]
		}
		n, err := step(h.during(ctx), attempted, how)
		if n > 0 {
			h.end()
			if err := next(tasks[:n]); err != nil {
				return err
			}
			tasks = tasks[n:]
			continue
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		now, cause := first.Blocked()
		if reason := h.movedAside(); reason != nil && now != nil {
			first.GiveUp(reason)
			first.fate, now = deadLettered, nil
		} else if errors.Is(err, ErrStopping) {
			return err
		}
		if now != trouble {
			h.end()
		}
		if trouble = now; trouble == nil {
			continue
		}
		delay := failure.RetryAfter(cause)
		if kind := failure.KindOf(cause); kind == failure.BadMessage || kind == failure.Uncertain {
			delay, _ = how.delay(kind, trouble.Attempts)
			delay = max(delay, time.Nanosecond)
		}
		if err := h.wait(ctx, first, cause, delay); err != nil {
			return err
		}
		if h.movedAside() == nil {
			for _, t := range tasks {
				t.Retry()
			}
		}
	}
	return nil
}

func (e *Engine) convert(ctx context.Context, tasks []*task, how *Processing) (n int, err error) {
	call := func(room int) { n = e.Pipeline.Convert(ctx, jobsOf(tasks), how.rules(), room) }
	if len(e.Pipeline.Chain) == 0 {
		call(1)
	} else if err = e.memory.convert(ctx, e.stopping, tasks, how.unasked, call); err != nil {
		return 0, ErrStopping
	}
	for _, t := range tasks[:n] {
		t.converted = true
	}
	return n, nil
}

func (e *Engine) deliver(ctx context.Context, tasks []*task, how *Processing) (int, error) {
	n := e.Pipeline.Deliver(ctx, jobsOf(tasks), how.rules())
	e.finish(tasks[:n], how)
	return n, nil
}

// finish takes from tasks that have passed the pipeline what is still needed, and frees the rest.
func (e *Engine) finish(tasks []*task, how *Processing) {
	e.Monitor.sample(tasks)
	for _, t := range tasks {
		if how.Results != 0 && !t.Failed() {
			t.results = e.Pipeline.Results(&t.Job, how.Results)
			if how.Brief {
				abridge(t.results)
			}
		}
		t.processed = true
		t.Shrink()
	}
	e.memory.finish(tasks)
}

func abridge(results []*pb.Message) {
	only := func(values map[string]*pb.Value, name string) map[string]*pb.Value {
		if values[name] == nil {
			return nil
		}
		return map[string]*pb.Value{name: values[name]}
	}
	for _, result := range results {
		if m := result.Metadata; m != nil {
			result.Metadata = &pb.Metadata{Properties: m.Properties, Fields: only(m.Fields, "messageId"), Headers: only(m.Headers, pb.MessageKey)}
		}
	}
}

// describe is how an operator is told which message is meant.
func (t *task) describe() string {
	if id := t.Origin.Field("messageId").Format(); id != "" {
		return fmt.Sprintf("message %.100q", id)
	}
	if t.entry.Input() == nil {
		return "a message" // it could not be read, so its body has no size to tell
	}
	return fmt.Sprintf("a message of %d bytes without an id", len(t.entry.Body()))
}
