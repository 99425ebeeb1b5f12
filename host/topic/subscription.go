package topic

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/host/store"
)

// These end a subscription. Its last cursor resumes it.
var (
	ErrTooSlow     = errors.New("the subscriber is too slow for its topics: read faster or select fewer, and resume")
	ErrInterrupted = errors.New("updates were missed while the topic store was out of reach: resume to catch up")
)

// Subscription is what is retained of some topics, and then every update of them. One goroutine at a time may call
// Next and Cursor.
type Subscription struct {
	tree     *Tree
	audience *audience
	wake     chan struct{}

	resumed  bool
	position position
	first    []*Event            // the start of the snapshot
	snapshot []store.Entry       // still to be read, in the order of their sequences
	begun    map[string]struct{} // time series of which the snapshot has given an event
	notices  []*Event            // follow the snapshot

	mu      sync.Mutex
	queue   []parcel
	backlog int
	served  time.Time // when the subscriber last kept up
	err     error
}

// Subscribe starts with the current values, or with what has been retained since a cursor from any host.
func (t *Tree) Subscribe(ctx context.Context, scope Scope, resumeFrom string) (*Subscription, error) {
	from, err := parsePosition(resumeFrom)
	if err != nil {
		return nil, err
	}
	if err := t.store.Sync(ctx); err != nil {
		return nil, err
	}
	scope = slices.DeleteFunc(slices.Clone(scope), func(s *Selector) bool { return s == nil })
	sub := &Subscription{tree: t, wake: make(chan struct{}, 1), resumed: resumeFrom != "", begun: map[string]struct{}{}, served: time.Now()}

	// All after this cut is queued for the subscriber, and the snapshot takes nothing after it: no gap and no repeat.
	var cut position
	t.mu.Lock()
	if t.life.Err() != nil {
		t.mu.Unlock()
		return nil, store.ErrClosed
	}
	for _, m := range t.heard {
		if m.sequence > 0 {
			cut.set(m.epoch, m.sequence)
		}
	}
	t.join(sub, scope)
	t.mu.Unlock()

	// A cursor past the end is from before a log started over.
	from.marks = slices.DeleteFunc(from.marks, func(m mark) bool { return m.sequence > cut.in(m.epoch) })
	err = sub.plan(ctx, scope, from, cut)
	sub.position = cut
	sub.position.sawStale = from.sawStale
	for _, e := range slices.Backward(sub.snapshot) {
		sub.position.set(e.Epoch, e.Sequence-1)
	}
	if sub.resumed {
		sub.position.marks = from.marks
	}
	// Reading starts here, so that an update which follows this call cannot take the place of a small snapshot.
	if err == nil && len(sub.snapshot) > 0 {
		sub.first, err = sub.readSnapshot(ctx)
	}
	if err != nil {
		sub.Close()
		return nil, err
	}
	return sub, nil
}

// plan picks the snapshot's events, and the notices that follow them.
func (s *Subscription) plan(ctx context.Context, scope Scope, from, cut position) (err error) {
	t, stale := s.tree, map[string]bool{}
	scanErr := t.scan(ctx, scope, "", func(e store.Entry) bool {
		q := store.Query{After: from.in(e.Epoch), Through: cut.in(e.Epoch)}
		if !s.resumed {
			q.Newest = e.Origin.Subscription
		}
		if q.Through > 0 {
			var events []store.Entry
			events, err = t.events(ctx, e, q)
			s.snapshot = append(s.snapshot, events...)
		}
		service := e.Origin.Service
		if _, known := stale[service]; !known {
			t.mu.Lock()
			stale[service] = t.isStale(service)
			t.mu.Unlock()
		}
		if stale[service] {
			s.notices = append(s.notices, &Event{Kind: Stale, Path: e.Path})
		} else if from.sawStale {
			s.notices = append(s.notices, &Event{Kind: Live, Path: e.Path})
		}
		return err == nil
	})
	if err = cmp.Or(err, scanErr); err == nil && s.resumed {
		err = t.store.Removals(ctx, scopePrefix(scope), func(e store.Entry) {
			if from.in(e.Epoch) < e.Sequence && e.Sequence <= cut.in(e.Epoch) && inScope(scope, e.Path) {
				s.snapshot = append(s.snapshot, e)
			}
		})
	}
	slices.SortFunc(s.snapshot, func(a, b store.Entry) int { return cmp.Compare(a.Sequence, b.Sequence) })
	return err
}

