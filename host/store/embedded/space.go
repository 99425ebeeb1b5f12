package embedded

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/cond"
)

const (
	// largestReserve is left free for Pebble's own work, which needs room before it gives any back.
	largestReserve = 128 << 20
	// largestCompaction is about the most that it writes before it does.
	largestCompaction = 2 << 30
	// spaceInterval is how often a write that has found the disk full looks again.
	spaceInterval = 100 * time.Millisecond
	// diskFullRetries is how often in a row the disk may fill up again between that look and the write.
	diskFullRetries = 4
	// reclaimInterval is the least time between two compactions of everything.
	reclaimInterval = 5 * time.Second
)

// ErrDiskFull is the cause of whatever the store refuses for lack of free space.
var ErrDiskFull = errors.New("the disk is full")

// Overhead is the free space that a store needs beside its data, on a file system of a size.
func Overhead(diskBytes int64) int64 {
	s := space{total: diskBytes}
	return s.reserve() + 4*int64(s.memTableBytes())
}

// space keeps Pebble from meeting a full disk, after which it would be of no use. Updates are refused while little is
// free. If something else takes the rest, Pebble's writes wait until there is room again.
type space struct {
	Config
	log     hclog.Logger
	total   int64 // of the file system
	waiting atomic.Int32
	// short asks the housekeeping for a compaction. reclaimed is the number of commits at the last.
	short     chan struct{}
	reclaimed uint64
}

func newSpace(c Config, log hclog.Logger) (*space, error) {
	s := &space{Config: c, log: log, total: math.MaxInt64, short: make(chan struct{}, 1)}
	if usage, err := c.FS.GetDiskUsage(c.Dir); err == nil && usage.TotalBytes > 0 {
		s.total = int64(min(usage.TotalBytes, math.MaxInt64))
	}
	// Opening writes what the log holds into a table, and would wait unseen.
	if needed := int64(s.memTableBytes()); s.free() < needed {
		return nil, fmt.Errorf("%w; a start needs %d MiB", s.diskFull(), needed>>20+1)
	}
	return s, nil
}

// memTableBytes is small on a small disk, since Pebble keeps up to four logs of that size.
func (s *space) memTableBytes() uint64 {
	return uint64(max(min(largestMemTable, s.total/32, cmp.Or(s.MaxBytes, math.MaxInt64)/32), 64<<10))
}

// free has no bound where the file system does not say.
func (s *space) free() int64 {
	usage, err := s.FS.GetDiskUsage(s.Dir)
	if err != nil || usage.TotalBytes == 0 {
		return math.MaxInt64
	}
	return int64(min(usage.AvailBytes, math.MaxInt64))
}

func (s *space) reserve() int64 { return min(largestReserve, s.total/4) }

func (s *space) diskFull() error {
	return fmt.Errorf("%w: %s has %d MiB free, and the store leaves %d MiB for its own work; free some space, or remove topics",
		ErrDiskFull, s.Dir, s.free()>>20, s.reserve()>>20)
}

func (s *space) stalled() error {
	if s.waiting.Load() > 0 {
		return s.diskFull()
	}
	return nil
}

// waitingFS has writes wait for room, but for those of a compaction. That may fail, which gives its room back.
type waitingFS struct {
	vfs.FS
	compactions vfs.FS
}

func (s *space) waitingFS() vfs.FS {
	fs := waitingFS{s.FS, vfs.OnDiskFull(s.FS, func() { time.Sleep(spaceInterval) })}
	for range diskFullRetries {
		fs.FS = vfs.OnDiskFull(fs.FS, s.awaitRoom) // which tries once more
	}
	return fs
}

func (fs waitingFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == "pebble-compaction" {
		return fs.compactions.Create(name, category)
	}
	return fs.FS.Create(name, category)
}

func (s *space) awaitRoom() {
	if s.waiting.Add(1) == 1 {
		s.log.Warn("the store waits for room", "error", s.diskFull())
	}
	defer s.waiting.Add(-1)
	for time.Sleep(spaceInterval); s.free() < int64(s.memTableBytes()); {
		time.Sleep(spaceInterval)
	}
}

// mayGrow says why the store on disk takes no more bytes.
func (s *Store) mayGrow(size int) error {
	if err := errors.Join(s.damage.found(), s.Stalled()); err != nil {
		return err
	}
	var err error
	if limit := s.space.MaxBytes; s.space.free()-int64(size) < s.space.reserve() {
		err = s.space.diskFull()
	} else if limit == 0 {
		return nil
	} else if used := int64(s.disk.Metrics().DiskSpaceUsage()); used+int64(size) > limit-min(limit/2, largestCompaction) {
		err = fmt.Errorf("the store has no room left: it uses %d bytes, and needs the rest of the %d of host.nats.maxStoreBytes for its own work; raise that, or remove topics", used, limit)
	}
	if err != nil {
		cond.Signal(s.space.short)
	}
	return err
}

// reclaim gives back the room of what has been replaced or deleted, if anything may have been.
func (s *Store) reclaim() error {
	s.disk.writing.Lock()
	commits := s.disk.commits
	s.disk.writing.Unlock()
	if commits == s.space.reclaimed || s.space.free() < s.space.reserve()/2 {
		return nil
	}
	s.space.reclaimed = commits
	began := time.Now()
	err := s.compactInPieces()
	select {
	case <-time.After(max(reclaimInterval, 4*time.Since(began))):
	case <-s.life.Done():
	}
	return err
}

// compactInPieces takes the keys of one table of the lowest level at a time, so that it needs little room.
func (s *Store) compactInPieces() error {
	levels, err := s.disk.SSTables()
	if err != nil {
		return err
	}
	from := []byte{0}
	for _, table := range levels[len(levels)-1] {
		if to := table.Largest.UserKey; bytes.Compare(from, to) < 0 && err == nil {
			from, err = to, s.disk.Compact(s.life, from, to, false)
		}
	}
	return cmp.Or(err, s.disk.Compact(s.life, from, []byte{pathEnd}, false))
}
