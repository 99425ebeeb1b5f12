package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/embedded"
)

// Restore makes a data directory with items, where there is an empty one or none. If it fails, it leaves nothing.
func Restore(ctx context.Context, dir string, items iter.Seq2[store.Item, error]) error {
	_, absent := os.Stat(dir)
	if err := checkEmpty(dir); err != nil {
		return err
	}
	d, err := create(dir)
	if err != nil {
		return err
	}
	defer d.Close()
	if err := checkEmpty(dir); err != nil { // another process may have had it in between
		return err
	}
	if err = d.restore(ctx, items); err != nil {
		err = errors.Join(err, os.RemoveAll(d.Store()), os.RemoveAll(d.path(restoringDir)), os.Remove(d.path(formatFile)))
		if absent != nil {
			_ = os.Remove(dir)
		}
	}
	return err
}

func (d *Dir) restore(ctx context.Context, items iter.Seq2[store.Item, error]) error {
	built := d.path(restoringDir)
	if err := os.RemoveAll(built); err != nil {
		return err
	}
	if err := errors.Join(makeDir(built), d.stamp()); err != nil {
		return err
	}
	if err := embedded.Import(ctx, embedded.Config{Dir: built}, items); err != nil {
		return err
	}
	return d.install(built)
}

// checkEmpty allows for what an interrupted restore leaves, and for what a new file system has.
func checkEmpty(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if name := entry.Name(); name != formatFile && name != restoringDir && name != "lost+found" {
			return fmt.Errorf("%s is not empty: it has %s. A restore replaces nothing; move it aside, or choose another --data-dir", dir, name)
		}
	}
	return err
}
