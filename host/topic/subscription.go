package topic

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// These end a subscription. Its last cursor resumes it.
var (
	ErrTooSlow     = errors.New("the subscriber is too slow for its topics: read faster or select fewer, and resume")
	ErrInterrupted = errors.New("updates were missed while the topic store was out of reach: resume to catch up")
)

// Subscription is what is retained of some topics, and then every update of them. One goroutine at a time may call
// Next and Cursor.
type Subscription struct {
	store    *Store
	audience *audience
	wake     chan struct{}

	resumed  bool
	position position
	first    []*Event            // the start of the snapshot
	snapshot []pick              // still to be read, in the order of their sequences
	begun    map[*entry]struct{} // time series of which the snapshot has given an event
	notices  []*Event            // follow the snapshot

	mu      sync.Mutex
	queue   []parcel
	backlog int
	served  time.Time // when the subscriber last kept up
	err     error
}

// Subscribe starts with the current values, or with what has been retained since a cursor from any host.
func (s *Store) Subscribe(ctx context.Context, scope Scope, resumeFrom string) (*Subscription, error) {
	from, err := parsePosition(resumeFrom)
	if err != nil {
		return nil, err
	}
	if err := s.synchronize(ctx); err != nil {
		return nil, err
	}
	scope = slices.DeleteFunc(slices.Clone(scope), func(s *Selector) bool { return s == nil })
	sub := &Subscription{
		store: s, wake: make(chan struct{}, 1), resumed: resumeFrom != "", begun: map[*entry]struct{}{}, served: time.Now(),
	}

	// All after this cut is queued for the subscriber, and the snapshot takes nothing after it: no gap and no repeat.
	var cut position
	s.mu.Lock()
	if s.life.Err() != nil {
		s.mu.Unlock()
		return nil, ErrClosed
	}
	for _, st := range s.streams {
		if st.last > 0 {
			cut.set(st.epoch, st.last)
		}
	}
	s.join(sub, scope)
	s.mu.Unlock()

	// A cursor past the end is from before a stream started over.
	from.marks = slices.DeleteFunc(from.marks, func(m mark) bool { return m.sequence > cut.in(m.epoch) })
	s.scan(scope, "", func(e *entry) bool {
		sub.plan(e, from, cut)
		return true
	})
	slices.SortFunc(sub.snapshot, func(a, b pick) int { return cmp.Compare(a.sequence, b.sequence) })
	sub.position = cut
	sub.position.sawStale = from.sawStale
	for _, p := range slices.Backward(sub.snapshot) {
		sub.position.set(p.epoch, p.sequence-1)
	}
	if sub.resumed {
		sub.position.marks = from.marks
	}
	// Reading starts here, so that an update which follows this call cannot take the place of a small snapshot.
	if len(sub.snapshot) > 0 {
		if sub.first, err = sub.readSnapshot(ctx); err != nil {
			sub.Close()
			return nil, err
		}
	}
	return sub, nil
}

// plan adds one topic to the snapshot. It needs Store.mu.
func (s *Subscription) plan(e *entry, from, cut position) {
	events := e.events[:countThrough(e.events, cut.in(e.stream.epoch))]
	switch {
	case s.resumed:
		events = events[countThrough(events, from.in(e.stream.epoch)):]
	case e.exists():
		events = e.origin.Subscription.of(events)
	default:
		return
	}
	for _, event := range events {
		s.snapshot = append(s.snapshot, e.pick(event))
	}
	switch {
	case !e.exists() || !e.stored:
	case s.store.isStale(e.origin):
		s.notices = append(s.notices, &Event{Kind: Stale, Path: e.path})
	case from.sawStale:
		s.notices = append(s.notices, &Event{Kind: Live, Path: e.path})
	}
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
	picks := firstFetch(s.snapshot)
	events, err := s.store.fetch(ctx, picks)
	if err != nil {
		return nil, err
	}
	// A time series must have no hole: it starts after its last missing event.
	overtaken := map[*entry]bool{}
	for i, p := range slices.Backward(picks) {
		if _, begun := s.begun[p.entry]; begun && events[i] == nil {
			return nil, ErrTooSlow
		}
		if p.origin.TimeSeries && (events[i] == nil || overtaken[p.entry]) {
			overtaken[p.entry], events[i] = true, nil
		}
	}
	for i, p := range picks {
		if p.origin.TimeSeries && events[i] != nil {
			s.begun[p.entry] = struct{}{}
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
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.store.part(s)
}
