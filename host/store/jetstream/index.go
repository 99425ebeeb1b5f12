package jetstream

import (
	"context"
	"slices"
	"sort"
	"strings"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/store"
)

// index is what a host knows of the stored topics, without their values.
type index struct {
	// sorting guards sorted, and comes before mu.
	sorting sync.Mutex
	sorted  []*entry

	mu       cond.Mutex
	topics   map[string]*entry
	unsorted []*entry // added since sorted was made
	dropped  bool     // some entry has left topics since then
	count    int      // entries that are not markers
	origins  map[string]*originCount
	markers  []marker // in the order in which they were heard
}

// logIndex is the part of the index that is about one log. It is guarded by index.mu.
type logIndex struct {
	store.Position
	// entries are its topics and markers. It is nil in a log that keeps one event of each.
	entries map[*entry]struct{}
	// excess has the time series whose stream may hold events that are out of range.
	excess map[*entry]excess
}

// entry is a topic or a marker. Its path never changes, and the rest is guarded by index.mu.
type entry struct {
	path   string
	log    *logIndex
	origin *store.Origin // nil once the entry has left the index
	latest event
	order  store.Order
	series *series // nil for a marker, and in a log that keeps one event
}

type originCount struct {
	origin *store.Origin
	topics int
}

type marker struct {
	entry    *entry
	sequence uint64
	heard    time.Time
}

func newIndex() *index {
	return &index{topics: map[string]*entry{}, origins: map[string]*originCount{}}
}

func newLogIndex(log store.Log) *logIndex {
	l := &logIndex{Position: store.Position{Log: log}, excess: map[*entry]excess{}}
	if keptCount(log) != 1 {
		l.entries = map[*entry]struct{}{}
	}
	return l
}

// The unexported methods below need index.mu, unless they say that they take it.

func (e *entry) exists() bool { return e != nil && e.origin != nil && !e.origin.Removes() }

// first gives the lowest sequence that the entry may need.
func (e *entry) first() uint64 {
	if e.series == nil {
		return e.latest.sequence
	}
	return e.series.first()
}

func (e *entry) describe(ev event) store.Entry {
	return store.Entry{Path: e.path, Origin: e.origin, Stamp: store.Stamp{
		Epoch: e.log.Epoch, Sequence: ev.sequence, Offset: ev.offset, Millis: ev.millis, Size: ev.size,
	}}
}

// note takes the next record of a log, and sets its Epoch, Before and Replaces. It takes the origin from one that does
// not count. Unless the record was heard live, the stream may have earlier events of its topic.
func (x *index) note(l *logIndex, r *store.Record, live bool) {
	l.Sequence, r.Epoch, r.Before, r.Replaces = r.Sequence, l.Epoch, nil, 0
	if r.Origin == nil {
		return
	}
	l.Offset = max(l.Offset, r.Offset)
	e := x.topics[r.Path]
	if e == nil {
		e = &entry{path: strings.Clone(r.Path)} // the path may be a slice of something much larger
		x.topics[e.path], x.unsorted = e, append(x.unsorted, e)
	}
	if e.exists() {
		// A path is in two logs after it was removed from one, or if two hosts created it at once. The newer one counts.
		if e.log != l && (r.Origin.Removes() || e.latest.millis > r.Millis) {
			r.Origin = nil
			return
		}
		r.Before, r.Replaces = e.origin, e.latest.sequence
	}
	arrives := e.log != l
	if arrives {
		e.moveTo(l)
	}
	x.setOrigin(e, r.Origin)
	e.latest, e.order = eventOf(&r.Stamp), r.Order
	switch {
	case r.Origin.Removes():
		e.series = nil
		delete(l.excess, e)
		x.markers = append(x.markers, marker{e, r.Sequence, time.Now()})
	case l.entries != nil:
		fresh := e.series == nil
		if fresh {
			if e.series = new(series); arrives && !live {
				e.series.unread = r.Sequence - 1
			}
		}
		if e.series.add(e.latest, r.Origin.Retained) || !fresh && e.series.unread > 0 && r.Origin.Retained.Last > 0 {
			l.noteExcess(e)
		}
	}
}

func (e *entry) moveTo(l *logIndex) {
	if e.log != nil {
		delete(e.log.entries, e)
		delete(e.log.excess, e)
	}
	if e.log, e.series = l, nil; l != nil && l.entries != nil {
		l.entries[e] = struct{}{}
	}
}

