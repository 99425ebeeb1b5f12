package jetstream

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/store"
)

// maxProbeInterval ends the doubling of the time between probes.
const maxProbeInterval = 30 * time.Second

var errNoAnswer = errors.New("NATS has not confirmed a write, which may or may not be stored")

// write sends m, which completes a write of records, and gives its sequence.
//
// A write that is given up is sent again, so this has no timeout: it waits for as long as the answer can still come. That is
// until the connection breaks, or a probe is answered first. A stream answers in order, however slow its disk is.
func (st *stream) write(ctx context.Context, m *nats.Msg, records []store.Record) (uint64, error) {
	f, conn := st.store.feed, st.client.conn
	reconnects, interval := conn.Stats().Reconnects, requestTimeout+transferTime(valueBytes(records))
	w, err := f.send(st.log, m, records)
	if err != nil {
		return 0, err
	}
	writes, probeAt := []*write{w}, time.Now().Add(interval)
	for {
		brief, cancel := context.WithTimeout(ctx, beatInterval/4)
		err = f.mu.Await(brief, func() bool { return slices.ContainsFunc(writes, (*write).isAnswered) })
		cancel()
		if err == nil || ctx.Err() != nil || !conn.IsConnected() || conn.Stats().Reconnects != reconnects {
			break
		}
		if time.Now().Before(probeAt) {
			continue
		}
		// A stored probe is one more sync for a server that is slow already. With no replicas, a refusal comes in its turn too,
		// and also from a server that can store nothing.
		probeAt, interval = time.Now().Add(interval), min(2*interval, maxProbeInterval)
		m := st.probe()
		if !st.replicated.Load() {
			condition{sequence: math.MaxInt64}.set(m.Header)
		}
		if probe, err := f.send(st.log, m, make([]store.Record, 1)); err == nil {
			if writes = append(writes, probe); len(writes) == 2 {
				st.overdue.Add(1)
				defer st.overdue.Add(-1)
			}
		}
	}
	err = f.finish(w)
	dropped := false
	for _, probe := range writes[1:] {
		dropped = isConflict(f.finish(probe)) || dropped
	}
	switch {
	case !errors.Is(err, errNoAnswer):
		return w.last, err
	case dropped:
		return 0, errDropped
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case !conn.IsConnected():
		return 0, errDown
	}
	return 0, err
}

// probe is a message that only takes up a sequence.
func (st *stream) probe() *nats.Msg {
	return &nats.Msg{Subject: st.prefix + "probe", Header: nats.Header{jetstream.MsgTTLHeader: {shortestLife}}}
}

// refusedWrite is the last write to a stream, if it seems to have found no room.
type refusedWrite struct {
	err error
	at  time.Time
}

func (st *stream) noteRoom(err error) {
	if err == nil {
		st.full.Store(nil)
	} else if errors.Is(err, errFull) || errors.Is(err, errDropped) {
		st.full.Store(&refusedWrite{err, time.Now()})
	}
}

// checkRoom tells of a stream that is full. It tries a probe if no commit has tried for a while, since none may come.
func (st *stream) checkRoom(ctx context.Context) error {
	if refused := st.full.Load(); refused != nil && time.Since(refused.at) > requestTimeout {
		ctx, cancel := context.WithTimeout(ctx, beatTimeout)
		defer cancel()
		_, err := st.write(ctx, st.probe(), make([]store.Record, 1))
		st.noteRoom(explain(err))
	}
	if refused := st.full.Load(); refused != nil {
		return refused.err
	}
	return nil
}
