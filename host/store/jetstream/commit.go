package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/store"
)

// Commit stores records as one atomic batch, and returns once NATS has confirmed it and the listeners have heard it.
func (s *Store) Commit(ctx context.Context, log store.Log, records []store.Record) error {
	if len(records) == 0 {
		return nil
	}
	if len(records) > maxBatch {
		return fmt.Errorf("a commit has %d records, and the limit is %d", len(records), maxBatch)
	}
	ctx, cancel := s.during(ctx)
	defer cancel()
	st := s.stream(log)
	st.committing.Lock()
	defer st.committing.Unlock()
	st.written.Store(true)
	err := withCause(ctx, explain(st.commit(ctx, records)))
	st.noteRoom(err)
	return err
}

func (st *stream) commit(ctx context.Context, records []store.Record) error {
	offset := st.position().Offset
	for i := range records {
		r := &records[i]
		r.Stamp = store.Stamp{Millis: r.Millis, Offset: offset, Size: len(r.Value)}
	}
	// stored has the sequences that the server has told for the topics of conditional records.
	var stored map[string]uint64
	for began, reopened := time.Now(), false; ctx.Err() == nil; {
		conditions, err := st.conditions(records, stored)
		if errors.Is(err, store.ErrConflict) {
			if err = st.sync(ctx); err == nil {
				conditions, err = st.conditions(records, stored)
			}
		}
		if err != nil {
			return err
		}
		m, err := st.stage(records, conditions)
		if err == nil {
			_, err = st.write(ctx, m, records)
		}
		// Neither of the faults that are tried again here has stored anything.
		switch {
		case errors.Is(err, nats.ErrNoResponders) && !reopened:
			if reopened = true; st.sync(ctx) != nil {
				return err
			}
		case isConflict(err) && time.Since(began) < 2*requestTimeout:
			if stored, err = st.renewConditions(ctx, records, conditions); err != nil {
				return err
			}
		default:
			return err
		}
	}
	return ctx.Err()
}

// conditions gives what the server has to check for some records, or the error if this host can tell that they fail.
func (st *stream) conditions(records []store.Record, stored map[string]uint64) (conditions []condition, _ error) {
	x := st.store.index
	x.mu.Lock()
	defer x.mu.Unlock()
	var leases []store.Lease
	for i := range records {
		switch r := &records[i]; {
		case r.Lease != nil && !slices.Contains(leases, r.Lease):
			if leases = append(leases, r.Lease); cond.Closed(r.Lease.Lost()) {
				return nil, store.ErrFenced
			}
			if f := st.fences[r.Lease]; f != nil {
				conditions = append(conditions, condition{i, f.subject, f.sequence})
			}
		case r.Conditional:
			e := x.topics[r.Path]
			if e.exists() != (r.Replaces != 0) || e.exists() && (e.log != st.indexed || e.latest.sequence != r.Replaces) {
				return nil, store.ErrConflict
			}
			sequence, told := stored[r.Path]
			if !told && e != nil && e.log == st.indexed {
				sequence = e.latest.sequence // of a topic, or of its marker
			}
			conditions = append(conditions, condition{record: i, sequence: sequence})
		}
	}
	return conditions, nil
}

// renewConditions finds out why the server has refused a batch. It fails if that is for good.
func (st *stream) renewConditions(ctx context.Context, records []store.Record, refused []condition) (stored map[string]uint64, _ error) {
	for _, c := range refused {
		if c.subject != "" {
			if err := st.raise(ctx, st.fences[records[c.record].Lease]); err != nil {
				return nil, err
			}
		}
	}
	if err := st.sync(ctx); err != nil {
		return nil, err
	}
	if _, err := st.conditions(records, nil); err != nil {
		return nil, err
	}
	// Markers, and values that are not retained, do not leave the server and the index at the same time.
	stored = map[string]uint64{}
	for _, c := range refused {
		if r := &records[c.record]; r.Conditional {
			m, err := st.client.askLeader(ctx, st.name, lookup{LastFor: st.subject(r.Path)})
			if err != nil {
				return nil, err
			}
			stored[r.Path] = m.sequence
		}
	}
	if len(stored) == 0 {
		return nil, nil
	}
	// If one of those messages is a new value, the index has to know before the next try.
	return stored, st.sync(ctx)
}
