package jetstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/store"
)

const (
	// checkInterval is how often a host looks for a lost message that no later one has given away.
	checkInterval = 2 * time.Second
	// feedTimeout is how long the index may stand still, short of its stream, before the rest counts as lost.
	feedTimeout = time.Second
)

// stream is a running host's side of a log.
type stream struct {
	logStream
	store *Store

	// hearing keeps the stream's messages in order on their way to the index and the listeners. It comes before
	// store.telling and index.mu. The position in indexed changes only under it.
	hearing sync.Mutex
	indexed *logIndex
	checked time.Time // when the index was last known to be at the end

	// committing is held during a commit, and guards fences.
	committing sync.Mutex
	fences     map[store.Lease]*fence

	replicated atomic.Bool
	written    atomic.Bool  // by this host, which then trims it
	overdue    atomic.Int32 // counts the writes whose answers are late
	full       atomic.Pointer[refusedWrite]
	loads      seriesLoads
}

// stream gives this host's side of a log, which need not exist yet.
func (s *Store) stream(log store.Log) *stream {
	s.streamsMu.Lock()
	defer s.streamsMu.Unlock()
	st := s.streams[log]
	if st == nil {
		st = &stream{logStream: s.client.logStream(log), store: s, indexed: newLogIndex(log), fences: map[store.Lease]*fence{}}
		s.streams[log] = st
	}
	return st
}

func (s *Store) allStreams() []*stream {
	s.streamsMu.Lock()
	defer s.streamsMu.Unlock()
	return slices.Collect(maps.Values(s.streams))
}

func (st *stream) position() store.Position {
	st.store.index.mu.Lock()
	defer st.store.index.mu.Unlock()
	return st.indexed.Position
}

// Listen has l told where each log stands, and of every record from then on.
func (s *Store) Listen(l store.Listener) {
	s.telling.Lock()
	defer s.telling.Unlock()
	s.listeners = append(s.listeners, l)
	for _, st := range s.allStreams() {
		if p := st.position(); p.Epoch != "" {
			l.Skipped(p)
		}
	}
}