func (x *index) setOrigin(e *entry, o *store.Origin) {
	if e.origin != o {
		x.tally(e, -1)
		e.origin = o
		x.tally(e, +1)
	}
}

func (x *index) tally(e *entry, n int) {
	if !e.exists() {
		return
	}
	x.count += n
	c := x.origins[e.origin.Text]
	if c == nil {
		c = &originCount{origin: e.origin}
		x.origins[e.origin.Text] = c
	}
	if c.topics += n; c.topics == 0 {
		delete(x.origins, e.origin.Text)
	}
}

func (x *index) drop(e *entry) {
	x.setOrigin(e, nil)
	e.moveTo(nil)
	delete(x.topics, e.path)
	x.dropped = true
}

// reset empties a log. It takes x.mu.
func (x *index) reset(l *logIndex, epoch string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if l.Sequence > 0 {
		for _, e := range x.topics {
			if e.log == l {
				x.drop(e)
			}
		}
	}
	l.Position = store.Position{Log: l.Log, Epoch: epoch}
}

func (m marker) stands() bool {
	return m.entry.origin != nil && m.entry.origin.Removes() && m.entry.latest.sequence == m.sequence
}

// forgetMarkers lets go of those that the server has let go of. It takes x.mu.
func (x *index) forgetMarkers() {
	x.mu.Lock()
	for len(x.markers) > 0 && time.Since(x.markers[0].heard) > store.MarkerLife {
		if m := x.markers[0]; m.stands() {
			x.drop(m.entry)
		}
		x.markers[0], x.markers = marker{}, x.markers[1:]
	}
	dropped := x.dropped
	x.mu.Unlock()
	if dropped {
		x.inOrder("", "")
	}
}

// Count is the number of topics.
func (x *index) Count() int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.count
}

// Origins gives the origins that some topic has now.
func (x *index) Origins() (origins []*store.Origin) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, c := range x.origins {
		origins = append(origins, c.origin)
	}
	return origins
}

// Head gives a topic's latest event. Its Origin is nil if there is no such topic.
func (x *index) Head(path string) (store.Head, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	e := x.topics[path]
	if !e.exists() {
		return store.Head{}, nil
	}
	return store.Head{Entry: e.describe(e.latest), Order: e.order}, nil
}

// Scan visits, in the order of their paths, the latest events of the topics that start with prefix and come after a path.
func (x *index) Scan(ctx context.Context, prefix, after string, visit func(store.Entry) bool) error {
	return x.walk(ctx, prefix, after, false, visit)
}

// Removals visits the markers of the paths that start with prefix and have no topic now.
func (x *index) Removals(ctx context.Context, prefix string, visit func(store.Entry)) error {
	return x.walk(ctx, prefix, "", true, func(e store.Entry) bool {
		visit(e)
		return true
	})
}

// walk visits either markers or topics. It takes x.mu, but does not hold it during a visit.
func (x *index) walk(ctx context.Context, prefix, after string, markers bool, visit func(store.Entry) bool) error {
	var found []store.Entry
	for chunk := range slices.Chunk(x.inOrder(prefix, after), 256) {
		if err := ctx.Err(); err != nil {
			return err
		}
		found = found[:0]
		x.mu.Lock()
		for _, e := range chunk {
			if e.origin != nil && e.origin.Removes() == markers {
				found = append(found, e.describe(e.latest))
			}
		}
		x.mu.Unlock()
		for _, e := range found {
			if !visit(e) {
				return nil
			}
		}
	}
	return nil
}

// inOrder gives the entries whose paths start with prefix and come after a path, sorted. New paths are sorted only
// here, so that publishing costs the same however many there are. It takes x.mu.
func (x *index) inOrder(prefix, after string) []*entry {
	x.sorting.Lock()
	defer x.sorting.Unlock()
	x.mu.Lock()
	old, added := x.sorted, x.unsorted
	if x.dropped {
		gone := func(e *entry) bool { return e.origin == nil }
		old, added = slices.DeleteFunc(slices.Clone(old), gone), slices.DeleteFunc(added, gone)
	}
	x.unsorted, x.dropped = nil, false
	x.mu.Unlock()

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
	x.sorted = all
	all = all[sort.Search(len(all), func(i int) bool { return all[i].path >= prefix && all[i].path > after }):]
	return all[:sort.Search(len(all), func(i int) bool { return !strings.HasPrefix(all[i].path, prefix) })]
}
