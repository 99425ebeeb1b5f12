package topic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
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
			if len(feed) == 0 || len(run) == maxBatchMessages {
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
	handle, err := st.ensure(ctx)
	if err != nil {
		return err
	}
	return st.reach(ctx, handle.CachedInfo())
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
	known := slices.Collect(maps.Values(s.streams))
	s.mu.Unlock()
	infos, err := s.listStreams(ctx)
	if err != nil {
		return fmt.Errorf("the topic store does not answer: %w", err)
	}
	for _, info := range infos {
		st := s.streamNamed(info.Config.Name)
		known = slices.DeleteFunc(known, func(other *stream) bool { return other == st })
		err = errors.Join(err, st.reach(ctx, info))
	}
	// What is not listed has no leader just now, or went with its server.
	for _, st := range known {
		err = errors.Join(err, st.open(ctx))
	}
	return err
}

// reach waits for the index to get as far as info, and reads what it has missed if the feed does not bring it there.
func (st *stream) reach(ctx context.Context, info *jetstream.StreamInfo) error {
	s, goal := st.store, info.State.LastSeq
	var seen uint64
	for moved := time.Now(); ; time.Sleep(time.Millisecond) {
		s.mu.Lock()
		epoch, last := st.epoch, st.last
		s.mu.Unlock()
		if last != seen {
			seen, moved = last, time.Now()
		}
		if epoch != epochOf(info) || last >= goal || time.Since(moved) > feedPatience || ctx.Err() != nil {
			break
		}
	}
	st.hearing.Lock()
	defer st.hearing.Unlock()
	if st.epoch == epochOf(info) && st.last == goal {
		st.checked = time.Now()
		return nil
	}
	// Also when the index is ahead: that is either news or a stream that has started over.
	return st.catchUp(ctx, goal)
}

// catchUp reads the stream into the index as far as a sequence. Subscribers cannot have all that was missed, so they
// are told to resume. It needs st.hearing.
func (st *stream) catchUp(ctx context.Context, through uint64) error {
	s := st.store
	handle, err := st.ensure(ctx)
	if err != nil {
		return err
	}
	info := handle.CachedInfo()
	if info.Cluster != nil && info.Cluster.RaftGroup != "" && info.Cluster.Leader == "" {
		return fmt.Errorf("the stream %s has no leader", st.name)
	}
	through = min(through, info.State.LastSeq)
	interrupt := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.endSubscriptions(ErrInterrupted)
	}
	// After a long absence the markers of removed topics may have expired unseen.
	absent := through > st.last && !s.node.OwnsStore() && time.Since(st.checked) > markerLife/2
	if st.epoch != epochOf(info) || info.State.LastSeq < st.last || absent {
		if st.last > 0 {
			interrupt()
		}
		st.startOver(epochOf(info))
	}
	if through > st.last {
		// Afterwards too, for whoever subscribed in the meantime.
		interrupt()
		defer interrupt()
		if info.State.Msgs > 0 {
			if err := st.replay(ctx, handle, through); err != nil {
				return fmt.Errorf("read the stream %s: %w", st.name, err)
			}
		}
		st.apply([]record{{stamp: stamp{sequence: through}}})
	}
	st.checked = time.Now()
	return nil
}

func (st *stream) startOver(epoch string) {
	s := st.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if st.last > 0 {
		for _, e := range s.topics {
			if e.stream == st && e.pending > 0 {
				e.events, e.stored = nil, false
			} else if e.stream == st {
				s.drop(e)
			}
		}
	}
	st.epoch, st.last = epoch, 0
}

// replay puts the stored messages, without their values, into the index.
func (st *stream) replay(ctx context.Context, handle jetstream.Stream, through uint64) error {
	setup, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	consumer, err := handle.CreateConsumer(setup, jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: st.last + 1, AckPolicy: jetstream.AckNonePolicy,
		HeadersOnly: true, MemoryStorage: true, Replicas: 1, InactiveThreshold: 2 * cluster.RequestTimeout,
	})
	if err != nil {
		return err
	}
	d, pending := decoder{}, consumer.CachedInfo().NumPending
	var delivered uint64
	var run []record
	for pending > 0 && st.last < through {
		if err := ctx.Err(); err != nil {
			return err
		}
		messages, err := consumer.Fetch(int(min(pending, 8192)), jetstream.FetchMaxWait(time.Second))
		if err != nil {
			return err
		}
		run = run[:0]
		for m := range messages.Messages() {
			meta, err := m.Metadata()
			if delivered++; err != nil || meta.Sequence.Consumer != delivered {
				return errors.New("a message was lost on the way")
			}
			if pending = meta.NumPending; meta.Sequence.Stream > through {
				pending = 0
				continue
			}
			size, _ := strconv.Atoi(m.Headers().Get(nats.MsgSize)) // it only sizes reads
			run = append(run, d.decode(strings.TrimPrefix(m.Subject(), st.prefix), m.Headers().Get(header), meta.Sequence.Stream, size))
		}
		st.replayed(run)
		if len(run) == 0 && pending > 0 {
			// The rest was replaced since it was counted, or the server is away.
			info, err := consumer.Info(context.WithoutCancel(ctx))
			if err != nil {
				return err
			}
			if pending = info.NumPending; info.Delivered.Consumer != delivered {
				return errors.New("a message was lost on the way")
			}
		}
	}
	return nil
}

// replayed is apply for records without values, which no subscriber may see.
func (st *stream) replayed(run []record) {
	s := st.store
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range run {
		s.note(st, &run[i])
		st.last = run[i].sequence
	}
	s.endSubscriptions(ErrInterrupted)
}
