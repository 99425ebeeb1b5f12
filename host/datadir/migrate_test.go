package datadir

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// killedContent is what the fixture holds for the default id. The epochs are those of its cursor.
var killedContent = []string{
	"log {file0 1c0cgsi 3 0}",
	"log {file1 10p52t7 5 8}",
	"log {file3 hbixcf 5 0}",
	`prices/1 2+8 JSON s=prices {"n":9}`,
	`prices/2 3+8 JSON s=prices {"n":10}`,
	`prices/3 4+8 JSON s=prices {"n":11}`,
	"series 3+0 INT64 n=limit+2&r=limit+3&s=added 3",
	"series 4+0 INT64 n=limit+2&r=limit+3&s=added 4",
	"series 5+0 INT64 n=limit+2&r=limit+3&s=added 5",
	"state control/added",
	"state service/added",
	"state shared/broker",
	"timed 1+0 JSON n=limit+1&r=last+3600000ms&s=timed 0",
	"timed 2+0 JSON n=limit+1&r=last+3600000ms&s=timed 1",
	"timed 3+0 JSON n=limit+1&r=last+3600000ms&s=timed 2",
}

// withoutMarkers leaves out what a fixture has only for an hour after it was written.
func withoutMarkers(lines []string) []string {
	return slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, " REMOVED ") })
}

// writeOld adds messages to the stream file1 of a directory of format 1.
func writeOld(t testing.TB, dir string, messages ...*nats.Msg) {
	server := must(startOldServer(dir))
	defer server.close()
	conn := must(nats.Connect("", server.option()))
	defer conn.Close()
	for _, m := range messages {
		must(must(jetstream.New(conn)).PublishMsg(t.Context(), m))
	}
}

func oldMessage(path, origin string, value []byte) *nats.Msg {
	header := nats.Header{"Sluice": {fmt.Sprint(time.Now().UnixMilli(), " ", origin)}}
	return &nats.Msg{Subject: "sluice.sluice.store.file1.topic." + path, Header: header, Data: value}
}

func TestAMigrationKeepsEverything(t *testing.T) {
	t.Parallel()
	dir, log := copyOf(t, killed), &bytes.Buffer{}
	must(Open(t.Context(), dir, "", hclog.New(&hclog.LoggerOptions{Output: log}))).Close()
	same(t, "migrated", withoutMarkers(content(t, dir, "")), killedContent)

	kept := filepath.Join(dir, keptDir)
	if !strings.Contains(log.String(), kept) {
		t.Errorf("the log says nothing of the other gateway:\n%s", log)
	}
	if got := content(t, kept, "other gateway"); len(got) != 2 || got[1] != "theirs 1+0 JSON s=o 1" {
		t.Errorf("the other gateway has %q", got)
	}

	dir = copyOf(t, stopped)
	writeOld(t, dir, oldMessage("gone", "REMOVED s=prices", nil))
	if got := content(t, dir, "sluice"); !slices.Contains(got, "gone 6+0 REMOVED s=prices ") {
		t.Errorf("no marker in %q", got)
	}
	var left []string
	for _, entry := range must(os.ReadDir(dir)) {
		left = append(left, entry.Name())
	}
	same(t, "left", left, []string{"answers.json", formatFile, storeDir})
}

func TestAMigrationRefusesToGuess(t *testing.T) {
	t.Parallel()
	dir := copyOf(t, stopped)
	_, err := Open(t.Context(), dir, "renamed", quiet)
	refused(t, err, `["sluice"]`, `none for "renamed"`)
	check(t, os.Mkdir(filepath.Join(dir, storeDir), 0o700))
	_, err = Open(t.Context(), dir, "", quiet)
	refused(t, err, "two stores")
	if !maps.Equal(files(dir), files(stopped)) {
		t.Error("the directory has changed")
	}
}

