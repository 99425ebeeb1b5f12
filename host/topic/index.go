package topic

import (
	"bytes"
	"slices"
	"sort"
	"strings"
	"time"
)

// entry is a topic in the index. Its path never changes, and the rest is guarded by Store.mu.
type entry struct {
	path   string
	stream *stream
	origin *origin // nil once the entry has left the index
	// events are the retained messages, oldest first. A removed topic has its marker here.
	events []stamp
	// pending counts the updates that were admitted and are not yet answered.
	pending int32
	stored  bool
	// order and sequence are those of the last message that is known to be stored for it.
	order    Order
	sequence uint64
	// arranged is its latest update in the batch that the committer is arranging.
	arranged *record
}

func (e *entry) exists() bool { return e.origin != nil && !e.origin.removes() }

// owner is a service that topics name as their last writer.
type owner struct {
	stale bool
	// bySession and byService count its topics with those persistence policies.
	bySession, byService int
	// abandoned is since when some of them have been kept by no host, or zero.
	abandoned time.Time
}

// marker is the note of a removal, kept for a while for subscribers that resume.
type marker struct {
	entry *entry
	stamp
}

// The methods below need s.mu, unless they take it.

func (s *Store) add(path string) *entry {
	// The path may be a slice of something much larger.
	e := &entry{path: strings.Clone(path)}
	s.topics[e.path] = e
	s.unsorted = append(s.unsorted, e)
	return e
}

func (s *Store) drop(e *entry) {
	s.setOrigin(e, nil)
	e.events = nil
	delete(s.topics, e.path)
	delete(s.overgrown, e)
	s.dropped = true
}

func (s *Store) setOrigin(e *entry, o *origin) {
	if e.origin != o {
		s.tally(e, -1)
		e.origin = o
		s.tally(e, +1)
	}
}

func (s *Store) tally(e *entry, n int) {
	if !e.exists() {
		return
	}
	s.count += n
	o := s.owners[e.origin.service]
	if o == nil {
		o = &owner{stale: !s.node.Flagged(liveFlag(e.origin.service))}
		s.owners[e.origin.service] = o
	}
	switch e.origin.Persistence {
	case Session:
		o.bySession += n
	case Service:
		o.byService += n
	case Full, Server:
	}
}

func (s *Store) isStale(o *origin) bool { return !o.removes() && s.owners[o.service].stale }

// note puts a stored message into the index. It gives the topic's origin until now, and whether subscribers must hear.
func (s *Store) note(st *stream, r *record) (before *origin, news bool) {
	if r.origin == nil {
		return nil, false
	}
	st.unwritten = max(st.unwritten, r.unwritten)
	e := s.topics[r.path]
	if e == nil {
		e = s.add(r.path)
	}
	// A path is in two streams after it was removed from one, or if two hosts created it at once. The newer one counts.
	if e.stream != st && e.exists() && (r.origin.removes() || len(e.events) > 0 && e.events[len(e.events)-1].millis > r.millis) {
		return nil, false
	}
	if e.stream != st || !e.exists() || r.origin.removes() || r.origin.Retained.Limit == 1 {
		e.events = e.events[:0]
	}
	if s.feed == nil || e.stream != st || r.sequence > e.sequence {
		e.remember(r)
	}
	before, r.path, e.stream, e.stored = e.origin, e.path, st, true
	s.setOrigin(e, r.origin)
	switch {
	case r.origin.removes():
		e.events = []stamp{r.stamp}
		s.markers = append(s.markers, marker{e, r.stamp})
	case !r.origin.DontRetain:
		all := append(e.events, r.stamp) //nolint:gocritic // the part in range goes back into e.events
		if e.events = r.origin.Retained.of(all); len(e.events) < len(all) && len(e.events) != r.origin.Retained.Limit {
			s.overgrown[e] = struct{}{}
		}
	}
	return before, true
}

func (r *record) event(epoch string) *Event {
	e := &Event{
		Path: r.path, Type: r.origin.valueType, Value: r.value, Sequence: r.sequence + r.unwritten,
		Timestamp: time.UnixMilli(r.millis).UTC(), ValuesOnly: r.origin.ValuesOnly, mark: mark{epoch, r.sequence},
	}
	if r.origin.removes() {
		e.Kind = Removed
	}
	return e
}

// apply puts the next messages of a stream into the index and hands them to the subscribers. It needs st.hearing.
func (st *stream) apply(records []record) {
	s := st.store
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range records {
		r := &records[i]
		if r.follows() < st.last {
			continue
		}
		st.last = r.sequence
		before, news := s.note(st, r)
		if !news || len(s.audiences) == 0 {
			continue
		}
		if before != nil && before != r.origin && !r.origin.removes() && s.isStale(before) && !s.isStale(r.origin) {
			s.offer(r.path, func() *Event { return &Event{Kind: Live, Path: r.path} }) // another service feeds it now
		}
		s.offer(r.path, func() *Event {
			e := r.event(st.epoch)
			e.Value = bytes.Clone(e.Value) // the writer has its buffer back once Publish returns
			return e
		})
	}
	s.deliver()
}

// inOrder gives the entries whose paths start with prefix and come after a path, sorted. New paths are sorted only
// here, so that publishing costs the same however many there are. It takes s.mu.
func (s *Store) inOrder(prefix, after string) []*entry {
	s.sorting.Lock()
	defer s.sorting.Unlock()
	s.mu.Lock()
	old, added := s.sorted, s.unsorted
	if s.dropped {
		gone := func(e *entry) bool { return e.origin == nil }
		old, added = slices.DeleteFunc(slices.Clone(old), gone), slices.DeleteFunc(added, gone)
	}
	s.unsorted, s.dropped = nil, false
	s.mu.Unlock()

	all := old
	if len(added) > 0 {
		slices.SortFunc(added, func(a, b *entry) int { return strings.Compare(a.path, b.path) })
		// Readers may still hold the old slice, so the merge goes into a new one.
		all = make([]*entry, 0, len(old)+len(added))
		for _, e := range added {
			n := sort.Search(len(old), func(i int) bool { return old[i].path > e.path })
			all, old = append(append(all, old[:n]...), e), old[n:]
		}
		all = append(all, old...)
	}
	s.sorted = all
	all = all[sort.Search(len(all), func(i int) bool { return all[i].path >= prefix && all[i].path > after }):]
	return all[:sort.Search(len(all), func(i int) bool { return !strings.HasPrefix(all[i].path, prefix) })]
}

// scan calls visit, under s.mu, for the entries in a scope that come after a path, in order, until it returns false.
// Selectors are matched outside the lock, so a costly one slows no writer.
func (s *Store) scan(scope Scope, after string, visit func(*entry) bool) {
	for chunk := range slices.Chunk(s.inOrder(scopePrefix(scope), after), 1024) {
		chunk = slices.DeleteFunc(slices.Clone(chunk), func(e *entry) bool { return !inScope(scope, e.path) })
		s.mu.Lock()
		done := slices.ContainsFunc(chunk, func(e *entry) bool { return e.origin != nil && !visit(e) })
		s.mu.Unlock()
		if done {
			return
		}
	}
}
