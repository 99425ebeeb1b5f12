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

var errLost = errors.New("a message was lost on the way")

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
				e.events, e.stored, e.order, e.sequence = nil, false, Order{}, 0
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
	// It also goes by itself, so a failure to delete it is no matter.
	defer func() {
		_ = st.store.conn.Publish("$JS.API.CONSUMER.DELETE."+st.name+"."+consumer.CachedInfo().Name, nil)
	}()
	d, pending := decoder{}, consumer.CachedInfo().NumPending
	var delivered uint64
	var run []record
	for pending > 0 && st.last < through {
		if err := ctx.Err(); err != nil {
			return err
		}
		messages, err := consumer.Fetch(int(min(pending, 8192)), jetstream.FetchMaxWait(2*time.Second))
		if err != nil {
			return err
		}
		run = run[:0]
		for m := range messages.Messages() {
			meta, err := m.Metadata()
			if delivered++; err != nil || meta.Sequence.Consumer != delivered {
				return errLost
			}
			if pending = meta.NumPending; meta.Sequence.Stream > through {
				pending = 0
				continue
			}
			size, _ := strconv.Atoi(m.Headers().Get(nats.MsgSize)) // it only sizes reads
			r := d.decode(strings.TrimPrefix(m.Subject(), st.prefix), m.Headers().Get(header), meta.Sequence.Stream, size)
			r.order = parseOrder(m.Headers().Get(orderHeader))
			run = append(run, r)
		}
		st.replayed(run)
		if len(run) == 0 && pending > 0 {
			// The rest was replaced since it was counted, or the server is away.
			info, err := consumer.Info(context.WithoutCancel(ctx))
			if err != nil {
				return err
			}
			if pending = info.NumPending; info.Delivered.Consumer != delivered {
				return errLost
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
