package embedded

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/store"
)

// logBlockBytes is the size of the blocks of Pebble's log, each of which can be read without those before it.
const logBlockBytes = 32 << 10

// salvage is one reading of a damaged store.
type salvage struct {
	Config
	report func(string)
	clean  *pebble.DB
}

// Salvage gives what can still be read of a damaged store, and reports what cannot. It changes nothing in the store, and
// needs about as much room again beside it.
func Salvage(ctx context.Context, c Config, report func(string)) iter.Seq2[store.Item, error] {
	return func(yield func(store.Item, error) bool) {
		if c.FS == nil {
			c.FS = vfs.Default
		}
		if err := (&salvage{Config: c, report: report}).run(ctx, yield); err != nil {
			yield(store.Item{}, fmt.Errorf("salvage %s: %w", c.Dir, err))
		}
	}
}

// run copies the tables' readable keys into a clean database, adds the readable commits of the logs, and exports that.
func (s *salvage) run(ctx context.Context, yield func(store.Item, error) bool) (err error) {
	work := s.Dir + ".salvage"
	tables, clean := s.FS.PathJoin(work, "tables"), s.FS.PathJoin(work, "clean")
	if err := errors.Join(s.FS.RemoveAll(work), s.FS.MkdirAll(tables, 0o700)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.FS.RemoveAll(work)) }()
	logs, err := s.linkTables(tables)
	if err != nil {
		return err
	}
	o := options(s.FS, nil, largestMemTable, hclog.NewNullLogger())
	o.DisableWAL = true
	db, err := openDatabase(clean, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.close()) }()
	s.clean = db.DB
	if err := s.copyTables(ctx, tables); err != nil {
		return err
	}
	if err := errors.Join(s.replay(logs), db.load()); err != nil {
		return err
	}
	return db.export(ctx, yield, func(path string, err error) error {
		if err != nil {
			s.report(fmt.Sprintf("the topic %.200q is not whole: %v", path, err))
		}
		return nil
	})
}

// linkTables makes dir the store without its logs, and gives the names of those, oldest first.
func (s *salvage) linkTables(dir string) (logs []string, _ error) {
	names, err := s.FS.List(s.Dir)
	for _, name := range names {
		if strings.HasSuffix(name, ".log") {
			logs = append(logs, name)
		} else if name != "LOCK" {
			err = errors.Join(err, vfs.LinkOrCopy(s.FS, s.FS.PathJoin(s.Dir, name), s.FS.PathJoin(dir, name)))
		}
	}
	slices.SortFunc(logs, func(a, b string) int { return int(logNumber(a) - logNumber(b)) })
	return logs, err
}

func logNumber(name string) int64 {
	n, _ := strconv.ParseInt(strings.TrimSuffix(name, ".log"), 10, 64) // Pebble has chosen the name
	return n
}

