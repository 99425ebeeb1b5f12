package jetstream

import (
	"context"
	"fmt"
	"maps"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/store"
)

// fence stops a holder that was frozen past its lease. Each holder stores its term on the service's fence subject, and
// the server takes a commit only while that is still the subject's last message.
type fence struct {
	subject  string
	lease    *lease
	sequence uint64
}

// OpenLog creates a log if need be. With a lease, no earlier holder of it can write the service's topics once this returns.
func (s *Store) OpenLog(ctx context.Context, log store.Log, service string, held store.Lease) error {
	ctx, cancel := s.during(ctx)
	defer cancel()
	st := s.stream(log)
	if err := st.sync(ctx); err != nil || held == nil {
		return withCause(ctx, err)
	}
	l, ours := held.(*lease)
	if !ours {
		return store.ErrFenced
	}
	f := &fence{subject: st.prefix + "fence." + Token(service), lease: l}
	if err := st.raise(ctx, f); err != nil {
		return withCause(ctx, err)
	}
	st.committing.Lock()
	maps.DeleteFunc(st.fences, func(l store.Lease, _ *fence) bool { return cond.Closed(l.Lost()) })
	st.fences[held] = f
	st.committing.Unlock()
	// The last holder may have written until now, and the order of its values counts.
	return withCause(ctx, st.sync(ctx))
}

// raise makes the fence's term the last on its subject, and notes that message's sequence.
func (st *stream) raise(ctx context.Context, f *fence) error {
	for !cond.Closed(f.lease.Lost()) {
		m, err := st.client.askLeader(ctx, st.name, lookup{LastFor: f.subject})
		var term uint64
		if err == nil && m.sequence != 0 {
			term, err = strconv.ParseUint(string(m.data), 10, 64)
		}
		switch {
		case err != nil:
			return fmt.Errorf("read the fence %s: %w", f.subject, explain(err))
		case term > f.lease.term:
			return store.ErrFenced
		case term == f.lease.term:
			f.sequence = m.sequence
			return nil
		}
		if _, err := st.writeFence(ctx, f.subject, strconv.AppendUint(nil, f.lease.term, 10), m.sequence); err != nil && !isConflict(err) {
			return fmt.Errorf("write the fence %s: %w", f.subject, explain(err))
		}
	}
	return store.ErrFenced
}

func (st *stream) writeFence(ctx context.Context, subject string, term []byte, replaces uint64) (uint64, error) {
	m := &nats.Msg{Subject: subject, Header: nats.Header{}, Data: term}
	condition{sequence: replaces}.set(m.Header)
	return st.write(ctx, m, make([]store.Record, 1))
}

// moveFences writes anew the fences that lie before a sequence, so that the stream can be cut there. It gives how far that
// is safe. A holder on another host has one commit refused, and finds its term again.
func (st *stream) moveFences(ctx context.Context, cut uint64) (uint64, error) {
	info, err := st.info(ctx, jetstream.WithSubjectFilter(st.prefix+"fence.*"))
	if err != nil {
		return 0, err
	}
	for subject := range info.State.Subjects {
		m, err := st.client.askLeader(ctx, st.name, lookup{LastFor: subject})
		if err != nil {
			return 0, err
		}
		// A store that is full takes no fence, and is in most need of trimming.
		if m.sequence != 0 && m.sequence < cut && st.moveFence(ctx, m) != nil {
			cut = m.sequence
		}
	}
	return cut, nil
}

func (st *stream) moveFence(ctx context.Context, m message) error {
	st.committing.Lock()
	defer st.committing.Unlock()
	sequence, err := st.writeFence(ctx, m.subject, m.data, m.sequence)
	for _, f := range st.fences {
		if err == nil && f.sequence == m.sequence && f.subject == m.subject {
			f.sequence = sequence
		}
	}
	return err
}
