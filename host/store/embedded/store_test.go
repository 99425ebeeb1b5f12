package embedded

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/hashicorp/go-hclog"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/storetest"
)

var (
	plain  = storetest.Text(store.Properties{})
	series = storetest.Text(store.Properties{TimeSeries: true, Retained: store.Range{Limit: 1_000_000}})
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func place(c Config) storetest.Place {
	return storetest.Place{
		Open:   func() store.Store { return must(Open(c, hclog.NewNullLogger())) },
		Import: func(ctx context.Context, items iter.Seq2[store.Item, error]) error { return Import(ctx, c, items) },
	}
}

func open(t *testing.T, fs vfs.FS) *storetest.Fixture {
	return storetest.NewFixture(t, place(Config{Dir: "/data/store", FS: fs}))
}

// events gives "s=N" with padding, for N from first on.
func events(first, n, bytes int) (pairs []string) {
	for i := range n {
		pairs = append(pairs, fmt.Sprintf("s=%-*d", bytes, first+i))
	}
	return pairs
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) storetest.Place { return place(Config{Dir: t.TempDir()}) })
}

// A power cut keeps what was synced and any part of the rest. It comes at any moment, also during a start.
func TestACommitThatHasReturnedOutlastsAPowerCut(t *testing.T) {
	t.Parallel()
	fs, random, confirmed := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 2)), 0
	for round := range 40 {
		// With so little room, Pebble flushes and compacts all the time.
		f := storetest.NewFixture(t, place(Config{Dir: "/store", FS: fs, MaxBytes: 4 << 20}))
		stored := f.History("s", store.Query{})
		if len(stored) < confirmed {
			t.Fatalf("round %d: %d events were confirmed, and %d are there", round, confirmed, len(stored))
		}
		f.Same(stored, events(0, len(stored), 100)...)
		var count atomic.Int64
		count.Store(int64(len(stored)))
		var writing sync.WaitGroup
		reached, commits := make(chan struct{}), random.IntN(20)
		writing.Go(func() {
			for i := range commits + 3 {
				if i == commits {
					close(reached)
				}
				f.Put(series, events(int(count.Load()), 5, 100)...)
				count.Add(5)
			}
		})
		<-reached
		confirmed = int(count.Load())
		fs = fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * (round % 3), RNG: random})
		writing.Wait()
		f.Close()
	}
}

// smallDisk is a file system whose free space a test sets.
type smallDisk struct {
	vfs.FS
	free atomic.Int64
	// hidden has it seem to have room until a write finds that it has none.
	hidden atomic.Bool
}

func newSmallDisk() *smallDisk {
	d := &smallDisk{}
	d.free.Store(100 << 20)
	d.FS = errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if d.free.Load() == 0 && (op.Kind == errorfs.OpFileWrite || op.Kind == errorfs.OpCreate) {
			d.hidden.Store(false)
			return syscall.ENOSPC
		}
		return nil
	}))
	return d
}

func (d *smallDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	if d.hidden.Load() {
		return vfs.DiskUsage{TotalBytes: 120 << 20, AvailBytes: 100 << 20}, nil
	}
	return vfs.DiskUsage{TotalBytes: 120 << 20, AvailBytes: uint64(d.free.Load())}, nil
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

func TestAFullDiskIsAnOutageThatEndsByItself(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk()
	ctx, f := t.Context(), open(t, disk)
	f.Put(plain, "a=1", "old=1")
	disk.free.Store(10 << 20)
	wantError(t, f.Commit(ctx, plain.Log, f.Records(plain, "a=2")), "the disk is full", "10 MiB")
	wantError(t, f.Healthy(ctx), "the disk is full")
	f.Put(plain, "old")
	f.Put(storetest.Text(store.Properties{Persistence: store.Server}), "memory=1")

	disk.hidden.Store(true)
	disk.free.Store(0)
	committed := make(chan error)
	go func() { committed <- f.Commit(ctx, series.Log, f.Records(series, "s=1")) }()
	eventually(t, "the write waits", func() bool { return f.Stalled() != nil })
	wantError(t, f.Healthy(ctx), "the disk is full")
	disk.free.Store(100 << 20)
	f.Check(<-committed)
	eventually(t, "the store is healthy", func() bool { return f.Healthy(ctx) == nil })
	f.Restart()
	f.Same(append(f.Values(), f.History("s", store.Query{})...), "a=1", "s=1", "s=1")
}

func diskUse(fs vfs.FS, dir string) (bytes int64) {
	for _, name := range must(fs.List(dir)) {
		if info, err := fs.Stat(fs.PathJoin(dir, name)); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

func TestMaxBytesHoldsUntilTopicsAreRemoved(t *testing.T) {
	t.Parallel()
	files := vfs.NewMem()
	var peak atomic.Int64
	c := Config{Dir: "/store", MaxBytes: 16 << 20, FS: errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpRemove {
			peak.Store(max(peak.Load(), diskUse(files, "/store")))
		}
		return nil
	}))}
	ctx, f, random := t.Context(), storetest.NewFixture(t, place(c)), rand.New(rand.NewPCG(1, 2))
	var paths []string
	fill := func() (err error) {
		for err == nil {
			var more, pairs []string
			for range 20 {
				more = append(more, fmt.Sprint(random.Uint64()))
				pairs = append(pairs, fmt.Sprintf("%s=%1000d", more[len(more)-1], 0))
			}
			if err = f.Commit(ctx, plain.Log, f.Records(plain, pairs...)); err == nil {
				paths = append(paths, more...)
			}
		}
		return err
	}
	for range 2 {
		eventually(t, "a third of the limit is values", func() bool {
			wantError(t, fill(), "no room", "maxStoreBytes")
			return len(paths) > 5500
		})
		for some := range slices.Chunk(paths, 1000) {
			f.Put(plain, some...)
		}
		paths = nil
	}
	if peak.Load() > c.MaxBytes {
		t.Errorf("the store has taken %d bytes", peak.Load())
	}
}

