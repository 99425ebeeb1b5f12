package embedded

import (
	"context"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sluice-gateway/sluice/host/store"
)

// scratch is what a commit works with, kept for the next. It is under database.writing.
type scratch struct {
	byPath     map[string]int // into the commit's changes
	key, value []byte
}

var changePool = sync.Pool{New: func() any { return new([]change) }}

// OpenLog implements store.Topics.
func (s *Store) OpenLog(_ context.Context, _ store.Log, _ string, lease store.Lease) error {
	return checkLease(lease)
}

// Commit implements store.Topics. It has no time limit: to give up on a slow disk would only write the records again.
func (s *Store) Commit(_ context.Context, log store.Log, records []store.Record) error {
	if err := s.enter(); err != nil {
		return err
	}
	defer s.calls.Done()
	if err := s.admit(log, records); err != nil {
		return err
	}
	s.listening.RLock()
	defer s.listening.RUnlock()
	db := s.databaseOf(log)
	err := s.write(db, records, func(batch *pebble.Batch) {
		p := db.position(log)
		for i := range records {
			p.Sequence++
			records[i].Epoch, records[i].Sequence, records[i].Offset = p.Epoch, p.Sequence, p.Offset
		}
		db.setPosition(batch, p)
	})
	if err != nil {
		return err
	}
	for _, l := range s.listeners {
		l.Heard(log, records)
	}
	return nil
}

// admit lets removals use the last of the disk, since they are how an operator makes room.
func (s *Store) admit(log store.Log, records []store.Record) error {
	bytes := 0
	for i := range records {
		r := &records[i]
		if i == 0 || r.Lease != records[i-1].Lease {
			if err := checkLease(r.Lease); err != nil {
				return err
			}
		}
		if !r.Origin.Removes() {
			bytes += len(r.Path) + len(r.Value)
		}
	}
	if bytes == 0 || !log.Lasts() {
		return s.damage.found()
	}
	return s.mayGrow(bytes)
}

// write stores records, which stamp numbers once nothing stands in their way.
func (s *Store) write(db *database, records []store.Record, stamp func(*pebble.Batch)) error {
	changes := changePool.Get().(*[]change)
	defer func() {
		clear(*changes)
		*changes = (*changes)[:0]
		changePool.Put(changes)
	}()
	err := db.write(func(batch *pebble.Batch) (err error) {
		if *changes, err = s.findTopics(db, *changes, records); err != nil {
			return err
		}
		stamp(batch)
		for i := range records {
			(*changes)[records[i].Index].add(&records[i])
		}
		return db.apply(batch, *changes)
	})
	if err != nil {
		return s.damage.explain(err)
	}
	s.heads.mu.Lock()
	defer s.heads.mu.Unlock()
	for i := range *changes {
		s.heads.set(&(*changes)[i].after)
	}
	return nil
}

// findTopics appends a change for each topic of records, and leaves in each record's Index which is its own.
func (s *Store) findTopics(db *database, changes []change, records []store.Record) ([]change, error) {
	if db.scratch.byPath == nil {
		db.scratch.byPath = map[string]int{}
	}
	byPath := db.scratch.byPath
	defer clear(byPath)
	s.heads.mu.Lock()
	defer s.heads.mu.Unlock()
	for i := range records {
		r := &records[i]
		n, known := byPath[r.Path]
		if !known {
			h, err := s.head(r.Path)
			if err != nil {
				return changes, err
			} else if r.Conditional && r.Replaces != h.Sequence || h.Origin != nil && h.Origin.Log != r.Origin.Log {
				return changes, store.ErrConflict
			}
			n, byPath[r.Path] = len(changes), len(changes)
			changes = append(changes, change{before: *h, after: *h})
		}
		r.Index = uint64(n)
	}
	return changes, nil
}
