package embedded

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sluice-gateway/sluice/host/store"
)

// eventReader reads heads and events as they were at its first use.
type eventReader struct {
	db   *database
	from pebble.Reader // if not the database as it is now
	it   *pebble.Iterator
	key  []byte
}

// seek gives nil if e.key is not there. The value is valid until the next call.
func (e *eventReader) seek() (_ *reader, err error) {
	if e.it == nil {
		if e.from == nil {
			e.from = e.db
		}
		if e.it, err = e.from.NewIter(nil); err != nil {
			return nil, err
		}
	}
	// The limit keeps it from stepping over the deleted keys that follow.
	limit := append(e.key, 0) //nolint:gocritic // e.key stays as it is
	if e.it.SeekGEWithLimit(e.key, limit) != pebble.IterValid || !bytes.Equal(e.it.Key(), e.key) {
		return nil, e.it.Error()
	}
	return &reader{rest: e.it.Value()}, nil
}

// at gives a stamp with no sequence if the event is not there.
func (e *eventReader) at(path string, index uint64) (stamp store.Stamp, value []byte, _ error) {
	e.key = appendEventKey(e.key[:0], path, index)
	r, err := e.seek()
	if r == nil {
		return stamp, nil, err
	}
	r.stamp(&stamp)
	stamp.Size, stamp.Index = len(r.rest), index
	return stamp, r.rest, r.err
}

// head gives one without an origin if the topic is not there.
func (e *eventReader) head(path string) (_ head, inline []byte, _ error) {
	e.key = appendKey(e.key[:0], headKey, path)
	r, err := e.seek()
	if r == nil {
		return head{}, nil, err
	}
	h, err := e.db.readHead(path, r)
	return h, r.rest, err
}

func (e *eventReader) close() error {
	if e.it == nil {
		return nil
	}
	return e.it.Close()
}

// read gives a record without an origin if the event is not there.
func (e *eventReader) read(wanted store.Entry) (r store.Record, err error) {
	var value []byte
	if r.Entry = wanted; wanted.Sequence == 0 || wanted.Index == 0 {
		var h head
		h, value, err = e.head(wanted.Path)
		if h.Origin == nil || h.Origin.DontRetain || wanted.Sequence != 0 && h.Sequence != wanted.Sequence {
			return store.Record{}, err
		}
		if r.Head = h.Head; h.inline() {
			r.Value = bytes.Clone(value)
			return r, nil
		}
	}
	stamp, value, err := e.at(r.Path, r.Index)
	if stamp.Sequence != r.Sequence {
		return store.Record{}, err
	}
	r.Value = bytes.Clone(value)
	return r, err
}

// Read implements store.Topics.
func (s *Store) Read(_ context.Context, entries []store.Entry) (_ []store.Record, err error) {
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.calls.Done()
	readers := []*eventReader{{db: s.disk}, {db: s.memory}}
	defer func() { err = s.damage.explain(errors.Join(err, readers[0].close(), readers[1].close())) }()
	records := make([]store.Record, len(entries))
	for i, wanted := range entries {
		for _, from := range readers {
			if records[i].Origin == nil && (wanted.Sequence == 0 || from.db == s.databaseOf(wanted.Origin.Log)) {
				if records[i], err = from.read(wanted); err != nil {
					return nil, err
				}
			}
		}
	}
	return records, nil
}

// Events implements store.Topics.
func (s *Store) Events(_ context.Context, path string, q store.Query) (events []store.Entry, err error) {
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.calls.Done()
	for _, db := range s.databases() {
		from := eventReader{db: db}
		events, err = from.query(path, q)
		if err = errors.Join(err, from.close()); events != nil || err != nil {
			break
		}
	}
	return events, s.damage.explain(err)
}