// load fills the index at the start.
func (s *Store) load(ctx context.Context) error {
	if err := s.feed.subscribe(); err != nil {
		return err
	}
	infos, err := s.client.listLogs(ctx)
	if err != nil {
		return err
	}
	for _, info := range infos {
		st := s.stream(s.client.logOf(info.Config.Name))
		st.hearing.Lock()
		err := st.catchUp(ctx, info.State.LastSeq)
		st.hearing.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) check(ctx context.Context) error {
	s.forgetMarkers()
	return s.Sync(ctx)
}

// Sync returns once listeners have heard all that any host had committed when it was called.
func (s *Store) Sync(ctx context.Context) error {
	ctx, cancel := s.during(ctx)
	defer cancel()
	known := map[*stream]uint64{}
	for _, st := range s.allStreams() {
		known[st] = st.position().Sequence
	}
	infos, err := s.client.listLogs(ctx)
	if err != nil {
		return fmt.Errorf("the topic store does not answer: %w", withCause(ctx, explain(err)))
	}
	for _, info := range infos {
		st := s.stream(s.client.logOf(info.Config.Name))
		err = errors.Join(err, st.reach(ctx, info, known[st]))
		delete(known, st)
	}
	// What is not listed has no leader just now, or went with its server.
	for st := range known {
		err = errors.Join(err, st.sync(ctx))
	}
	return withCause(ctx, err)
}

// withCause gives store.ErrClosed for an error that the closing of the store has caused.
func withCause(ctx context.Context, err error) error {
	if err != nil && errors.Is(context.Cause(ctx), store.ErrClosed) {
		return store.ErrClosed
	}
	return err
}

// sync creates the stream if need be, and brings the index to its end.
func (st *stream) sync(ctx context.Context) error {
	before := st.position().Sequence
	info, err := st.ensure(ctx)
	if err != nil {
		return err
	}
	return st.reach(ctx, info, before)
}

// reach waits for the index to get as far as info, and reads what it has missed if the feed does not bring it there.
// before is where the index was when info was asked for: a stream that is short of that has started over.
func (st *stream) reach(ctx context.Context, info *jetstream.StreamInfo, before uint64) error {
	goal, epoch, at := info.State.LastSeq, epochOf(info), &st.indexed.Position
	st.replicated.Store(info.Config.Replicas > 1)
	mu := &st.store.index.mu
	mu.Lock()
	for moving := true; moving && at.Sequence < goal && (at.Epoch == "" || at.Epoch == epoch); {
		seen := *at
		brief, cancel := context.WithTimeout(ctx, feedTimeout)
		moving = mu.Wait(brief, func() bool { return *at != seen }) == nil
		cancel()
	}
	mu.Unlock()

	st.hearing.Lock()
	defer st.hearing.Unlock()
	if at.Epoch == epoch && before <= goal && goal <= at.Sequence {
		st.checked = time.Now()
		return nil
	}
	return st.catchUp(ctx, goal)
}

// hear takes the records of a write, given the sequence of the last. Every write is heard, so a jump in sequence is a loss.
func (st *stream) hear(records []store.Record, last uint64) {
	s, at := st.store, &st.indexed.Position
	st.hearing.Lock()
	defer st.hearing.Unlock()
	before := last - uint64(len(records))
	if at.Epoch == "" || before > at.Sequence || before == 0 && at.Sequence > 0 {
		if err := st.catchUp(s.life, before); err != nil {
			// The records are dropped, so the next write or the next check finds the same gap.
			s.client.log.Debug("could not catch up with a topic stream", "stream", st.name, "error", err)
			return
		}
	}
	if last <= at.Sequence || before > at.Sequence {
		return
	}
	records = records[at.Sequence-before:]

	s.telling.RLock()
	defer s.telling.RUnlock()
	s.index.mu.Change(func() {
		for i := range records {
			records[i].Sequence = at.Sequence + 1
			s.note(st.indexed, &records[i], true)
		}
	})
	for _, l := range s.listeners {
		l.Heard(st.log, records)
	}
}

// catchUp reads the stream into the index at least as far as a sequence, and tells the listeners where that has led.
// It needs st.hearing.
func (st *stream) catchUp(ctx context.Context, through uint64) error {
	s, at := st.store, &st.indexed.Position
	info, err := st.ensure(ctx)
	if err == nil {
		err = checkLeader(info)
	}
	if err != nil {
		return err
	}
	st.replicated.Store(info.Config.Replicas > 1)
	through = min(through, info.State.LastSeq)

	s.telling.RLock()
	defer s.telling.RUnlock()
	// After a long absence the markers of removed topics may have expired unseen.
	absent := through > at.Sequence && time.Since(st.checked) > store.MarkerLife/2
	afresh := at.Epoch != epochOf(info) || info.State.LastSeq < at.Sequence || absent
	if afresh && at.Sequence > 0 || through > at.Sequence {
		defer func() {
			for _, l := range s.listeners {
				l.Skipped(*at)
			}
		}()
	}
	if afresh {
		s.reset(st.indexed, epochOf(info))
	}
	if through > at.Sequence && info.State.Msgs > 0 {
		if through, err = st.readMissed(ctx, through); err != nil {
			return err
		}
	}
	s.index.mu.Change(func() { at.Sequence = max(at.Sequence, through) })
	st.checked = time.Now()
	return nil
}

// readMissed puts stored messages into the index, and gives how far it went. An empty index takes only each topic's last.
func (st *stream) readMissed(ctx context.Context, through uint64) (uint64, error) {
	r := st.replayAll(st.indexed.Sequence)
	r.latestOnly = r.after == 0 && st.indexed.entries != nil
	if err := r.open(ctx); err != nil {
		return 0, err
	}
	defer r.close()
	if r.latestOnly {
		// A series that has gone on since would be left out otherwise.
		info, err := st.info(ctx)
		if err != nil {
			return 0, err
		}
		through = info.State.LastSeq
	}
	return through, r.read(ctx, through, func(run []store.Record) error {
		st.store.index.mu.Change(func() {
			for i := range run {
				st.store.note(st.indexed, &run[i], false)
			}
		})
		return nil
	})
}
