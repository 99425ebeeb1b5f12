// Package storetest is the contract of store.Store, as tests that every engine runs.
package storetest

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// Place is where one gateway's store is.
type Place struct {
	// Open is called again after a Close. The test's end closes what it has opened.
	Open func() store.Store
	// Import fills a place that has never been opened.
	Import func(context.Context, iter.Seq2[store.Item, error]) error
}

// Run holds an engine to the contract. newPlace gives an empty one each time.
func Run(t *testing.T, newPlace func(*testing.T) Place) {
	for name, test := range map[string]func(*Fixture){
		"plain topics": plainTopics, "time series": timeSeries, "clock jumps": clockJumps, "removals": removals, "conditions": conditions,
		"unretained values": unretained, "leases": leases, "flags": flags, "state": state, "export": export, "any commits": anyCommits,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := NewFixture(t, newPlace(t))
			f.newPlace = newPlace
			test(f)
		})
	}
}

// Fixture is an open store with short-hands that fail the test.
type Fixture struct {
	store.Store
	T        *testing.T
	place    Place
	newPlace func(*testing.T) Place
	heard    *listener
	// Now is the time of the next records, in milliseconds.
	Now int64
}

// NewFixture opens a place.
func NewFixture(t *testing.T, place Place) *Fixture {
	f := &Fixture{T: t, place: place, Now: time.Now().UnixMilli()}
	f.open()
	return f
}

func (f *Fixture) open() {
	f.Store, f.heard = f.place.Open(), &listener{positions: map[store.Log]store.Position{}}
	f.T.Cleanup(f.Close)
	f.Listen(f.heard)
}

// Restart closes the store and opens it again.
func (f *Fixture) Restart() {
	f.Close()
	f.open()
}

type listener struct {
	mu        sync.Mutex
	records   []store.Record
	positions map[store.Log]store.Position
}

func (l *listener) Heard(_ store.Log, records []store.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range records {
		if r.Value = slices.Clone(r.Value); r.Origin != nil {
			l.records = append(l.records, r)
		}
	}
}

func (l *listener) Skipped(p store.Position) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.positions[p.Log] = p
}

// takeHeard gives what the listener has heard since the last call.
func (f *Fixture) takeHeard() (records []store.Record) {
	f.Check(f.Sync(f.T.Context()))
	f.heard.mu.Lock()
	defer f.heard.mu.Unlock()
	records, f.heard.records = f.heard.records, nil
	return records
}

// Text gives the origin of a service's text.
func Text(p store.Properties) *store.Origin { return store.NewOrigin("s", pb.Type_TYPE_STRING, p) }

func series(r store.Range) *store.Origin {
	return Text(store.Properties{TimeSeries: true, Retained: r})
}

// Check fails the test for an error.
func (f *Fixture) Check(err error) {
	f.T.Helper()
	if err != nil {
		f.T.Fatal(err)
	}
}

// Same fails the test for a difference.
func (f *Fixture) Same(got []string, want ...string) {
	f.T.Helper()
	if !slices.Equal(got, want) {
		f.T.Fatalf("got %.60q, want %.60q", got, want)
	}
}

// Records reads "path=value", and "path" for a removal.
func (f *Fixture) Records(o *store.Origin, pairs ...string) []store.Record {
	records := make([]store.Record, len(pairs))
	for i, pair := range pairs {
		path, value, isValue := strings.Cut(pair, "=")
		if records[i].Entry = (store.Entry{Path: path, Origin: o, Stamp: store.Stamp{Millis: f.Now}}); isValue {
			records[i].Value = []byte(value)
		} else {
			records[i].Origin = o.Marker()
		}
	}
	return records
}

// Put commits Records.
func (f *Fixture) Put(o *store.Origin, pairs ...string) {
	f.T.Helper()
	f.Check(f.OpenLog(f.T.Context(), o.Log, o.Service, nil))
	f.Check(f.Commit(f.T.Context(), o.Log, f.Records(o, pairs...)))
}

