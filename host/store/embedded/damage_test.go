package embedded

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/storetest"
)

const dir = "/data/store"

// filled gives a file system with n events in the tables and n more in the log, as a kill leaves it.
func filled(t *testing.T, n int) *vfs.MemFS {
	fs := vfs.NewCrashableMem()
	f := open(t, fs)
	for i := range 2 * n {
		if f.Put(series, events(i, 1, 300)...); i == n-1 {
			f.Restart()
		}
	}
	return everything(fs)
}

func everything(fs *vfs.MemFS) *vfs.MemFS {
	copied := vfs.NewCrashableMem()
	must(vfs.Clone(fs, copied, dir, dir))
	return copied
}

func rewrite(fs vfs.FS, name string, edit func([]byte) []byte) {
	path := fs.PathJoin(dir, name)
	content := edit(must(io.ReadAll(must(fs.Open(path)))))
	file := must(fs.Create(path, vfs.WriteCategoryUnspecified))
	must(file.Write(content))
	must(0, file.Close())
}

func zeroAt(share float64) func([]byte) []byte {
	return func(content []byte) []byte {
		at := int(share * float64(len(content)))
		clear(content[at:min(at+512, len(content))])
		return content
	}
}

func newest(fs vfs.FS, suffix string) string {
	return slices.Max(slices.DeleteFunc(must(fs.List(dir)), func(name string) bool { return !strings.HasSuffix(name, suffix) }))
}

// Whatever is done to whichever file, the store is whole or is refused, and is refused again the next time.
func TestDamageIsNeverSilent(t *testing.T) {
	t.Parallel()
	for _, n := range []int{10, 500} {
		whole, refusals := filled(t, n), 0
		for _, name := range must(whole.List(dir)) {
			for how, edit := range map[string]func([]byte) []byte{
				"zeroed at the start": zeroAt(0), "zeroed in the middle": zeroAt(0.5), "zeroed near the end": zeroAt(0.9), "deleted": nil,
				"cut": func(content []byte) []byte { return content[:len(content)/2] },
			} {
				t.Run(fmt.Sprint(n, " ", name, " ", how), func(t *testing.T) {
					fs := everything(whole)
					if edit == nil {
						must(0, fs.Remove(fs.PathJoin(dir, name)))
					} else {
						rewrite(fs, name, edit)
					}
					s, err := Open(Config{Dir: dir, FS: fs}, hclog.NewNullLogger())
					if err == nil {
						s.Close()
						f := open(t, fs)
						f.Same(f.History("s", store.Query{}), events(0, 2*n, 300)...)
						return
					}
					refusals++
					wantError(t, err, "is damaged", "sluice restore", "--salvage --data-dir /data")
					_, err = Open(Config{Dir: dir, FS: fs}, hclog.NewNullLogger())
					wantError(t, err, "is damaged")
				})
			}
		}
		if refusals < 12 {
			t.Errorf("only %d kinds of damage were refused", refusals)
		}
	}
}

func TestATornTailOpens(t *testing.T) {
	t.Parallel()
	fs := vfs.NewCrashableMem()
	f := open(t, fs)
	f.Put(series, "s=1")
	counter := must(io.ReadAll(must(fs.Open(fs.PathJoin(dir, counterFile)))))
	f.Put(series, events(2, 100, 1000)...)
	fs = everything(fs)
	rewrite(fs, counterFile, func([]byte) []byte { return counter }) // the second sync has not ended
	rewrite(fs, newest(fs, ".log"), func(log []byte) []byte { return log[:len(log)/2] })
	f = open(t, fs)
	f.Same(f.History("s", store.Query{}), "s=1")
}

func TestDamageThatIsFoundLaterStopsUpdates(t *testing.T) {
	t.Parallel()
	fs := filled(t, 500)
	f := open(t, fs)
	f.Put(series, events(1000, 10, 300)...)
	must(0, f.Store.(*Store).disk.Flush())
	table := must(fs.OpenReadWrite(fs.PathJoin(dir, newest(fs, ".sst")), vfs.WriteCategoryUnspecified))
	must(table.WriteAt(make([]byte, 512), 100))
	_, err := f.Events(t.Context(), "s", store.Query{})
	wantError(t, err, "is damaged", ".sst")
	wantError(t, f.Commit(t.Context(), plain.Log, f.Records(plain, "a=1")), "is damaged")
	wantError(t, f.Healthy(t.Context()), "is damaged")
}

func TestSalvageKeepsAllButTheDamagedBlocks(t *testing.T) {
	t.Parallel()
	for suffix, wantReport := range map[string]string{".sst": `between the events of "s"`, ".log": "are lost from the log"} {
		fs, report := filled(t, 500), ""
		rewrite(fs, newest(fs, suffix), zeroAt(0.5))
		before := everything(fs).String()
		saved := place(Config{Dir: dir, FS: vfs.NewMem()})
		must(0, saved.Import(t.Context(), Salvage(t.Context(), Config{Dir: dir, FS: fs}, func(lost string) { report += lost + "\n" })))
		got := storetest.NewFixture(t, saved).History("s", store.Query{})
		if len(got) < 900 || got[len(got)-1] != events(999, 1, 300)[0] || !strings.Contains(report, wantReport) || !strings.Contains(report, fmt.Sprint(1000-len(got), " of its events")) {
			t.Errorf("%s: %d of 1000 events were saved, with the report %s", suffix, len(got), report)
		}
		if after := everything(fs).String(); after != before {
			t.Errorf("the store has changed from %s to %s", before, after)
		}
	}
}
