package consume

import (
	"crypto/sha256"
	"encoding/hex"
	"iter"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/pipeline"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// entry is one unsettled delivery. Whoever is working on it has it alone, apart from the fields that name a lock.
type entry struct {
	task       // the message as a whole
	consumer   *Consumer
	delivery   *broker.Delivery
	prev, next *entry // in the ledger, under Consumer.mu

	// unmatched says that the message is not meant for this service.
	unmatched bool
	// outgoing is what has to be sent before it is safe: its replies, or itself to unmatchedQueue.
	outgoing []outgoing
	// note is what is known from an earlier delivery, or nil.
	note     *Note
	recalled bool

	// These are under Engine.mu once a service plugin knows the entry.
	id       uint64
	standIns []*task            // the parts that the plugin has made of it
	alike    map[string][]*task // the same, by content
	calls    int                // that are processing it
}

// task is a job of the pipeline with what the engine knows about it.
type task struct {
	pipeline.Job
	entry *entry
	// name tells a stand-in from the others of its entry, also on the next delivery. content leaves equal ones alike.
	name, content string

	converted, processed bool
	charged              int // against Engine.memory
	results              []*pb.Message
	// reported says that a service plugin has named a stand-in as failed.
	reported bool
	inCall   bool // of Process, under Engine.mu

	fate fate
	// archived and copied say that the archive has it, and the dead letter queue or unmatchedQueue.
	archived, copied bool
}

// fate is what becomes of a task that has failed, in the archive's words.
type fate string

const (
	undecided    fate = ""
	deadLettered fate = "DEAD_LETTERED"
	discarded    fate = "DISCARDED"
	answered     fate = "ANSWERED"
)

// setAside fails a task for a reason, and sends it to the dead letter queue whatever the error policy.
func (t *task) setAside(reason error, attempts int) {
	t.Fail(reason, attempts)
	t.fate = deadLettered
}

// decided tells whether the engine knows what becomes of an entry, so that no service plugin has a say.
func (e *entry) decided() bool { return e.unmatched || e.fate != undecided }

// outcomes gives the tasks that stand for an entry when it is settled: its stand-ins if it has any, but for those that
// have failed and that the service plugin has passed over.
func (e *entry) outcomes() iter.Seq[*task] {
	return func(yield func(*task) bool) {
		some := false
		for _, t := range e.standIns {
			if !e.Failed() && (t.reported || t.fate != undecided || t.processed && !t.Failed()) {
				if some = true; !yield(t) {
					return
				}
			}
		}
		if !some {
			yield(&e.task)
		}
	}
}

// identity is the same on every delivery of a message, and another once it has been resent. Only messages with equal
// properties and bodies share one.
func (e *entry) identity() string {
	digest := codec.Digest(e.delivery.Raw)
	return shortHash(digest[:], []byte(e.Origin.Annotation(codec.SetAsideAnnotation).Format()))
}

func shortHash(pieces ...[]byte) string {
	hash := sha256.New()
	for _, piece := range pieces {
		hash.Write(piece)
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

// ledger lists a consumer's entries in their order of arrival.
type ledger struct {
	first, last *entry
	count       int
	left        int // how many have been removed
}

func (l *ledger) add(e *entry) {
	if e.prev = l.last; l.last == nil {
		l.first = e
	} else {
		l.last.next = e
	}
	l.last = e
	l.count++
}

func (l *ledger) remove(e *entry) {
	if e.prev == nil {
		l.first = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		l.last = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.prev, e.next = nil, nil
	l.count, l.left = l.count-1, l.left+1
}

func (l *ledger) all() []*entry {
	entries := make([]*entry, 0, l.count)
	for e := l.first; e != nil; e = e.next {
		entries = append(entries, e)
	}
	return entries
}

func tasksOf(entries []*entry) []*task {
	return each(entries, func(e *entry) *task { return &e.task })
}

func entriesOf(tasks []*task) []*entry {
	return each(tasks, func(t *task) *entry { return t.entry })
}

func jobsOf(tasks []*task) []*pipeline.Job {
	return each(tasks, func(t *task) *pipeline.Job { return &t.Job })
}

func each[A, B any](all []A, of func(A) B) []B {
	mapped := make([]B, len(all))
	for i, a := range all {
		mapped[i] = of(a)
	}
	return mapped
}

// partition keeps the order on both sides. It may give all itself.
func partition[T any](all []T, is func(T) bool) (yes, no []T) {
	for i, item := range all {
		switch {
		case is(item):
			if yes == nil {
				no = all[:i:i]
			}
			yes = append(yes, item)
		case yes != nil:
			no = append(no, item)
		}
	}
	if yes == nil {
		return nil, all
	}
	return yes, no
}