func show(records []store.Record) (pairs []string) {
	for _, r := range records {
		switch {
		case r.Origin == nil:
			pairs = append(pairs, "gone")
		case r.Origin.Removes():
			pairs = append(pairs, r.Path)
		default:
			pairs = append(pairs, r.Path+"="+string(r.Value))
		}
	}
	return pairs
}

func (f *Fixture) read(entries []store.Entry) []string {
	f.T.Helper()
	records, err := f.Read(f.T.Context(), entries)
	f.Check(err)
	return show(records)
}

func (f *Fixture) scan(prefix, after string) (entries []store.Entry) {
	f.T.Helper()
	f.Check(f.Sync(f.T.Context()))
	f.Check(f.Scan(f.T.Context(), prefix, after, func(e store.Entry) bool {
		entries = append(entries, e)
		return true
	}))
	return entries
}

// Values gives every topic as "path=value".
func (f *Fixture) Values() []string {
	f.T.Helper()
	return f.read(f.scan("", ""))
}

// History gives some events of a time series as "path=value".
func (f *Fixture) History(path string, q store.Query) []string {
	f.T.Helper()
	f.Check(f.Sync(f.T.Context()))
	entries, err := f.Events(f.T.Context(), path, q)
	f.Check(err)
	return f.read(entries)
}

func (f *Fixture) removed(prefix string) (paths []string) {
	f.T.Helper()
	f.Check(f.Sync(f.T.Context()))
	f.Check(f.Removals(f.T.Context(), prefix, func(e store.Entry) { paths = append(paths, e.Path) }))
	slices.Sort(paths)
	return paths
}

func (f *Fixture) head(path string) store.Head {
	f.T.Helper()
	h, err := f.Head(path)
	f.Check(err)
	return h
}

// anyCommits holds the store to a map, through commits that mix values, removals and changes of range, and restarts.
func anyCommits(f *Fixture) {
	random := rand.New(rand.NewPCG(1, 2))
	kinds := map[string][]*store.Origin{
		"plain": {Text(store.Properties{}), series(store.Range{Limit: 1})},
		"limit": {series(store.Range{Limit: 4})},
		"last":  {series(store.Range{Last: 30 * time.Millisecond}), series(store.Range{Last: 20 * time.Millisecond})},
	}
	type event struct {
		pair   string
		millis int64
	}
	model := map[string][]event{}
	for round := range 150 {
		kind := []string{"plain", "limit", "last"}[random.IntN(3)]
		// A range only narrows: what a wider one shows of events that were out of range is up to the engine.
		o, pairs := kinds[kind][min(round/75, len(kinds[kind])-1)], []string(nil)
		f.Now += random.Int64N(8)
		for i := range 1 + random.IntN(8) {
			path := fmt.Sprint(kind, "/", random.IntN(3))
			if random.IntN(12) == 0 && model[path] != nil {
				pairs = append(pairs, path)
				delete(model, path)
				continue
			}
			pair := fmt.Sprintf("%s=%d.%d%s", path, round, i, strings.Repeat(" ", 3000*random.IntN(2)))
			events := append(model[path], event{pair, f.Now})
			for !o.Retained.Holds(len(events), f.Now-events[0].millis) {
				events = events[1:]
			}
			pairs, model[path] = append(pairs, pair), events
		}
		f.Put(o, pairs...)
		if f.Same(show(f.takeHeard()), pairs...); random.IntN(25) == 0 {
			f.Restart()
		}
		entries := f.scan("", "")
		if len(entries) != len(model) || f.Count() != len(model) {
			f.T.Fatalf("round %d: %d topics are listed and %d counted, want %d", round, len(entries), f.Count(), len(model))
		}
		for _, e := range entries {
			var want []string
			for _, event := range model[e.Path] {
				want = append(want, event.pair)
			}
			if f.Same(f.read([]store.Entry{e}), want[len(want)-1]); e.Origin.TimeSeries {
				f.Same(f.History(e.Path, store.Query{}), want...)
			}
		}
	}
}
