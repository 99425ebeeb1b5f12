package embedded

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/failure"
)

const (
	// counterFile has the number of commits that are known to be synced.
	counterFile = "SYNCED"
	// suspectFile is there once damage has been seen, and has each start read everything until none is found.
	suspectFile = "DAMAGED"
	// A start reads the tables for startCheckTime. The rest is read in the background, for checkTime in each checkInterval.
	startCheckTime = 300 * time.Millisecond
	checkTime      = 10 * time.Millisecond
	checkInterval  = 200 * time.Millisecond
)

// damage makes sure that stored data is never lost in silence. A start refuses a store in which it finds damage, and a
// store in which any is found later takes no more updates.
type damage struct {
	config Config
	log    hclog.Logger
	first  atomic.Pointer[error]
}

func (d *damage) path(name string) string { return d.config.FS.PathJoin(d.config.Dir, name) }

func (d *damage) describe(what string) error {
	dataDir := d.config.FS.PathDir(d.config.Dir)
	return failure.Refusal.Errorf("the store in %s is damaged: %s. Nothing has been deleted. Bring back a backup with `sluice restore FILE --data-dir NEW`, "+
		"or first save what can be read, with `sluice backup FILE --salvage --data-dir %s` while no host runs", d.config.Dir, what, dataDir)
}

// note is told by Pebble of a block whose checksum is wrong, or a file that is missing.
func (d *damage) note(info pebble.DataCorruptionInfo) {
	err := d.describe(fmt.Sprintf("%s cannot be read (%v)", info.Path, info.Details))
	if !d.first.CompareAndSwap(nil, &err) {
		return
	}
	d.log.Error("the store takes no more updates", "error", err)
	if file, err := d.config.FS.Create(d.path(suspectFile), vfs.WriteCategoryUnspecified); err == nil {
		_ = file.Close() // without it, the next start finds the damage later
	}
}

func (d *damage) found() error {
	if err := d.first.Load(); err != nil {
		return *err
	}
	return nil
}

// explain words an error of Pebble for an operator, if it is about damage.
func (d *damage) explain(err error) error {
	if !pebble.IsCorruptionError(err) && !errors.Is(err, errRecord) {
		return err
	} else if found := d.found(); found != nil {
		return found
	}
	return d.describe(err.Error())
}

// checkLog reads the database without changing it, and refuses it if it lacks a commit that was synced. Pebble alone would
// take damage near the end of its log or manifest for a write that a crash has torn, and delete what follows.
func (d *damage) checkLog(o *pebble.Options) (*commitCounter, error) {
	file, err := d.config.FS.OpenReadWrite(d.path(counterFile), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, fmt.Errorf("open the store: %w", err)
	}
	counter := &commitCounter{File: file, log: pebbleLog{d.log}}
	if counter.read(); counter.synced == 0 {
		return counter, nil
	}
	o = o.Clone()
	o.ReadOnly, o.ErrorIfNotExists = true, true
	db, err := openDatabase(d.config.Dir, o)
	switch {
	case errors.Is(err, os.ErrPermission):
	case err != nil:
		err = d.describe(err.Error())
	default:
		if err = db.close(); db.commits < counter.synced {
			err = d.describe(fmt.Sprintf("%d commits were synced, and only %d can be read", counter.synced, db.commits))
		}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return counter, nil
}

// commitCounter is written after each sync and is never synced itself, so it can be behind but never ahead.
type commitCounter struct {
	vfs.File
	log pebbleLog

	mu     sync.Mutex
	synced uint64
	text   [12]byte // the number and its checksum
}

func (c *commitCounter) read() {
	_, err := io.ReadFull(c.File, c.text[:])
	if err == nil && crc32.ChecksumIEEE(c.text[:8]) == binary.BigEndian.Uint32(c.text[8:]) {
		c.synced = binary.BigEndian.Uint64(c.text[:])
	}
}

func (c *commitCounter) reach(synced uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.synced = max(c.synced, synced)
	binary.BigEndian.PutUint64(c.text[:], c.synced)
	binary.BigEndian.PutUint32(c.text[8:], crc32.ChecksumIEEE(c.text[:8]))
	_, _ = c.WriteAt(c.text[:], 0) // to be behind does no harm
}

// checkFiles reads every key, since Pebble checks a block only when it is read. A large store does not wait for that.
func (s *Store) checkFiles() error {
	fs, suspect := s.damage.config.FS, s.damage.path(suspectFile)
	patience := startCheckTime
	if _, err := fs.Stat(suspect); err == nil {
		s.log.Info("reading the whole store, since damage was seen in it")
		patience = 24 * time.Hour
	}
	next, err := s.readFor(patience, []byte{0})
	if err != nil {
		return s.damage.explain(err)
	} else if next == nil {
		return fs.RemoveAll(suspect)
	}
	s.calls.Go(func() {
		for next != nil && sleep(s.life, checkInterval) {
			next, _ = s.readFor(checkTime, next) // Pebble has told s.damage
		}
	})
	return nil
}

// readFor gives the key to go on from, or nil at the end or an error.
func (s *Store) readFor(patience time.Duration, from []byte) (next []byte, _ error) {
	it, err := s.disk.NewIter(&pebble.IterOptions{LowerBound: from})
	if err != nil {
		return nil, err
	}
	began := time.Now()
	for n, valid := 1, it.First(); valid; n, valid = n+1, it.Next() {
		if n%64 == 0 && time.Since(began) > patience {
			next = append(next, it.Key()...)
			break
		}
	}
	return next, it.Close()
}

// sleep tells whether it slept to the end.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
