package topic

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/cluster"
)

const (
	// feedBacklog is how many republished messages may wait for the index. More are dropped, and found missing.
	feedBacklog = 1 << 17
	// feedPatience is how long a stored message may take to be heard before it counts as lost.
	feedPatience = time.Second
)

// follow hears what every host stores, through one NATS subscription. A consumer would not do: a last-value stream
// drops a value as it stores the next, whether or not it was delivered.
func (s *Store) follow() error {
	feed, prefix := make(chan *nats.Msg, feedBacklog), s.node.Subject("live.")
	subscription, err := s.conn.ChanSubscribe(prefix+">", feed)
	if err != nil {
		return err
	}
	s.workers.Go(func() {
		defer func() { _ = subscription.Unsubscribe() }()
		var st *stream
		var run []record
		flush := func() {
			if len(run) > 0 {
				st.hear(run)
				clear(run)
				run = run[:0]
			}
		}
		for d := (decoder{}); ; {
			var m *nats.Msg
			select {
			case <-s.life.Done():
				return
			case m = <-feed:
			}
			name := m.Header.Get(jetstream.StreamHeader)
			if sequence, err := strconv.ParseUint(m.Header.Get(jetstream.SequenceHeader), 10, 64); err == nil {
				if len(run) == 0 || name != st.name || sequence != run[len(run)-1].sequence+1 {
					flush()
					st = s.streamNamed(name)
				}
				r := d.decode(strings.TrimPrefix(m.Subject, prefix), m.Header.Get(header), sequence, len(m.Data))
				r.value = m.Data
				run = append(run, r)
			}
			if len(feed) == 0 || len(run) == s.node.MaxBatch() {
				flush()
			}
		}
	})
	return s.conn.FlushTimeout(cluster.RequestTimeout)
}

// hear takes a run of consecutive messages. Every message of a stream is heard, so a jump in sequence is a loss.
func (st *stream) hear(run []record) {
	st.hearing.Lock()
	defer st.hearing.Unlock()
	if first := run[0].sequence; st.epoch == "" || first > st.last+1 || first == 1 && st.last > 0 {
		if err := st.catchUp(st.store.life, first-1); err != nil {
			// The run is dropped, so the next message or the next check finds the same gap.
			st.store.log.Debug("could not catch up with a topic stream", "stream", st.name, "error", err)
			return
		}
	}
	st.apply(run)
}

// open creates a stream if need be, and makes the index know it.
func (st *stream) open(ctx context.Context) error {
	_, before := st.position()
	handle, err := st.ensure(ctx)
	if err != nil {
		return err
	}
	return st.reach(ctx, handle.CachedInfo(), before)
}

func (st *stream) position() (epoch string, last uint64) {
	st.store.mu.Lock()
	defer st.store.mu.Unlock()
	return st.epoch, st.last
}

// load reads the index of every stream.
func (s *Store) load(ctx context.Context) error {
	infos, err := s.listStreams(ctx)
	if err != nil {
		return err
	}
	for _, info := range infos {
		st := s.streamNamed(info.Config.Name)
		if _, err := st.ensure(ctx); err != nil {
			return err
		}
		st.hearing.Lock()
		err := st.catchUp(ctx, info.State.LastSeq)
		st.hearing.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// synchronize returns once the index knows all that any host had stored when it was called.
func (s *Store) synchronize(ctx context.Context) error {
	if s.node.OwnsStore() {
		return nil
	}
	s.mu.Lock()
	known := map[*stream]uint64{}
	for _, st := range s.streams {
		known[st] = st.last
	}
	s.mu.Unlock()
	infos, err := s.listStreams(ctx)
	if err != nil {
		return fmt.Errorf("the topic store does not answer: %w", err)
	}
	for _, info := range infos {
		st := s.streamNamed(info.Config.Name)
		err = errors.Join(err, st.reach(ctx, info, known[st]))
		delete(known, st)
	}
	// What is not listed has no leader just now, or went with its server.
	for st := range known {
		err = errors.Join(err, st.open(ctx))
	}
	return err
}

// reach waits for the index to get as far as info, and reads what it has missed if the feed does not bring it there.
// before is where the index was when info was asked for: a stream that is short of that has started over.
func (st *stream) reach(ctx context.Context, info *jetstream.StreamInfo, before uint64) error {
	goal, current := info.State.LastSeq, epochOf(info)
	var seen uint64
	for moved := time.Now(); ; time.Sleep(time.Millisecond) {
		epoch, last := st.position()
		if last != seen {
			seen, moved = last, time.Now()
		}
		if epoch != "" && epoch != current || last >= goal || time.Since(moved) > feedPatience || ctx.Err() != nil {
			break
		}
	}
	st.hearing.Lock()
	defer st.hearing.Unlock()
	if st.epoch == current && before <= goal && goal <= st.last {
		st.checked = time.Now()
		return nil
	}
	return st.catchUp(ctx, goal)
}
