package jetstream

import (
	"sort"

	"github.com/sluice-gateway/sluice/host/store"
)

// event is what the index keeps of each event of a time series.
type event struct {
	sequence, offset uint64
	millis           int64
	size             int
}

func eventOf(s *store.Stamp) event { return event{s.Sequence, s.Offset, s.Millis, s.Size} }

// series is the newest of a topic's retained events, oldest first.
type series struct {
	events []event
	// unread is 0 if these are all. Otherwise the stream may have more, with sequences up to this one.
	unread uint64
	// span is the sum of the gaps between the events, as the retained range counts them.
	span     int64
	retained store.Range
}

// add appends an event, and drops those that have left the range. It reports whether the server still has some of them.
func (s *series) add(e event, retained store.Range) (excess bool) {
	if retained != s.retained {
		s.retained, s.span = retained, 0
		for i := 1; i < len(s.events); i++ {
			s.span += retained.Gap(s.events[i-1].millis, s.events[i].millis)
		}
	}
	if n := len(s.events); n > 0 {
		s.span += retained.Gap(s.events[n-1].millis, e.millis)
	}
	s.events = append(s.events, e)
	for !retained.Holds(len(s.events), s.span) {
		s.span -= retained.Gap(s.events[0].millis, s.events[1].millis)
		s.events, s.unread = s.events[1:], 0
		excess = len(s.events) != retained.Limit // the server keeps to the limit by itself
	}
	return excess
}

// first gives the lowest sequence that a retained event may have.
func (s *series) first() uint64 {
	if s.unread > 0 {
		return 0
	}
	return s.events[0].sequence
}

// pick answers a query, and reports whether unread events could change the answer.
func (s *series) pick(q store.Query) (events []event, partial bool) {
	events = s.events
	if q.Through > 0 {
		events = events[:countThrough(events, q.Through)]
	}
	events, partial = events[countThrough(events, q.After):], s.unread > q.After
	if q.Newest != (store.Range{}) {
		first, span := max(len(events)-1, 0), int64(0)
		for ; first > 0; first-- {
			if span += q.Newest.Gap(events[first-1].millis, events[first].millis); !q.Newest.Holds(len(events)-first+1, span) {
				break
			}
		}
		events = events[first:]
		partial = partial && first == 0 && (q.Newest.Limit == 0 || len(events) < q.Newest.Limit)
	}
	if q.Limit > 0 && len(events) > q.Limit {
		events = events[:q.Limit]
	}
	return events, partial
}

// countThrough counts the events up to and including a sequence.
func countThrough(events []event, sequence uint64) int {
	return sort.Search(len(events), func(i int) bool { return events[i].sequence > sequence })
}
