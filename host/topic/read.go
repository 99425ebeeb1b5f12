package topic

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"
)

// maxPageBytes ends a page of large values early.
const maxPageBytes = 32 << 20

// ErrNotFound says that there is no such topic.
var ErrNotFound = errors.New("no such topic")

// List gives a page of current values in the order of their paths, and the cursor of the next page if there is one.
func (s *Store) List(ctx context.Context, scope Scope, cursor string, limit int) (events []*Event, next string, err error) {
	picks, next, err := s.pickCurrent(ctx, scope, cursor, page{limit: limit, maxBytes: maxPageBytes})
	if err != nil {
		return nil, "", err
	}
	events, err = s.fetchAll(ctx, picks, s.fetchLast)
	return slices.DeleteFunc(events, isMissing), next, err
}

// Paths is List with events that have only their paths. It reads nothing but the index.
func (s *Store) Paths(ctx context.Context, scope Scope, cursor string, limit int) (events []*Event, next string, err error) {
	picks, next, err := s.pickCurrent(ctx, scope, cursor, page{limit: limit, maxBytes: math.MaxInt})
	for _, p := range picks {
		events = append(events, &Event{Path: p.entry.path})
	}
	return events, next, err
}

func (s *Store) pickCurrent(ctx context.Context, scope Scope, cursor string, p page) (picks []pick, next string, err error) {
	after, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil {
		return nil, "", ErrBadCursor
	}
	if err := s.synchronize(ctx); err != nil {
		return nil, "", err
	}
	s.scan(scope, string(after), func(e *entry) bool {
		return !e.exists() || len(e.events) == 0 || p.add(e.pick(e.events[len(e.events)-1]))
	})
	if p.more {
		next = base64.RawURLEncoding.EncodeToString([]byte(p.picks[len(p.picks)-1].entry.path))
	}
	return p.picks, next, nil
}

func isMissing(e *Event) bool { return e == nil }

// History gives a page of a topic's retained events, oldest first, and the cursor of the next page if there is one.
func (s *Store) History(ctx context.Context, path, cursor string, limit int) (events []*Event, next string, err error) {
	from, err := parsePosition(cursor)
	if err != nil {
		return nil, "", err
	}
	if path, err = CleanPath(path); err != nil {
		return nil, "", fmt.Errorf("%w: %w", ErrNotFound, err)
	}
	if err := s.synchronize(ctx); err != nil {
		return nil, "", err
	}
	p, found := s.pickHistory(path, from, limit)
	if !found {
		return nil, "", fmt.Errorf("%w: %.80q", ErrNotFound, path)
	}
	if p.more {
		last := p.picks[len(p.picks)-1]
		next = position{marks: []mark{{last.epoch, last.sequence}}}.String()
	}
	if events, err = s.fetchAll(ctx, p.picks, s.fetch); err != nil {
		return nil, "", err
	}
	// Events go oldest first, so all before a missing one have gone too.
	for i := len(events) - 1; i >= 0; i-- {
		if events[i] == nil {
			return events[i+1:], next, nil
		}
	}
	return events, next, nil
}

func (s *Store) pickHistory(path string, from position, limit int) (p page, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.topics[path]
	if e == nil || !e.exists() {
		return p, false
	}
	p = page{limit: limit, maxBytes: maxPageBytes}
	for _, event := range e.events[countThrough(e.events, from.in(e.stream.epoch)):] {
		if !p.add(e.pick(event)) {
			break
		}
	}
	return p, true
}

// countThrough counts the events up to and including a sequence.
func countThrough(events []stamp, sequence uint64) int {
	return sort.Search(len(events), func(i int) bool { return events[i].sequence > sequence })
}

type page struct {
	limit, maxBytes int

	picks []pick
	bytes int
	more  bool
}

// add reports whether the pick had room.
func (p *page) add(next pick) bool {
	if p.more = len(p.picks) == p.limit || p.bytes >= p.maxBytes; !p.more {
		p.picks, p.bytes = append(p.picks, next), p.bytes+next.size
	}
	return !p.more
}

func (s *Store) fetchAll(ctx context.Context, picks []pick, fetch func(context.Context, []pick) ([]*Event, error)) (all []*Event, err error) {
	for len(all) < len(picks) {
		events, err := fetch(ctx, firstFetch(picks[len(all):]))
		if err != nil {
			return nil, err
		}
		all = append(all, events...)
	}
	return all, nil
}

// fetchLast is fetch, but takes the newest value of a topic whose pick was replaced.
func (s *Store) fetchLast(ctx context.Context, picks []pick) ([]*Event, error) {
	events, err := s.fetch(ctx, picks)
	if err != nil {
		return nil, err
	}
	var replaced []int
	var again []pick
	for i, e := range events {
		if e == nil {
			p := picks[i]
			p.sequence = 0
			replaced, again = append(replaced, i), append(again, p)
		}
	}
	replies, err := s.getDirect(ctx, again)
	if err != nil {
		return nil, err
	}
	d := decoder{}
	for i, m := range replies {
		sequence, err := strconv.ParseUint(m.Header.Get(jetstream.SequenceHeader), 10, 64)
		if r := d.decode("topic.", m.Header.Get(header), sequence, 0); err == nil && r.origin != nil && !r.origin.removes() {
			r.path, r.value = again[i].entry.path, m.Data
			events[replaced[i]] = r.event(again[i].epoch)
		}
	}
	return events, nil
}
