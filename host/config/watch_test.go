package config

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestWatchSettles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must := func(err error) {
			if err != nil {
				t.Error(err)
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

		var changes atomic.Int32
		go func() { must(Watch(t.Context(), path, func() { changes.Add(1) })) }()
		time.Sleep(watchInterval - 100*time.Millisecond)
		write(t, path, "")
		time.Sleep(200 * time.Millisecond)
		write(t, path, "id: rewritten")
		time.Sleep(time.Minute)
		equal(t, changes.Load(), 1)

		must(os.Symlink("v2", filepath.Join(dir, "..next")))
		must(os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
		time.Sleep(time.Minute)
		equal(t, changes.Load(), 2)
	})
}
