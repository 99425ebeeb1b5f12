// Package embedded is the store of a single host, on Pebble. Lasting topics and the state are in a database on disk,
// and other topics in one in memory. Nothing grows in memory with the number of topics or events, and a start reads
// neither: a commit keeps the counts and positions up to date.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/store"
)

const (
	// commitRecords keeps one commit from holding up the next for long.
	commitRecords = 8000
	// blockCacheBytes is for reading. Pebble takes the memory of its write buffers out of the same cache.
	blockCacheBytes = 8<<20 + 3*largestMemTable
)

// Config says where the store is.
type Config struct {
	Dir string
	// MaxBytes caps its disk use. Zero leaves that to the free space.
	MaxBytes int64
	// FS is nil for the machine's file system.
	FS vfs.FS
}

// Store implements store.Store.
type Store struct {
	lone
	log          hclog.Logger
	disk, memory *database
	space        *space
	damage       *damage
	heads        headCache
	watchers     watchers
	stateEdit    sync.Mutex

	listening sync.RWMutex
	listeners []store.Listener

	// Pebble panics on any use after its Close, so each call is counted.
	life    context.Context
	stop    context.CancelFunc
	closing sync.RWMutex
	calls   sync.WaitGroup
}

// Open opens a store, or creates one in a directory that is empty or missing. It refuses one that is damaged.
func Open(c Config, log hclog.Logger) (_ *Store, err error) {
	if c.FS == nil {
		c.FS = vfs.Default
	}
	if err := makeDir(c.FS, c.Dir); err != nil {
		return nil, fmt.Errorf("create the store: %w", err)
	}
	s := &Store{lone: newLone(), log: log, damage: &damage{config: c, log: log}}
	s.life, s.stop = context.WithCancel(context.Background())
	if s.space, err = newSpace(c, log); err != nil {
		return nil, err
	}
	cache := pebble.NewCache(blockCacheBytes)
	defer cache.Unref()
	if s.disk, err = s.openDisk(c, cache); err != nil {
		return nil, err
	}
	inMemory := options(vfs.NewMem(), cache, largestMemTable/2, log)
	inMemory.DisableWAL = true
	if s.memory, err = openDatabase("memory", inMemory); err != nil {
		return nil, errors.Join(err, s.disk.close())
	}
	if err := s.checkFiles(); err != nil {
		s.Close()
		return nil, err
	}
	s.calls.Go(s.keepHouse)
	return s, nil
}

func (s *Store) openDisk(c Config, cache *pebble.Cache) (*database, error) {
	o := options(s.space.waitingFS(), cache, s.space.memTableBytes(), s.log)
	o.EventListener.DataCorruption = s.damage.note
	counter, err := s.damage.checkLog(o)
	if err != nil {
		return nil, err
	}
	db, err := openDatabase(c.Dir, o)
	if err != nil {
		return nil, errors.Join(s.damage.explain(err), counter.Close())
	}
	db.counter = counter
	return db, nil
}

// makeDir makes a directory that outlasts a power cut.
func makeDir(fs vfs.FS, dir string) error {
	if err := fs.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	parent, err := fs.OpenDir(fs.PathDir(dir))
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

// enter begins a call, which ends with s.calls.Done.
func (s *Store) enter() error {
	s.closing.RLock()
	defer s.closing.RUnlock()
	if s.life.Err() != nil {
		return store.ErrClosed
	}
	s.calls.Add(1)
	return nil
}

// Close implements store.Store. A write that is waiting for a full disk is left as a crash would leave it.
func (s *Store) Close() {
	s.closing.Lock()
	again := s.life.Err() != nil
	s.stop()
	s.closing.Unlock()
	if s.close(); again {
		return
	}
	closed := make(chan error, 1)
	go func() {
		s.calls.Wait()
		closed <- errors.Join(s.memory.close(), s.disk.close())
	}()
	for s.Stalled() == nil {
		select {
		case err := <-closed:
			if err != nil {
				s.log.Warn("closing the store", "error", err)
			}
			return
		case <-time.After(spaceInterval):
		}
	}
}

// Healthy implements store.Store.
func (s *Store) Healthy(context.Context) error {
	if err := s.enter(); err != nil {
		return err
	}
	defer s.calls.Done()
	return s.mayGrow(0)
}

// Stalled implements store.Store.
func (s *Store) Stalled() error { return s.space.stalled() }

// Limits implements store.Topics.
func (*Store) Limits() store.Limits {
	return store.Limits{Records: commitRecords, ValueBytes: math.MaxInt32}
}

// CheckPath implements store.Topics.
func (*Store) CheckPath(store.Log, string) error { return nil }

// Sync implements store.Topics. A commit is heard before it returns.
func (*Store) Sync(context.Context) error { return nil }

// Listen implements store.Topics.
func (s *Store) Listen(l store.Listener) {
	s.listening.Lock()
	defer s.listening.Unlock()
	s.listeners = append(s.listeners, l)
	for _, db := range s.databases() {
		for _, p := range db.allPositions() {
			l.Skipped(p)
		}
	}
}

func (s *Store) databases() []*database { return []*database{s.disk, s.memory} }

func (s *Store) databaseOf(log store.Log) *database {
	if log.Lasts() {
		return s.disk
	}
	return s.memory
}

// keepHouse does what nobody waits for.
func (s *Store) keepHouse() {
	for tick := time.Tick(store.MarkerLife / 6); ; {
		var err error
		select {
		case <-s.life.Done():
			return
		case <-s.space.short:
			err = s.reclaim()
		case <-tick:
			err = errors.Join(s.disk.forgetMarkers(s.life), s.memory.forgetMarkers(s.life))
		}
		if err != nil && s.life.Err() == nil {
			s.log.Debug("housekeeping of the store will be tried again", "error", err)
		}
	}
}