func TestALastRangeLevelsOff(t *testing.T) {
	t.Parallel()
	c := Config{Dir: "/store", FS: vfs.NewMem(), MaxBytes: 16 << 20}
	f, recent := storetest.NewFixture(t, place(c)), storetest.Text(store.Properties{TimeSeries: true, Retained: store.Range{Last: 2 * time.Second}})
	var pairs []string
	for i := range 100 {
		pairs = append(pairs, fmt.Sprintf("t/%d=%1000d", i, i))
	}
	for range 600 { // 60 MB, of which 0.6 are in range
		f.Now += 400
		eventually(t, "a commit has room", func() bool { return f.Commit(t.Context(), recent.Log, f.Records(recent, pairs...)) == nil })
	}
	if n := len(f.History("t/7", store.Query{})); n != 6 {
		t.Errorf("a topic has %d events", n)
	}
}

func TestASlowSyncIsWaitedFor(t *testing.T) {
	t.Parallel()
	var slow atomic.Bool
	f := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if slow.Load() && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
			time.Sleep(200 * time.Millisecond)
		}
		return nil
	})))
	slow.Store(true)
	impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	f.Check(f.Commit(impatient, series.Log, f.Records(series, "s=1")))
	f.Same(f.History("s", store.Query{}), "s=1")
}

func TestMarkersAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, vfs.NewMem())
		f.Put(plain, "a=1", "a")
		for _, want := range []int{1, 0} {
			time.Sleep(store.MarkerLife * 3 / 4)
			n := 0
			if f.Check(f.Removals(t.Context(), "", func(store.Entry) { n++ })); n != want {
				t.Errorf("%d markers are left, want %d", n, want)
			}
		}
	})
}

func TestHeadsOutlastTheCache(t *testing.T) {
	t.Parallel()
	f, long := open(t, vfs.NewMem()), strings.Repeat("x", generationBytes/100)
	f.Put(series, "s=1")
	for i := range 250 {
		must(f.Head(fmt.Sprint(long, i)))
	}
	if cache := &f.Store.(*Store).heads; len(cache.young)+len(cache.old) > 200 || cache.get("s") != nil {
		t.Errorf("the cache has %d heads", len(cache.young)+len(cache.old))
	}
	f.Put(series, "s=2")
	f.Same(f.History("s", store.Query{}), "s=1", "s=2")
}

func TestAHeadIsReadAsItWasWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := head{first: rapid.Uint64().Draw(t, "first"), span: rapid.Int64().Draw(t, "span")}
		h.Stamp, h.Order = rapid.Make[store.Stamp]().Draw(t, "stamp"), rapid.Make[store.Order]().Draw(t, "order")
		h.Epoch, h.Order.Resent = "", false
		var got head
		r := &reader{rest: append(h.append(nil, 7), "value"...)}
		if id := got.read(r); id != 7 || got != h || string(r.rest) != "value" {
			t.Fatalf("got %d, %+v and %q", id, got, r.rest)
		}
	})
}

func FuzzHead(f *testing.F) {
	f.Add((&head{}).append(nil, 1))
	f.Fuzz(func(t *testing.T, stored []byte) {
		var h, again head
		r := &reader{rest: stored}
		if id := h.read(r); r.err == nil && (again.read(&reader{rest: h.append(nil, id)}) != id || again != h) {
			t.Errorf("%+v is read back as %+v", h, again)
		}
	})
}
