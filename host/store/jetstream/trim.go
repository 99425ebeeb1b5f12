package jetstream

import (
	"context"
	"errors"
	"iter"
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

// noteCut needs index.mu.
func (l *logIndex) noteCut(e *entry, cut uint64) {
	if delete(l.excess, e); e.first() > cut {
		l.noteExcess(e)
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
// one with a longer range, can hold that back. Series that have waited too long for it are purged by subject, which has the
// server search the stream each time, so one purge takes as large a branch of the tree as it can.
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
	overdue := st.overdueSeries(cut)
	for _, e := range overdue {
		if err := st.loadSeries(ctx, e.path, 0); err != nil {
			return err
		}
	}
	for subject, before := range st.planPurges(overdue, epoch) {
		if err := st.purge(ctx, subject, before); err != nil {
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
			l.noteCut(e, cut)
		} else if time.Since(x.since) > min(max(e.origin.Retained.Last/4, 2*trimInterval), maxTrimDelay) {
			overdue = append(overdue, e)
		}
	}
	return overdue
}

// planPurges gives subjects, with a sequence for each, whose purging takes the excess of some series.
func (st *stream) planPurges(overdue []*entry, epoch string) map[string]uint64 {
	l := st.indexed
	st.store.index.mu.Lock()
	defer st.store.index.mu.Unlock()
	if len(overdue) == 0 || l.Epoch != epoch {
		return nil
	}
	needed := map[string]uint64{} // the lowest sequence in each branch
	for e := range l.entries {
		for branch := range branches(e.path) {
			if lowest, found := needed[branch]; !found || e.first() < lowest {
				needed[branch] = e.first()
			}
		}
	}
	purges := map[string]uint64{}
	for _, e := range overdue {
		x := l.excess[e]
		if x.before == 0 { // it has been removed, or had no excess once it was read
			delete(l.excess, e)
			continue
		}
		subject, cut := st.subject(e.path), e.first()
		for branch := range branches(e.path) {
			if needed[branch] >= x.before {
				subject, cut = st.subject(branch)+".>", needed[branch]
				break
			}
		}
		purges[subject] = cut
		l.noteCut(e, cut)
	}
	return purges
}

// branches gives the paths above a path, from the top.
func branches(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range len(path) {
			if path[i] == '/' && !yield(path[:i]) {
				return
			}
		}
	}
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
