package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/backup"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/embedded"
)

// The first release wrote both. The second has two gateway ids.
const (
	stopped = "../e2e/testdata/data/1"
	killed  = "../e2e/testdata/data/1-killed"
)

var quiet = hclog.NewNullLogger()

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one with %q", err, part)
		}
	}
}

func copyOf(t testing.TB, dir string) string {
	to := t.TempDir()
	check(t, os.CopyFS(to, os.DirFS(dir)))
	return to
}

// files gives the content of each file under dir.
func files(dir string) map[string]string {
	all := map[string]string{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			all[name] = string(must(os.ReadFile(filepath.Join(dir, name))))
		}
		return err
	})
	return all
}

// describe gives a line for each item, sorted.
func describe(t testing.TB, items iter.Seq2[store.Item, error]) (lines []string) {
	t.Helper()
	for item, err := range items {
		check(t, err)
		switch r := item.Record; {
		case r != nil:
			lines = append(lines, fmt.Sprintf("%s %d+%d %s %.20s", r.Path, r.Sequence, r.Offset, r.Origin.Text, r.Value))
		case item.Log != nil:
			lines = append(lines, fmt.Sprint("log ", *item.Log))
		default:
			lines = append(lines, "state "+item.State.Key)
		}
	}
	slices.Sort(lines)
	return lines
}

// content opens a data directory as a host does, and describes its store.
func content(t testing.TB, dir, id string) []string {
	t.Helper()
	d, err := Open(t.Context(), dir, id, quiet)
	check(t, err)
	defer d.Close()
	s := must(embedded.Open(embedded.Config{Dir: d.Store()}, quiet))
	defer s.Close()
	return describe(t, s.Export(t.Context()))
}

func same(t testing.TB, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s:\n%s\nwant:\n%s", what, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestADirectoryIsLockedAndStamped(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "new", "data")
	d := must(Open(t.Context(), dir, "", quiet))
	_, err := Open(t.Context(), dir, "", quiet)
	refused(t, err, "in use by another")
	for _, err = range Salvage(t.Context(), dir, "", nil) {
		refused(t, err, "in use by another")
	}
	d.Close()
	if got := files(dir); !maps.Equal(got, map[string]string{"format": "2\n"}) {
		t.Errorf("it has %q", got)
	}
	check(t, os.WriteFile(d.path(formatFile), []byte("3\n"), 0o600))
	_, err = Open(t.Context(), dir, "", quiet)
	refused(t, err, `format "3"`, "run the release that wrote it")
}

func TestARestoreIsWholeOrLeavesNothing(t *testing.T) {
	t.Parallel()
	source, file := copyOf(t, killed), &bytes.Buffer{}
	want := content(t, source, "")
	check(t, backup.Write(file, Salvage(t.Context(), source, "", func(lost string) { t.Error(lost) })))
	whole := func() iter.Seq2[store.Item, error] { return backup.Read(bytes.NewReader(file.Bytes())) }

	refused(t, Restore(t.Context(), source, whole()), "is not empty")
	same(t, "after a refused restore", content(t, source, ""), want)

	dir := filepath.Join(t.TempDir(), "data")
	refused(t, Restore(t.Context(), dir, backup.Read(bytes.NewReader(file.Bytes()[:file.Len()-1]))), "cut short")
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("it left %v", files(dir))
	}

	interrupted := t.TempDir()
	check(t, Restore(t.Context(), dir, func(yield func(store.Item, error) bool) {
		whole()(yield)
		_ = os.CopyFS(interrupted, os.DirFS(dir))
	}))
	_, err := Open(t.Context(), interrupted, "", quiet)
	refused(t, err, "was interrupted")
	check(t, Restore(t.Context(), interrupted, whole()))

	for _, dir := range []string{dir, interrupted} {
		got := content(t, dir, "")
		isLog := func(line string) bool { return strings.HasPrefix(line, "log ") }
		if slices.ContainsFunc(got, func(line string) bool { return isLog(line) && slices.Contains(want, line) }) {
			t.Errorf("a log has kept its epoch: %q", got)
		}
		same(t, "restored", slices.DeleteFunc(got, isLog), slices.DeleteFunc(slices.Clone(want), isLog))
	}
}

// A cluster goes on while it is exported.
func TestARestoredLogGoesOnFromItsLatestEvent(t *testing.T) {
	t.Parallel()
	dir, late := t.TempDir(), &store.Record{Value: []byte("v")}
	late.Path, late.Origin, late.Sequence = "late", must(store.ParseOrigin("STRING s=a")), 9
	check(t, Restore(t.Context(), dir, func(yield func(store.Item, error) bool) {
		_ = yield(store.Item{Log: &store.Position{Log: "file1", Epoch: "e", Sequence: 5}}, nil) && yield(store.Item{Record: late}, nil)
	}))
	same(t, "restored", content(t, dir, ""), []string{"late 9+0 STRING s=a v", "log {file1 e 9 0}"})
}
