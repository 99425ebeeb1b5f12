package config

import (
	"os"
	"path/filepath"
	"testing"
)

func TestWatchSettles(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// The layout of a mounted Kubernetes ConfigMap.
	dir := t.TempDir()
	for _, version := range []string{"v1", "v2"} {
		must(os.Mkdir(filepath.Join(dir, version), 0o700))
		write(t, filepath.Join(dir, version, "c.yaml"), "id: "+version)
	}
	path := filepath.Join(dir, "c.yaml")
	must(os.Symlink("v1", filepath.Join(dir, "..data")))
	must(os.Symlink("..data/c.yaml", path))
	c, faults := Load(path)
	wantFaults(t, faults)

	write(t, path, "id: changed-while-starting")
	w := c.Watch()
	thrice := func() []bool { return []bool{w.Changed(), w.Changed(), w.Changed()} }
	once := []bool{false, true, false}
	equal(t, thrice(), once)

	write(t, path, "")
	equal(t, w.Changed(), false)
	write(t, path, "id: rewritten")
	equal(t, thrice(), once)

	must(os.Symlink("v2", filepath.Join(dir, "..next")))
	must(os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
	equal(t, thrice(), once)

	w = &Watch{path: os.DevNull, reported: c.text, previous: c.text}
	equal(t, thrice(), []bool{false, false, false})
}