func TestAMigrationSurvivesAKillOrAFullDiskAtEveryStep(t *testing.T) {
	t.Parallel()
	for _, fixture := range []string{stopped, killed} {
		want, old := withoutMarkers(content(t, copyOf(t, fixture), "")), files(filepath.Join(fixture, oldDir))
		recovers := func(what, dir string) {
			t.Helper()
			_, noStore := os.Stat(filepath.Join(dir, storeDir))
			if noStore != nil && !maps.Equal(files(filepath.Join(dir, oldDir)), old) {
				t.Fatalf("after %s, neither store is whole", what)
			} else if stamp := files(dir)[formatFile]; noStore == nil && stamp != "2\n" {
				t.Fatalf("after %s, the first release would run beside the new store", what)
			}
			same(t, "after "+what, withoutMarkers(content(t, dir, "")), want)
			if kept := files(filepath.Join(dir, keptDir, oldDir)); fixture == killed && !maps.Equal(kept, old) {
				t.Fatalf("after %s, the other gateway's data is gone", what)
			}
		}
		for at, reached := 1, "start"; reached != ""; at++ {
			d, steps, atKill := must(create(copyOf(t, fixture))), 0, t.TempDir()
			reached = ""
			d.step = func(name string) error {
				if steps++; steps != at {
					return nil
				}
				reached = fmt.Sprintf("step %d (%s)", at, name)
				_ = os.CopyFS(atKill, os.DirFS(d.root)) // it may miss a file that is being replaced, as a kill may
				return syscall.ENOSPC
			}
			err := d.prepare(t.Context(), "", quiet)
			if d.Close(); reached == "" {
				check(t, err)
				continue
			}
			if !strings.Contains(reached, "retired") {
				refused(t, err, "MiB of free space", "nothing is lost")
			}
			recovers("a kill at "+reached, atKill)
			recovers("a full disk at "+reached, d.root)
		}
	}
}

func edit(t testing.TB, path string, change func([]byte) []byte) {
	check(t, os.WriteFile(path, change(must(os.ReadFile(path))), 0o600))
}

func TestDamageIsRefusedAndSalvaged(t *testing.T) {
	t.Parallel()
	// 1.blk starts with the fixture's five topics, and the large values take two more blocks.
	source := copyOf(t, stopped)
	for i := range 3 {
		writeOld(t, source, oldMessage(fmt.Sprint("large.", i), "BINARY s=prices", bytes.Repeat([]byte{'x'}, 5<<20)))
	}
	all := content(t, copyOf(t, source), "")
	for name, c := range map[string]struct {
		file   string
		change func([]byte) []byte // nil removes it
		says   string
		lost   int // items
	}{
		"zeros in the middle": {"file1/msgs/1.blk", func(b []byte) []byte { clear(b[250:300]); return b }, "1.blk cannot be read", 1},
		"a bit at the end":    {"file3/msgs/1.blk", func(b []byte) []byte { b[len(b)-9] ^= 1; return b }, "1.blk cannot be read", 2},
		"a shortened file":    {"file3/msgs/1.blk", func(b []byte) []byte { return b[:len(b)-20] }, "sequences 5 to 5", 2},
		"a damaged state":     {"state/msgs/1.blk", func(b []byte) []byte { b[100] ^= 1; return b }, "1.blk cannot be read", 1},
		"a missing block":     {"file1/msgs/1.blk", nil, "a file is missing", 5},
		"a damaged stream":    {"file3/meta.inf", func(b []byte) []byte { b[30] ^= 1; return b }, "cannot be opened", 4},
	} {
		t.Run(name, func(t *testing.T) {
			dir := copyOf(t, source)
			if path := filepath.Join(streamsDir(filepath.Join(dir, oldDir)), "sluice_sluice_"+c.file); c.change == nil {
				check(t, os.Remove(path))
			} else {
				edit(t, path, c.change)
			}
			before := files(dir)
			_, err := Open(t.Context(), dir, "", quiet)
			refused(t, err, "is damaged", c.says, "--salvage")

			var reports []string
			got := describe(t, Salvage(t.Context(), dir, "", func(lost string) { reports = append(reports, lost) }))
			lost := slices.DeleteFunc(slices.Clone(all), func(line string) bool { return slices.Contains(got, line) })
			if len(lost) != c.lost || !strings.Contains(strings.Join(reports, "\n"), c.says) {
				t.Errorf("it lost %q, and reported %q", lost, reports)
			}
			if !maps.Equal(files(dir), before) {
				t.Error("the directory has changed")
			}
		})
	}
}

func TestWhatACrashLeavesIsNoDamage(t *testing.T) {
	t.Parallel()
	dir := copyOf(t, killed)
	streams := streamsDir(filepath.Join(dir, oldDir))
	edit(t, filepath.Join(streams, "sluice_sluice_file3/msgs/1.blk"), func(b []byte) []byte { return append(b, b[:60]...) })
	edit(t, filepath.Join(streams, "sluice_sluice_file0/msgs/1.blk"), func(b []byte) []byte { return append(b, make([]byte, 512)...) })
	edit(t, filepath.Join(streams, "sluice_sluice_state/msgs/index.db"), func(b []byte) []byte { return b[:20] })
	check(t, os.MkdirAll(filepath.Join(streams, "sluice_sluice_file7", blocksDir), 0o700))
	same(t, "migrated", withoutMarkers(content(t, dir, "")), killedContent)
}
