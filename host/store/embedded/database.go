package embedded

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/store"
)

// largestMemTable bounds what a start after a crash has to read again.
const largestMemTable = 32 << 20

// database is one Pebble database, with the little that is kept of it in memory.
type database struct {
	*pebble.DB
	counter *commitCounter // nil unless commits are synced

	// writing is held from the first read for a write until Pebble has it. Syncs overlap.
	writing sync.Mutex
	commits uint64
	scratch scratch

	// These change under writing too.
	mu        sync.RWMutex
	positions map[store.Log]store.Position
	origins   []*origin // by id
	byText    map[string]*origin
}

type origin struct {
	*store.Origin
	id     uint64
	topics int
}

func options(fs vfs.FS, cache *pebble.Cache, memTable uint64, log hclog.Logger) *pebble.Options {
	o := &pebble.Options{
		FS: bufferingFS{fs}, Cache: cache, MemTableSize: memTable, Logger: pebbleLog{log},
		Merger: &pebble.Merger{Name: "sluice.sum", Merge: func(_, value []byte) (pebble.ValueMerger, error) {
			s := new(sum)
			return s, s.MergeNewer(value)
		}},
		// From this format on, Pebble tells a torn tail of its log from damage in the middle.
		FormatMajorVersion: pebble.FormatWALSyncChunks,
		// A compaction needs as much room again as it works on, so these follow the size of the disk too.
		LBaseMaxBytes: 4 * int64(memTable), TargetFileSizes: [7]int64{int64(memTable) / 8},
		EventListener: &pebble.EventListener{BackgroundError: func(err error) { log.Debug("the store's background work has failed", "error", err) }},
	}
	o.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	o.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	return o
}

// sum adds up a key's merged numbers.
type sum uint64

func (s *sum) MergeNewer(value []byte) error {
	r := reader{rest: value}
	*s += sum(r.number())
	return r.err
}

func (s *sum) MergeOlder(value []byte) error { return s.MergeNewer(value) }

func (s *sum) Finish(bool) ([]byte, io.Closer, error) {
	return binary.AppendUvarint(nil, uint64(*s)), nil, nil
}

// pebbleLog passes on what an operator can act on.
type pebbleLog struct{ log hclog.Logger }

func (l pebbleLog) Infof(format string, args ...any)  { l.log.Trace(fmt.Sprintf(format, args...)) }
func (l pebbleLog) Errorf(format string, args ...any) { l.log.Debug(fmt.Sprintf(format, args...)) }

// Fatalf must not return. Pebble calls it when a write or a sync has failed, after which only a new start can tell what is
// on the disk. No message that it concerns has been settled.
func (l pebbleLog) Fatalf(format string, args ...any) {
	l.log.Error("the store cannot go on, so the host ends; check the disk, and start it again", "error", fmt.Sprintf(format, args...))
	os.Exit(1)
}

func openDatabase(dir string, o *pebble.Options) (*database, error) {
	opened, err := pebble.Open(dir, o)
	if err != nil {
		return nil, err
	}
	db := &database{DB: opened, positions: map[store.Log]store.Position{}, byText: map[string]*origin{}}
	if err := db.load(); err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	return db, nil
}

func (db *database) load() error {
	ctx := context.Background()
	return errors.Join(
		each(ctx, db, key(commitsKey, ""), func(_ []byte, r *reader) error {
			db.commits = r.number()
			return nil
		}),
		each(ctx, db, key(logKey, ""), func(name []byte, r *reader) error {
			p := readPosition(name, r)
			db.positions[p.Log] = p
			return nil
		}),
		each(ctx, db, key(originKey, ""), func(id []byte, r *reader) (err error) {
			o := &origin{id: indexOf(id), topics: int(r.number())}
			if o.Origin, err = store.ParseOrigin(string(r.rest)); err == nil {
				db.origins = append(append(db.origins, make([]*origin, o.id-uint64(len(db.origins)))...), o)
				db.byText[o.Text] = o
			}
			return err
		}),
	)
}

func readPosition(name []byte, r *reader) store.Position {
	p := store.Position{Log: store.Log(name), Sequence: r.number(), Offset: r.number()}
	p.Epoch = string(r.rest)
	return p
}

func (db *database) close() error {
	if db.counter == nil {
		return db.Close()
	}
	return errors.Join(db.Close(), db.counter.Close())
}

// errEnough ends an each without an error.
var errEnough = errors.New("enough")

// each visits the keys that start with prefix. It gives each without its first byte, and valid only during the call.
func each(ctx context.Context, from pebble.Reader, prefix []byte, visit func(name []byte, value *reader) error) error {
	it, err := from.NewIter(&pebble.IterOptions{LowerBound: prefix, UpperBound: append(slices.Clip(prefix), pathEnd)})
	if err != nil {
		return err
	}
	var r reader
	for valid := it.First(); valid && err == nil; valid = it.Next() {
		r = reader{rest: it.Value()}
		err = errors.Join(visit(it.Key()[1:], &r), r.err, ctx.Err())
	}
	if errors.Is(err, errEnough) {
		err = nil
	}
	return errors.Join(err, it.Close())
}

