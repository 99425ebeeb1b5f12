package topic

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"
)

// arrange decides what a batch writes, just before it is sent, and gives the requests that have anything to write. Only
// the committer can, since only it knows the order of concurrent writers. It leaves out updates that are older than
// their topic's value, and gives the others all of their stamps but the sequence, which the server chooses.
func (st *stream) arrange(batch []*request) (writing []*request) {
	now := time.Now()
	st.store.mu.Lock()
	defer st.store.mu.Unlock()
	for _, r := range batch {
		if r.records = r.arrange(now.UnixNano()); len(r.records) > 0 {
			writing = append(writing, r)
		}
	}
	for _, r := range writing {
		for i := range r.records {
			rec := &r.records[i]
			if rec.superseded {
				st.unwritten++
			}
			rec.millis, rec.unwritten = now.UnixMilli(), st.unwritten
			if rec.claim != nil {
				rec.claim.arranged = nil
			}
		}
	}
	return writing
}

// arrange gives the records that are not outdated. It needs Store.mu.
func (r *request) arrange(now int64) []record {
	w := r.writer
	if w == nil || !w.plain {
		return r.records
	}
	kept, copied := r.admitted[:0], false
	for i := range r.admitted {
		rec := &r.admitted[i]
		e := rec.claim
		value := e.order
		if e.arranged != nil {
			value = e.arranged.order
			value.Turn = cmp.Or(value.Turn, now)
		}
		if rec.outdated = rec.order.olderThan(&value); rec.outdated {
			if !copied {
				// Never to be grown, since entries point into it. The writer still needs r.admitted as it is.
				kept, copied = slices.Grow(slices.Clone(kept), len(r.admitted)-i), true
			}
			continue
		}
		rec.superseded, rec.replaces, rec.conditional = false, e.sequence, w.competes && e.arranged == nil
		if w.supersedes && e.arranged != nil {
			e.arranged.superseded = true
		}
		if copied {
			kept = append(kept, *rec)
		} else {
			kept = kept[:i+1]
		}
		e.arranged = &kept[len(kept)-1]
	}
	return kept
}

// remember notes a stored record as its topic's last. It needs Store.mu.
func (e *entry) remember(r *record) {
	e.order, e.sequence = r.order, r.sequence
	e.order.Turn = cmp.Or(r.order.Turn, r.millis*int64(time.Millisecond))
}

// rememberOwn notes what this host has stored on an external server, without waiting for the feed to tell.
func (st *stream) rememberOwn(records []record) {
	st.store.mu.Lock()
	defer st.store.mu.Unlock()
	for i := range records {
		if e := records[i].claim; e != nil && records[i].sequence >= e.sequence {
			e.remember(&records[i])
		}
	}
}

// catchUpWith learns what another host has written to the topics of a request that has met a conflict.
func (st *stream) catchUpWith(ctx context.Context, r *request) error {
	if err := st.open(ctx); err != nil {
		return err
	}
	// The index may have let go of the marker of a removed topic before the server, or after it.
	for _, e := range r.withoutValue(st.store) {
		last, err := st.askLeader(ctx, getRequest{LastFor: st.subject(e.path)})
		if err != nil {
			return err
		}
		st.store.mu.Lock()
		if last == nil {
			e.sequence = 0
		} else if bytes.Contains(last.Header, []byte(" "+removedType+" ")) {
			e.sequence = last.Sequence
		}
		st.store.mu.Unlock()
	}
	return nil
}

func (r *request) withoutValue(s *Store) (entries []*entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range r.records {
		if rec := &r.records[i]; rec.conditional && !rec.claim.stored {
			entries = append(entries, rec.claim)
		}
	}
	return entries
}
