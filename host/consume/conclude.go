package consume

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sluice-gateway/sluice/host/archive"
	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// progressBytes bounds what a dead letter says about its parts. Brokers and clients limit the size of headers.
const progressBytes = 64 << 10

// Halt is the error of a bad message that pauses its service and stays on the broker.
type Halt struct {
	Held
	// Name is how an operator is told which message is meant.
	Name string
}

func (h *Halt) Error() string { return h.Name + ": " + h.Held.Error }

// conclude makes finished entries safe, which for those that have failed is up to the error policy. With now, it tells the
// broker at once. At a Halt, the bad message and those behind it stay as they are.
func (c *Consumer) conclude(ctx context.Context, entries []*entry, now bool) error {
	e := c.engine
	if err := c.moveUnmatched(ctx, entries); err != nil {
		return err
	}
	entries, halt := c.applyPolicy(entries)
	if halt != nil {
		e.Fail(halt) // before anything is settled, which would give the broker new credit
	}
	if err := e.archive(ctx, entries); err != nil {
		return cmp.Or(halt, err)
	}
	// The good ones do not wait for the dead letter queue.
	bad, good := partition(entries, func(entry *entry) bool { return len(lettersOf(entry)) > 0 })
	err := c.markSafe(good, now)
	if err == nil {
		err = c.deadLetter(ctx, bad)
	}
	if err == nil {
		err = c.markSafe(bad, now)
	}
	return cmp.Or(halt, err)
}

// applyPolicy gives each failed task its fate. It stops at an entry that has to pause the service, and gives those before.
func (c *Consumer) applyPolicy(entries []*entry) (decided []*entry, halt error) {
	e := c.engine
	for i, entry := range entries {
		for t := range entry.outcomes() {
			if !t.Failed() || t.fate == answered {
				continue
			}
			attempts, err := t.Failure()
			switch {
			case t.fate != undecided:
			case e.Policy == pb.ErrorPolicy_ERROR_POLICY_DISCARD:
				t.fate = discarded
			case e.Policy == pb.ErrorPolicy_ERROR_POLICY_DEAD_LETTER, c.lastDelivery(entry):
				t.fate = deadLettered
			default:
				halt := &Halt{Held: *heldOf(t), Name: t.describe()}
				halt.Held.Error, halt.Attempts = e.Redact(err.Error()+others(entry)), attempts
				e.Monitor.halted()
				return entries[:i], halt
			}
			e.Monitor.Warn("a message was set aside", "outcome", string(t.fate), "message", t.describe(), "error", err.Error())
		}
	}
	return entries, nil
}

// others tells of further failures among the stand-ins of an entry, since moving it aside takes them all.
func others(e *entry) string {
	n := -1
	for t := range e.outcomes() {
		if t.Failed() && t.fate == undecided {
			n++
		}
	}
	if n == 0 {
		return ""
	}
	return fmt.Sprintf(" (%d more of its parts failed too)", n)
}

// lettersOf gives the tasks of an entry that the dead letter queue has yet to get.
func lettersOf(e *entry) (tasks []*task) {
	for t := range e.outcomes() {
		if t.fate == deadLettered && !t.copied {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

// deadLetter returns once the broker has every letter of the entries. A dead letter queue that takes nothing is an outage:
// returning the originals would use up their deliveries.
func (c *Consumer) deadLetter(ctx context.Context, entries []*entry) error {
	if len(entries) == 0 {
		return nil
	}
	var tasks []*task
	for _, entry := range entries {
		tasks = append(tasks, lettersOf(entry)...)
	}
	failures := each(tasks, func(t *task) deadletter.Failure {
		attempts, reason := t.Failure()
		return c.engine.letter(t, reason, attempts)
	})
	return c.engine.persist(ctx, func(ctx context.Context) (blocked *task, err error) {
		cause := c.source.DeadLetter(ctx, failures)
		for i, t := range tasks {
			if t.copied = failures[i].Stored; !t.copied && blocked == nil {
				blocked, err = t, fmt.Errorf("%s is bad (%s), and cannot be dead-lettered: %w", t.describe(), failures[i].Reason, cause)
			}
		}
		return blocked, err
	}, nil)
}

// letter describes a task for the dead letter queue.
func (e *Engine) letter(t *task, reason error, attempts int) deadletter.Failure {
	f := deadletter.Failure{
		Delivery: t.entry.delivery, Reason: e.Redact(reason.Error()), Attempts: attempts + t.Origin.Attempts() - 1,
		Tracked: e.Tracker.Fields(t.Body(), t.Lookup), Turn: t.Turn(),
	}
	if progress := e.Pipeline.Progress(&t.Job, false); progress != nil {
		withoutResults := *progress
		withoutResults.Results = nil
		if text, _ := json.Marshal(withoutResults); len(text) <= progressBytes { // it always has a JSON form
			f.Progress = string(text)
		}
	}
	if t != &t.entry.task {
		// A part that AMQP cannot carry leaves Part empty, and the whole delivery is kept instead.
		if f.Part, _ = codec.Encode(t.Input()); f.Part == nil {
			f.Progress = ""
		}
	}
	return f
}

// archive records the entries that are meant for this service, and returns once the records are safe.
func (e *Engine) archive(ctx context.Context, entries []*entry) error {
	if e.Archive == nil {
		return nil
	}
	var tasks []*task
	var records []archive.Record
	for _, entry := range entries {
		for t := range entry.outcomes() {
			if !t.archived && !entry.unmatched {
				tasks, records = append(tasks, t), append(records, e.record(t))
			}
		}
	}
	n, err := e.write(ctx, records)
	for _, t := range tasks[:n] {
		t.archived = true
	}
	return err
}

func (e *Engine) record(t *task) archive.Record {
	r := archive.Record{Outcome: "PUBLISHED", Topics: e.Pipeline.Published(&t.Job), Tracked: e.Tracker.Fields(t.Body(), t.Lookup), Message: t.Input()}
	if r.Message == nil {
		r.Message = &pb.Message{Body: t.entry.delivery.Raw, Type: pb.Type_TYPE_BINARY}
	}
	if _, err := t.Failure(); err != nil {
		r.Outcome, r.Reason = string(t.fate), e.Redact(err.Error())
	} else if t.skipped() {
		r.Outcome = "SKIPPED"
	}
	return r
}

// write says how many of the records, at the front, the archive has.
func (e *Engine) write(ctx context.Context, records []archive.Record) (written int, err error) {
	lines := each(records, func(r archive.Record) *pb.Message {
		r.Time, r.Service = time.Now(), e.Service.Name
		return &pb.Message{Body: r.Line(), Type: pb.Type_TYPE_JSON}
	})
	err = e.persist(ctx, func(ctx context.Context) (*task, error) {
		for written < len(lines) {
			n, err := e.Archive.Write(ctx, lines[written:])
			if written += n; err != nil {
				return nil, fmt.Errorf("archive: %w", err)
			}
		}
		return nil, nil
	}, nil)
	return written, err
}

// RecordSent counts the messages of a service that only sends, and returns once the archive, if any, has those that stand
// for the accepted ones.
func (e *Engine) RecordSent(ctx context.Context, accepted, refused int, archived []*pb.Message) error {
	e.Monitor.count(func(c *Counts) {
		c.Received, c.Published, c.Failed = c.Received+int64(accepted+refused), c.Published+int64(accepted), c.Failed+int64(refused)
	})
	if e.Archive == nil {
		return nil
	}
	_, err := e.write(ctx, each(archived, func(m *pb.Message) archive.Record {
		t := &task{processed: true}
		t.StandIn(&t.Job, m)
		return e.record(t)
	}))
	return err
}
