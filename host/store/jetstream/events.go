package jetstream

import (
	"context"
	"time"

	"github.com/sluice-gateway/sluice/host/store"
)

// The server searches a whole stream to find one series. Once so many have been asked for, each soon after the one
// before, it is cheaper to read them all.
const (
	singleLoads = 8
	burstPause  = time.Second
)

// seriesLoads is the state of a stream's reading of unread events. It is guarded by index.mu.
type seriesLoads struct {
	running bool
	ended   time.Time
	burst   int
}

// Events gives some of the events that a time series retains, oldest first.
func (s *Store) Events(ctx context.Context, path string, q store.Query) ([]store.Entry, error) {
	for {
		entries, unreadIn := s.pickEvents(path, q)
		if unreadIn == "" {
			return entries, nil
		}
		if err := s.stream(unreadIn).loadSeries(ctx, path, q.After); err != nil {
			return nil, err
		}
	}
}

// pickEvents answers from the index, or gives the log that has to be read first. It takes x.mu.
func (x *index) pickEvents(path string, q store.Query) (entries []store.Entry, unreadIn store.Log) {
	x.mu.Lock()
	defer x.mu.Unlock()
	e := x.topics[path]
	if !e.exists() || e.origin.DontRetain {
		return nil, ""
	}
	known := e.series
	if known == nil {
		known = &series{events: []event{e.latest}}
	}
	events, partial := known.pick(q)
	if partial {
		return nil, e.log.Log
	}
	entries = make([]store.Entry, len(events))
	for i, ev := range events {
		entries[i] = e.describe(ev)
	}
	return entries, ""
}

// seriesLoad gathers the unread events of one series.
type seriesLoad struct {
	entry *entry
	// into is what the index had, and through how far that was unread.
	into    *series
	through uint64
	read    series
	excess  bool
}

// loadSeries brings a series' unread events after a sequence into the index. The reading goes on if ctx ends, so that it
// ends even if it takes longer than any caller waits.
func (st *stream) loadSeries(ctx context.Context, path string, after uint64) error {
	x := st.store.index
	x.mu.Lock()
	defer x.mu.Unlock()
	unread := func(e *entry) bool {
		return e != nil && e.log == st.indexed && e.series != nil && e.series.unread > after
	}
	if err := x.mu.Wait(ctx, func() bool { return !st.loads.running || !unread(x.topics[path]) }); err != nil || !unread(x.topics[path]) {
		return err
	}
	r, wanted := st.replay(st.subject(path), after), map[*entry]struct{}{x.topics[path]: {}}
	if st.loads.burst++; time.Since(st.loads.ended) > burstPause {
		st.loads.burst = 1
	} else if st.loads.burst > singleLoads {
		r, wanted = st.replayAll(after), st.indexed.entries
	}
	loads := map[string]*seriesLoad{}
	for e := range wanted {
		if unread(e) {
			loads[e.path] = &seriesLoad{entry: e, into: e.series, through: e.series.unread, read: series{unread: after}}
		}
	}
	var done bool
	var failed error
	st.loads.running = true
	go func() {
		err := withCause(st.store.life, readSeries(st.store.life, r, loads))
		x.mu.Change(func() {
			if done, failed, st.loads.running, st.loads.ended = true, err, false, time.Now(); err == nil {
				for _, load := range loads {
					load.merge()
				}
			}
		})
	}()
	if err := x.mu.Wait(ctx, func() bool { return done }); err != nil {
		return err
	}
	return failed
}

func readSeries(ctx context.Context, r *replay, loads map[string]*seriesLoad) error {
	var through uint64
	for _, load := range loads {
		through = max(through, load.through)
	}
	return r.run(ctx, through, func(run []store.Record) error {
		for i := range run {
			r := &run[i]
			switch load := loads[r.Path]; {
			case load == nil || r.Origin == nil || r.Sequence > load.through:
			case r.Origin.Removes():
				load.read = series{}
			case load.read.add(eventOf(&r.Stamp), r.Origin.Retained):
				load.excess = true
			}
		}
		return nil
	})
}

// merge puts what was read before what the index has, unless the topic has moved past it. It needs index.mu.
func (l *seriesLoad) merge() {
	e := l.entry
	if e.series != l.into || e.series.unread != l.through {
		return
	}
	for _, ev := range e.series.events {
		l.excess = l.read.add(ev, e.origin.Retained) || l.excess
	}
	if *e.series = l.read; l.excess {
		e.log.noteExcess(e)
	}
}
