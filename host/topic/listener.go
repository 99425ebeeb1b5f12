package topic

import (
	"bytes"
	"time"

	"github.com/sluice-gateway/sluice/host/store"
)

// listener is the tree as a store.Listener. It hands what is stored to the subscribers.
type listener Tree

func (l *listener) Heard(log store.Log, records []store.Record) {
	t := (*Tree)(l)
	t.mu.Lock()
	defer t.mu.Unlock()
	last := &records[len(records)-1]
	if t.heard[log] = (mark{last.Epoch, last.Sequence}); len(t.audiences) == 0 {
		return
	}
	for i := range records {
		r := &records[i]
		if r.Origin == nil {
			continue
		}
		if before := r.Before; before != nil && before.Service != r.Origin.Service && !r.Origin.Removes() && t.isStale(before.Service) && !t.isStale(r.Origin.Service) {
			t.offer(r.Path, func() *Event { return &Event{Kind: Live, Path: r.Path} }) // another service feeds it now
		}
		t.offer(r.Path, func() *Event {
			e := eventOf(r)
			e.Value = bytes.Clone(e.Value) // it may be a slice of something much larger
			return e
		})
	}
	t.deliver()
}

// Skipped tells the subscribers to resume, since they cannot have what was missed.
func (l *listener) Skipped(p store.Position) {
	t := (*Tree)(l)
	t.mu.Lock()
	defer t.mu.Unlock()
	before, now := t.heard[p.Log], mark{p.Epoch, p.Sequence}
	if t.heard[p.Log] = now; before != now && before.sequence+now.sequence > 0 {
		t.endSubscriptions(ErrInterrupted)
	}
}

func eventOf(r *store.Record) *Event {
	e := &Event{
		Path: r.Path, Type: r.Origin.Type, Value: r.Value, Sequence: r.Sequence + r.Offset,
		Timestamp: time.UnixMilli(r.Millis).UTC(), ValuesOnly: r.Origin.ValuesOnly, mark: mark{r.Epoch, r.Sequence},
	}
	if r.Origin.Removes() {
		e.Kind = Removed
	}
	return e
}
