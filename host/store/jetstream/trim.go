package jetstream

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	trimInterval = 2 * time.Second
	// maxTrimDelay bounds how long a series waits for a cut of its whole stream.
	maxTrimDelay = 10 * time.Minute
)

// excess says that a series had events before a sequence that were out of range at some time. The sequence is 0 if the
// index cannot tell yet.
type excess struct {
	before uint64
	since  time.Time
}

// noteExcess needs index.mu.
func (l *logIndex) noteExcess(e *entry) {
	if old, found := l.excess[e]; !found || old.before == 0 && e.first() > 0 {
		l.excess[e] = excess{e.first(), time.Now()}
	}
}

// trim deletes the events that "last" ranges have passed. Readers never see them, so this only frees space. JetStream's
// own MaxAge would count from now, not from the newest event.
func (s *Store) trim(ctx context.Context) (err error) {
	for _, st := range s.allStreams() {
		if st.written.Load() {
			err = errors.Join(err, st.trim(ctx))
		}
	}
	return err
}

// trim cuts the stream before the oldest message that is needed, which costs the server next to nothing. An idle topic, or
// one with a longer range, can hold that back. The series that have waited too long for it are purged one by one, which has
// the server search the stream for each.
func (st *stream) trim(ctx context.Context) error {
	epoch, cut, needed := st.oldestNeeded()
	if !needed {
		return nil
	}
	info, err := st.info(ctx)
	if err != nil || epochOf(info) != epoch {
		return err
	}
	if cut > info.State.FirstSeq {
		if cut, err = st.moveFences(ctx, cut); err != nil {
			return err
		}
		if err := st.purge(ctx, "", cut); err != nil {
			return err
		}
	}
	for _, e := range st.overdueSeries(cut) {
		if err := st.trimSeries(ctx, e, epoch); err != nil {
			return err
		}
	}
	return nil
}

// oldestNeeded gives the lowest sequence that any topic or marker may need, if there is anything to trim.
func (st *stream) oldestNeeded() (epoch string, sequence uint64, _ bool) {
	l := st.indexed
	st.store.index.mu.Lock()
	defer st.store.index.mu.Unlock()
	if len(l.excess) == 0 {
		return "", 0, false
	}
	sequence = l.Sequence
	for e := range l.entries {
		sequence = min(sequence, e.first())
	}
	return l.Epoch, sequence, true
}

// overdueSeries notes a cut, and gives the series that have had an excess beyond it for a quarter of their range.
func (st *stream) overdueSeries(cut uint64) (overdue []*entry) {
	l := st.indexed
	st.store.index.mu.Lock()
	defer st.store.index.mu.Unlock()
	for e, x := range l.excess {
		if x.before != 0 && x.before <= cut {
			if delete(l.excess, e); e.first() > cut {
				l.noteExcess(e)
			}
		} else if time.Since(x.since) > min(max(e.origin.Retained.Last/4, 2*trimInterval), maxTrimDelay) {
			overdue = append(overdue, e)
		}
	}
	return overdue
}

func (st *stream) trimSeries(ctx context.Context, e *entry, epoch string) error {
	if err := st.loadSeries(ctx, e.path, 0); err != nil {
		return err
	}
	var before uint64
	st.store.index.mu.Lock()
	if e.log == st.indexed && e.log.Epoch == epoch {
		before = e.first()
	}
	delete(st.indexed.excess, e)
	st.store.index.mu.Unlock()
	return st.purge(ctx, st.subject(e.path), before)
}

// purge deletes the messages before a sequence, of one subject or of all.
func (st *stream) purge(ctx context.Context, subject string, before uint64) error {
	if before <= 1 { // the server takes 0 for no bound
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 4*requestTimeout)
	defer cancel()
	return st.client.call(ctx, "STREAM.PURGE."+st.name, jetstream.StreamPurgeRequest{Subject: subject, Sequence: before}, new(struct{}))
}
