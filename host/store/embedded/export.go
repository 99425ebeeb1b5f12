package embedded

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/store"
)

// importBytes is how much of an import is written at a time.
const importBytes = 4 << 20

// Export implements store.Store. It gives the store as it was at one moment.
func (s *Store) Export(ctx context.Context) iter.Seq2[store.Item, error] {
	return func(yield func(store.Item, error) bool) {
		err := s.enter()
		if err == nil {
			defer s.calls.Done()
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(s.life, cancel)()
			err = s.damage.explain(s.disk.export(ctx, yield, func(_ string, err error) error { return err }))
		}
		if err != nil {
			yield(store.Item{}, err)
		}
	}
}

// export gives no error if yield has had enough. unreadable decides what it means if a topic lacks some part.
func (db *database) export(ctx context.Context, yield func(store.Item, error) bool, unreadable func(path string, err error) error) (err error) {
	snapshot := db.NewSnapshot()
	events, readMarker, enough := eventReader{db: db, from: snapshot}, db.markerReader(), false
	defer func() { err = errors.Join(err, events.close(), snapshot.Close()) }()
	give := func(item store.Item) error {
		if enough = !yield(item, nil); enough {
			return errEnough
		}
		return nil
	}
	// Markers come before heads, since a topic may have been created again.
	for _, part := range []struct {
		kind  byte
		visit func(name []byte, r *reader) error
	}{
		{logKey, func(name []byte, r *reader) error { return give(store.Item{Log: new(readPosition(name, r))}) }},
		{stateKey, func(name []byte, r *reader) error {
			return give(store.Item{State: &store.Pair{Key: string(name), Value: append([]byte{}, r.rest...)}})
		}},
		{markerKey, func(path []byte, r *reader) error {
			marker, err := readMarker(path, r)
			if h, _, headErr := events.head(marker.Path); err != nil || headErr != nil || h.Origin != nil {
				return unreadable(marker.Path, errors.Join(err, headErr))
			}
			return give(store.Item{Record: &store.Record{Head: store.Head{Entry: marker}}})
		}},
		{headKey, func(path []byte, r *reader) error {
			h, err := db.readHead(string(path), r)
			if err != nil {
				return unreadable(string(path), err)
			} else if h.Order = h.Order.Lasting(); h.inline() {
				return give(store.Item{Record: &store.Record{Head: h.Head, Value: r.rest}})
			}
			return events.export(&h, give, unreadable)
		}},
	} {
		if err := each(ctx, snapshot, key(part.kind, ""), part.visit); err != nil || enough {
			return err
		}
	}
	return nil
}

func (e *eventReader) export(h *head, give func(store.Item) error, unreadable func(string, error) error) (err error) {
	missing := 0
	for index := h.first; index <= h.Index && err == nil; index++ {
		r := store.Record{Head: h.Head}
		if r.Stamp, r.Value, err = e.at(h.Path, index); r.Sequence == 0 {
			missing++
		} else if r.Epoch = h.Epoch; err == nil {
			err = give(store.Item{Record: &r})
		}
	}
	if err == nil && missing > 0 {
		return unreadable(h.Path, fmt.Errorf("%w: %d of its events are missing", errRecord, missing))
	}
	return err
}

// Import makes a new store of an export, in a directory that is empty or missing. Events keep their stamps. A log without
// an epoch gets a new one.
func Import(ctx context.Context, c Config, items iter.Seq2[store.Item, error]) error {
	s, err := Open(c, hclog.NewNullLogger())
	if err != nil {
		return err
	}
	defer s.Close()
	if s.disk.commits > 0 {
		return fmt.Errorf("%s has a store already", c.Dir)
	}
	// A write that finds the disk full would wait for ever, with nobody told.
	done := make(chan error, 1)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.calls.Go(func() { done <- s.importAll(ctx, items) })
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(spaceInterval):
			if err := s.Stalled(); err != nil {
				return err
			}
		}
	}
}

func (s *Store) importAll(ctx context.Context, items iter.Seq2[store.Item, error]) error {
	db, size, positions := s.disk, 0, map[store.Log]store.Position{}
	var records []store.Record
	flush := func() error {
		if err := errors.Join(ctx.Err(), s.mayGrow(size)); err != nil {
			return err
		}
		defer func() { records, size = records[:0], 0 }()
		return s.write(db, records, func(batch *pebble.Batch) {
			for _, p := range positions {
				db.setPosition(batch, p)
			}
		})
	}
	for item, err := range items {
		switch {
		case err != nil:
		case item.Log != nil:
			err = db.write(func(batch *pebble.Batch) error {
				p := *item.Log
				p.Epoch = cmp.Or(p.Epoch, db.position(p.Log).Epoch)
				db.setPosition(batch, p)
				positions[p.Log] = p
				return nil
			})
		case item.State != nil:
			err = s.Update(ctx, item.State.Key, func([]byte) ([]byte, error) { return item.State.Value, nil })
		case item.Record != nil:
			r := store.Record{Head: item.Record.Head, Value: bytes.Clone(item.Record.Value)}
			p, known := positions[r.Origin.Log]
			if r.Epoch = p.Epoch; !known || !p.Log.Lasts() || r.Sequence == 0 {
				return fmt.Errorf("the event %d of %.80q is not within its log %q", r.Sequence, r.Path, r.Origin.Log)
			}
			// An export of a cluster may have events that came after it had given the position.
			p.Sequence, p.Offset = max(p.Sequence, r.Sequence), max(p.Offset, r.Offset)
			positions[p.Log] = p
			if records, size = append(records, r), size+len(r.Path)+len(r.Value); size >= importBytes || len(records) == commitRecords {
				err = flush()
			}
		}
		if err != nil {
			return err
		}
	}
	return flush()
}
