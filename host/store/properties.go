package store

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Persistence says when a topic goes.
type Persistence int

// Only Full topics are on disk.
const (
	Full    Persistence = iota // never
	Server                     // when the store stops
	Session                    // when the last host with its service stops
	Service                    // also when its service is paused
)

// Properties say how a service's topics are kept.
type Properties struct {
	Persistence Persistence
	TimeSeries  bool
	// Retained is what a time series keeps, and Subscription what a new subscriber gets of that.
	Retained, Subscription Range
	// ValuesOnly forbids deltas.
	ValuesOnly bool
	// DontRetain keeps no value, also of a time series.
	DontRetain bool
	// ExpireAfter, if not 0, removes a topic that has had no update for so long.
	ExpireAfter time.Duration
	// OrderBy names the header or property that gives each update its Order.Key. It is not stored.
	OrderBy string
}

// withDefaults spells the ranges out, so that a plain topic is a series of one.
func (p Properties) withDefaults() Properties {
	if !p.TimeSeries || p.DontRetain {
		p.TimeSeries, p.Retained, p.Subscription = false, Range{Limit: 1}, Range{Limit: 1}
	}
	if p.Retained == (Range{}) {
		p.Retained.Limit = 10
	}
	if p.Subscription == (Range{}) {
		p.Subscription.Limit = 1
	}
	return p
}

func (p Properties) log() Log {
	switch {
	case p.DontRetain:
		return "passing"
	case p.Persistence == Full:
		return Log("file" + strconv.Itoa(p.Retained.Limit))
	}
	return Log("memory" + strconv.Itoa(p.Retained.Limit))
}

// Lasts tells whether the log's topics outlast a restart of the store.
func (l Log) Lasts() bool { return strings.HasPrefix(string(l), "file") }

// Range picks the newest events of a time series. A zero field sets no bound, and the zero Range is the default.
type Range struct {
	Limit int
	// Last counts back from the newest event.
	Last time.Duration
}

var (
	rangeClause = regexp.MustCompile(`^(?:limit\s+(\d+)|last\s+(\d+)\s*(ms|s|h))(?:\s+|$)`)
	rangeUnits  = map[string]time.Duration{"ms": time.Millisecond, "s": time.Second, "h": time.Hour}
)

// ParseRange reads "limit N", "last N" with a unit, or both.
func ParseRange(text string) (Range, error) {
	var r Range
	for rest := strings.ToLower(strings.TrimSpace(text)); rest != ""; {
		clause := rangeClause.FindStringSubmatch(rest)
		if clause == nil {
			return Range{}, fmt.Errorf(`%.80q is not a range: write "limit N", "last N" with the unit MS, S or H, or both`, text)
		}
		rest = rest[len(clause[0]):]
		unit, timed := rangeUnits[clause[3]]
		most := int64(math.MaxInt32)
		if timed {
			most = int64(math.MaxInt64 / unit)
		}
		n, err := strconv.ParseInt(clause[1]+clause[2], 10, 64)
		switch {
		case err != nil || n < 1 || n > most:
			return Range{}, fmt.Errorf("the number in %.80q must be from 1 to %d", strings.TrimSpace(clause[0]), most)
		case timed && r.Last == 0:
			r.Last = time.Duration(n) * unit
		case !timed && r.Limit == 0:
			r.Limit = int(n)
		default:
			return Range{}, fmt.Errorf(`%.80q repeats a clause: give "limit" and "last" at most once each`, text)
		}
	}
	return r, nil
}

// String gives the range as ParseRange reads it.
func (r Range) String() string {
	var clauses []string
	if r.Limit > 0 {
		clauses = append(clauses, fmt.Sprintf("limit %d", r.Limit))
	}
	if r.Last > 0 {
		clauses = append(clauses, fmt.Sprintf("last %dms", r.Last.Milliseconds()))
	}
	return strings.Join(clauses, " ")
}

// Gap gives the milliseconds that count between two neighbouring events. Hosts' clocks may differ a little, which evens
// out. A step back by more than the range counts as none, or the events from before it would stay until the clock had
// caught up.
func (r Range) Gap(earlier, later int64) int64 {
	if later-earlier < -r.Last.Milliseconds() {
		return 0
	}
	return later - earlier
}

// Holds tells whether the range has room for so many events, over a span that is the sum of their gaps.
func (r Range) Holds(count int, span int64) bool {
	return count <= 1 || (r.Limit == 0 || count <= r.Limit) && (r.Last == 0 || span <= r.Last.Milliseconds())
}

// Of gives the end of events that lies in the range.
func (r Range) Of(events []Entry) []Entry {
	first, span := max(len(events)-1, 0), int64(0)
	for ; first > 0; first-- {
		if span += r.Gap(events[first-1].Millis, events[first].Millis); !r.Holds(len(events)-first+1, span) {
			break
		}
	}
	return events[first:]
}