// copyTables goes round a damaged block by reading its table backwards from the end.
func (s *salvage) copyTables(ctx context.Context, dir string) (err error) {
	o := options(s.FS, nil, largestMemTable, hclog.NewNullLogger())
	o.ReadOnly, o.DisableConsistencyCheck, o.DisableTableStats = true, true, true
	o.EventListener.DataCorruption = func(pebble.DataCorruptionInfo) {}
	db, err := pebble.Open(dir, o)
	if err != nil {
		return fmt.Errorf("the list of its tables cannot be read, so only a backup can help: %w", err)
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	for from := []byte{0}; ; {
		it, err := db.NewIter(&pebble.IterOptions{LowerBound: from})
		if err != nil {
			return err
		}
		last := from
		for valid := it.First(); valid && err == nil; valid = it.Next() {
			last, err = append(last[:0:0], it.Key()...), errors.Join(ctx.Err(), s.clean.Set(it.Key(), it.Value(), pebble.NoSync))
		}
		err = errors.Join(err, it.Close())
		info := pebble.ExtractDataCorruptionInfo(err)
		if info == nil {
			return err
		}
		from = append(slices.Clone(slices.MaxFunc([][]byte{info.Bounds.End.Key, last}, bytes.Compare)), 0)
		if it, err = db.NewIter(&pebble.IterOptions{LowerBound: append(last, 0), UpperBound: from}); err != nil {
			return err
		}
		next := from
		for valid := it.Last(); valid && err == nil; valid = it.Prev() {
			next, err = append(next[:0:0], it.Key()...), s.clean.Set(it.Key(), it.Value(), pebble.NoSync)
		}
		if _ = it.Close(); err != nil { // it has met the same damage from behind
			return err
		}
		s.report(fmt.Sprintf("%s is damaged: what was stored between %s and %s is lost, or has an earlier value", s.FS.PathBase(info.Path), describeKey(last), describeKey(next)))
	}
}

func describeKey(k []byte) string {
	name, _, _ := bytes.Cut(k[1:], []byte{pathEnd})
	switch k[0] {
	case eventKey:
		return fmt.Sprintf("the events of %.200q", name)
	case headKey:
		return fmt.Sprintf("the topic %.200q", name)
	case markerKey:
		return fmt.Sprintf("the removal of %.200q", name)
	case stateKey:
		return fmt.Sprintf("the setting %.200q", name)
	}
	return "the store's own counts"
}

// replay applies the commits that the tables lack. Each says which it is, so a gap shows.
func (s *salvage) replay(logs []string) error {
	var applied uint64
	if value, closer, err := s.clean.Get(key(commitsKey, "")); err == nil {
		applied = (&reader{rest: value}).number()
		_ = closer.Close()
	}
	gap := func(next uint64) {
		if next > applied+1 {
			s.report(fmt.Sprintf("the commits %d to %d are lost from the log, with their updates", applied+1, next-1))
		}
	}
	for _, name := range logs {
		content, err := s.readFile(name)
		if err != nil {
			return err
		}
		for repr := range readableRecords(content, logNumber(name)) {
			batch := s.clean.NewBatch()
			if n := commitNumber(batch, repr); n > applied {
				gap(n)
				applied, err = n, batch.Commit(pebble.NoSync)
			}
			if err := errors.Join(err, batch.Close()); err != nil {
				return err
			}
		}
	}
	if file, err := s.FS.Open(s.FS.PathJoin(s.Dir, counterFile)); err == nil {
		counter := commitCounter{File: file}
		counter.read()
		gap(counter.synced + 1)
		return file.Close()
	}
	return nil
}

func (s *salvage) readFile(name string) ([]byte, error) {
	file, err := s.FS.Open(s.FS.PathJoin(s.Dir, name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// readableRecords starts again at the next block after any that cannot be read. A record may come twice.
func readableRecords(log []byte, number int64) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(log) > 0 {
			records, reached := newLogReader(record.NewReader, log, number), int64(0)
			for {
				next, err := records.Next()
				if err != nil {
					break
				}
				repr, err := io.ReadAll(next)
				if err != nil {
					break
				} else if reached = records.Offset(); !yield(repr) {
					return
				}
			}
			log = log[min(int(reached/logBlockBytes+1)*logBlockBytes, len(log)):]
		}
	}
}

// newLogReader infers the type of a log's number, which Pebble does not export.
func newLogReader[Number ~uint64](open func(io.Reader, Number) *record.Reader, log []byte, number int64) *record.Reader {
	return open(bytes.NewReader(log), Number(number))
}

// commitNumber makes batch the one that a record of the log holds, and gives its number, or 0.
func commitNumber(batch *pebble.Batch, repr []byte) (n uint64) {
	if batch.SetRepr(repr) != nil {
		return 0
	}
	for entries := batch.Reader(); ; {
		kind, data, _, ok, err := entries.Next()
		if !ok || err != nil {
			return n
		} else if kind == pebble.InternalKeyKindLogData {
			n = (&reader{rest: data}).number()
		}
	}
}