// Next waits for events, which the caller must not change. An error other than that of ctx ends the subscription.
func (s *Subscription) Next(ctx context.Context) ([]*Event, error) {
	for {
		s.mu.Lock()
		err := s.err
		s.served = time.Now()
		s.mu.Unlock()
		if err != nil {
			return nil, err
		}
		var events []*Event
		switch {
		case len(s.first) > 0:
			events, s.first = s.first, nil
		case len(s.snapshot) > 0:
			events, err = s.readSnapshot(ctx)
		case len(s.notices) > 0:
			n := min(len(s.notices), maxFetchMessages)
			events, s.notices = s.notices[:n:n], s.notices[n:]
		default:
			s.snapshot, s.begun, s.notices = nil, nil, nil
			if events = s.take(); events == nil {
				select {
				case <-s.wake:
				case <-ctx.Done():
					err = ctx.Err()
				}
			}
		}
		if len(events) > 0 || err != nil {
			return events, err
		}
	}
}

// readSnapshot leaves out what was replaced since the cut, because its replacement is in the queue.
func (s *Subscription) readSnapshot(ctx context.Context) ([]*Event, error) {
	events, err := s.tree.fetch(ctx, s.snapshot)
	if err != nil {
		return nil, err
	}
	picks := s.snapshot[:len(events)]
	// A time series must have no hole: it starts after its last missing event.
	overtaken := map[string]bool{}
	for i, p := range slices.Backward(picks) {
		if _, begun := s.begun[p.Path]; begun && events[i] == nil {
			return nil, ErrTooSlow
		}
		if p.Origin.TimeSeries && (events[i] == nil || overtaken[p.Path]) {
			overtaken[p.Path], events[i] = true, nil
		}
	}
	for i, p := range picks {
		if p.Origin.TimeSeries && events[i] != nil {
			s.begun[p.Path] = struct{}{}
		}
	}
	s.snapshot = s.snapshot[len(picks):]
	return slices.DeleteFunc(events, isMissing), nil
}

// take gives the oldest events in the queue, or nil.
func (s *Subscription) take() (events []*Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for weight := 0; len(s.queue) > 0 && len(events) < maxFetchMessages && weight < maxFetchBytes; {
		p := s.queue[0]
		s.queue[0], s.queue = parcel{}, s.queue[1:]
		weight, s.backlog = weight+p.weight, s.backlog-p.weight
		if events == nil {
			events = slices.Clip(p.events)
		} else {
			events = append(events, p.events...)
		}
	}
	return events
}

// push reports false if the subscriber is too far behind.
func (s *Subscription) push(p parcel) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backlog == 0 {
		s.served = time.Now()
	}
	if s.backlog > maxBacklog || s.backlog > stalledBacklog && time.Since(s.served) > stallTime {
		return false
	}
	s.queue, s.backlog = append(s.queue, p), s.backlog+p.weight
	s.signal()
	return true
}

func (s *Subscription) end(why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err, s.queue = cmp.Or(s.err, why), nil
	s.signal()
}

func (s *Subscription) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Cursor gives what resumes the subscription after an event. It must be called for each event, in order.
func (s *Subscription) Cursor(e *Event) string {
	switch e.Kind {
	case Value, Removed:
		s.position.set(e.mark.epoch, e.mark.sequence)
	case Stale:
		s.position.sawStale = true
	case Live:
	}
	return s.position.String()
}

// Close ends the subscription.
func (s *Subscription) Close() {
	s.end(context.Canceled)
	s.tree.mu.Lock()
	defer s.tree.mu.Unlock()
	s.tree.part(s)
}