// write has fill make a batch, and returns once that is synced. Nothing is written if fill fails or adds nothing.
func (db *database) write(fill func(*pebble.Batch) error) error {
	batch := db.NewBatch(pebble.WithMaxRetainedSizeBytes(largestMemTable / 2))
	defer batch.Close()
	db.writing.Lock()
	err := fill(batch)
	if err != nil || batch.Empty() {
		db.writing.Unlock()
		return err
	}
	db.commits++
	commits := db.commits
	_ = batch.Merge(key(commitsKey, ""), binary.AppendUvarint(nil, 1), nil) // only an indexed batch can fail
	_ = batch.LogData(binary.AppendUvarint(nil, commits), nil)              // for a salvage
	if db.counter == nil {
		defer db.writing.Unlock()
		return db.Apply(batch, pebble.NoSync)
	}
	err = db.ApplyNoSyncWait(batch, pebble.Sync)
	if db.writing.Unlock(); err == nil {
		err = batch.SyncWait()
	}
	if err != nil {
		db.counter.log.Fatalf("%v", err)
	}
	db.counter.reach(commits)
	return nil
}

// position makes a log's first position if it has none. It needs db.writing.
func (db *database) position(log store.Log) store.Position {
	p, known := db.positions[log]
	if !known {
		p = store.Position{Log: log, Epoch: strconv.FormatUint(uint64(rand.Uint32()), 36)}
	}
	return p
}

// setPosition needs db.writing.
func (db *database) setPosition(batch *pebble.Batch, p store.Position) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.positions[p.Log] = p
	_ = batch.Set(key(logKey, string(p.Log)), append(binary.AppendUvarint(binary.AppendUvarint(nil, p.Sequence), p.Offset), p.Epoch...), nil)
}

func (db *database) allPositions() []store.Position {
	db.mu.RLock()
	defer db.mu.RUnlock()
	return slices.Collect(maps.Values(db.positions))
}

// intern needs db.writing.
func (db *database) intern(o *store.Origin) *origin {
	known := db.byText[o.Text]
	if known == nil {
		db.mu.Lock()
		defer db.mu.Unlock()
		known = &origin{Origin: o, id: uint64(len(db.origins))}
		db.origins, db.byText[o.Text] = append(db.origins, known), known
	}
	return known
}

// addTopics changes the number of an origin's topics. It needs db.writing.
func (db *database) addTopics(batch *pebble.Batch, o *origin, n int) {
	db.mu.Lock()
	defer db.mu.Unlock()
	o.topics += n
	_ = batch.Set(binary.BigEndian.AppendUint64([]byte{originKey}, o.id), append(binary.AppendUvarint(nil, uint64(o.topics)), o.Text...), nil)
}

// readHead leaves the inline value in r.
func (db *database) readHead(path string, r *reader) (h head, _ error) {
	id := h.read(r)
	db.mu.RLock()
	defer db.mu.RUnlock()
	if r.err != nil || id >= uint64(len(db.origins)) || db.origins[id] == nil {
		return head{}, errRecord
	}
	h.Path, h.Origin = path, db.origins[id].Origin
	h.Epoch = db.positions[h.Origin.Log].Epoch
	return h, nil
}

// markerReader gives the function that reads markers. It parses each origin once.
func (db *database) markerReader() func(path []byte, r *reader) (store.Entry, error) {
	origins := map[string]*store.Origin{}
	return func(path []byte, r *reader) (e store.Entry, err error) {
		r.stamp(&e.Stamp)
		if e.Path, e.Origin = string(path), origins[string(r.rest)]; e.Origin == nil {
			if e.Origin, err = store.ParseOrigin(string(r.rest)); err != nil {
				return e, err
			}
			origins[string(r.rest)] = e.Origin
		}
		db.mu.RLock()
		defer db.mu.RUnlock()
		e.Epoch = db.positions[e.Origin.Log].Epoch
		return e, nil
	}
}

// forgetMarkers deletes those that have had their time, or are from a clock that was far ahead.
func (db *database) forgetMarkers(ctx context.Context) error {
	isOld := func(r *reader) bool {
		var s store.Stamp
		r.stamp(&s)
		return time.Since(time.UnixMilli(s.Millis)).Abs() > store.MarkerLife
	}
	var old [][]byte
	forget := func() error {
		defer func() { old = old[:0] }()
		return db.write(func(batch *pebble.Batch) error {
			for _, k := range old {
				// The topic may have been created and removed again since.
				if value, closer, err := db.Get(k); err == nil {
					if isOld(&reader{rest: value}) {
						_ = batch.Delete(k, nil)
					}
					_ = closer.Close()
				}
			}
			return nil
		})
	}
	err := each(ctx, db, key(markerKey, ""), func(path []byte, r *reader) error {
		if isOld(r) {
			old = append(old, key(markerKey, string(path)))
		}
		if len(old) == 1000 {
			return forget()
		}
		return nil
	})
	return errors.Join(err, forget())
}
