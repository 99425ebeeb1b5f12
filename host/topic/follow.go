package topic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// feedPatience is how long the index may stand still, short of its stream, before the rest counts as lost.
const feedPatience = time.Second

// numbered gives the records of a write their sequences, given the last.
func numbered(records []record, sequence uint64) []record {
	for i := len(records) - 1; i >= 0; i-- {
		records[i].sequence = sequence
		sequence = records[i].follows()
	}
	return records
}

// hear takes a run of consecutive messages. Every message of a stream is heard, so a jump in sequence is a loss.
func (st *stream) hear(run []record) {
	st.hearing.Lock()
	defer st.hearing.Unlock()
	if before := run[0].follows(); st.epoch == "" || before > st.last || before == 0 && st.last > 0 {
		if err := st.catchUp(st.store.life, before); err != nil {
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