func (e *eventReader) query(path string, q store.Query) (events []store.Entry, err error) {
	h, _, err := e.head(path)
	if h.Index == 0 {
		return nil, err
	}
	entryAt := func(index uint64) store.Entry {
		stamp, _, readErr := e.at(path, index)
		if stamp.Epoch = h.Epoch; err == nil {
			err = readErr
		}
		return store.Entry{Path: path, Origin: h.Origin, Stamp: stamp}
	}
	// firstAfter gives the index of the first event with a greater sequence.
	firstAfter := func(sequence uint64) uint64 {
		if sequence >= h.Sequence {
			return h.Index + 1
		}
		return h.first + uint64(sort.Search(int(h.Index-h.first), func(i int) bool { return sequence == 0 || entryAt(h.first+uint64(i)).Sequence > sequence }))
	}
	from, to := firstAfter(q.After), h.Index+1
	if q.Through > 0 {
		to = firstAfter(q.Through)
	}
	if q.Newest == (store.Range{}) {
		for index := from; index < to && err == nil && (q.Limit == 0 || len(events) < q.Limit); index++ {
			events = append(events, entryAt(index))
		}
		return events, err
	}
	for index, span := to, int64(0); index > from && err == nil; index-- {
		earlier := entryAt(index - 1)
		if len(events) > 0 {
			span += q.Newest.Gap(earlier.Millis, events[len(events)-1].Millis)
		}
		if !q.Newest.Holds(len(events)+1, span) {
			break
		}
		events = append(events, earlier)
	}
	if slices.Reverse(events); q.Limit > 0 {
		events = events[:min(len(events), q.Limit)]
	}
	return events, err
}

// Scan implements store.Topics. It merges the heads of both databases.
func (s *Store) Scan(ctx context.Context, prefix, after string, visit func(store.Entry) bool) (err error) {
	if err := s.enter(); err != nil {
		return err
	}
	defer s.calls.Done()
	bounds := &pebble.IterOptions{LowerBound: key(headKey, max(prefix, after+"\x00")), UpperBound: append(key(headKey, prefix), pathEnd)}
	if bytes.Compare(bounds.LowerBound, bounds.UpperBound) >= 0 {
		return nil
	}
	databases, its := s.databases(), []*pebble.Iterator(nil)
	defer func() {
		for _, it := range its {
			err = errors.Join(err, it.Close())
		}
		err = s.damage.explain(err)
	}()
	for _, db := range databases {
		it, err := db.NewIter(bounds)
		if err != nil {
			return err
		}
		its = append(its, it)
		it.First()
	}
	for visited := 0; its[0].Valid() || its[1].Valid(); visited++ {
		next := 0
		if !its[0].Valid() || its[1].Valid() && bytes.Compare(its[1].Key(), its[0].Key()) < 0 {
			next = 1
		}
		h, err := databases[next].readHead(string(its[next].Key()[1:]), &reader{rest: its[next].Value()})
		if visited%1024 == 0 {
			err = errors.Join(err, ctx.Err(), s.life.Err())
		}
		if err != nil || !visit(h.Entry) {
			return err
		}
		its[next].Next()
	}
	return nil
}

// Removals implements store.Topics. A topic that is created again leaves its marker where it is.
func (s *Store) Removals(ctx context.Context, prefix string, visit func(store.Entry)) (err error) {
	if err := s.enter(); err != nil {
		return err
	}
	defer s.calls.Done()
	onDisk, inMemory := eventReader{db: s.disk}, eventReader{db: s.memory}
	for _, db := range s.databases() {
		readMarker := db.markerReader()
		err = errors.Join(err, each(ctx, db, key(markerKey, prefix), func(path []byte, r *reader) error {
			marker, err := readMarker(path, r)
			lasting, _, diskErr := onDisk.head(marker.Path)
			passing, _, memoryErr := inMemory.head(marker.Path)
			if err = errors.Join(err, diskErr, memoryErr); err == nil && lasting.Origin == nil && passing.Origin == nil {
				visit(marker)
			}
			return err
		}))
	}
	return s.damage.explain(errors.Join(err, onDisk.close(), inMemory.close()))
}
