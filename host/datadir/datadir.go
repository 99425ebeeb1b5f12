// Package datadir looks after the data directory of a host with the embedded store: it locks it, migrates one of an
// earlier format, and makes one from a backup.
//
// A new store is built beside the old data and then renamed into place. So whatever has the name "store" is whole.
package datadir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/hashicorp/go-hclog"
)

// The formats that this release reads.
const (
	format    = "2"
	oldFormat = "1"
)

// The names in a data directory.
const (
	formatFile = "format" // it is also the lock
	storeDir   = "store"
	oldDir     = "jetstream" // the store of format 1
	// These two hold work in progress.
	migratingDir = "migrating"
	restoringDir = "restoring"
	// keptDir is a data directory of format 1, for the data of other gateways than the one that was migrated.
	keptDir = "format-1"
)

// Dir is a data directory that this process has to itself until Close, or until it ends.
type Dir struct {
	root   string
	lock   *os.File
	format string // empty if it is new
	// step is told of each step that changes the disk. Tests interrupt there.
	step func(name string) error
}

// Open locks a data directory, which it creates if need be. It migrates what format 1 holds for the gateway id.
func Open(ctx context.Context, dir, id string, log hclog.Logger) (*Dir, error) {
	d, err := create(dir)
	if err != nil {
		return nil, err
	}
	if err := d.prepare(ctx, id, log); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Store is the directory of the embedded store.
func (d *Dir) Store() string { return d.path(storeDir) }

// Close lets another process have the directory.
func (d *Dir) Close() { _ = d.lock.Close() }

func create(dir string) (*Dir, error) {
	if err := makeDir(dir); err != nil {
		return nil, fmt.Errorf("create the data directory: %w", err)
	}
	return lock(dir, os.O_RDWR|os.O_CREATE)
}

func lock(dir string, flags int) (*Dir, error) {
	file, err := os.OpenFile(filepath.Join(dir, formatFile), flags, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open the data directory: %w", err)
	}
	d := &Dir{root: dir, lock: file, step: func(string) error { return nil }}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		d.Close()
		return nil, fmt.Errorf("the data directory %s is in use by another Sluice host: stop that one, or choose another with --data-dir", dir)
	} else if err != nil {
		d.Close()
		return nil, fmt.Errorf("lock the data directory %s: %w", dir, err)
	}
	if err := d.readFormat(); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Dir) readFormat() error {
	stamp, err := io.ReadAll(io.LimitReader(d.lock, 64))
	if err != nil {
		return err
	}
	if d.format = strings.TrimSpace(string(stamp)); d.format != "" && d.format != format && d.format != oldFormat {
		return fmt.Errorf("the data directory %s has format %q and this release reads formats %s and %s: run the release that wrote it",
			d.root, d.format, oldFormat, format)
	}
	return nil
}

func (d *Dir) prepare(ctx context.Context, id string, log hclog.Logger) error {
	switch hasStore := d.has(storeDir); {
	case !hasStore && d.has(restoringDir):
		return fmt.Errorf("a restore into %s was interrupted: run `sluice restore` again, or remove the directory to start empty", d.root)
	case hasStore && d.has(oldDir) && d.format != format:
		return fmt.Errorf("the data directory %s has two stores, %s of format %s and %s of format %s: move the one that is out of date elsewhere",
			d.root, oldDir, oldFormat, storeDir, format)
	case !hasStore && d.has(oldDir):
		if err := d.migrate(ctx, id, log); err != nil {
			return err
		}
	}
	if err := d.stamp(); err != nil {
		return err
	}
	if err := d.retireOld(); err != nil {
		log.Warn("the data of format 1 has been migrated, but is still there; the next start tries again to clear it away", "error", err)
	}
	if d.has(keptDir) {
		log.Warn("the data of format 1 had several gateway ids, and only one was migrated; to use another, run with that id and this as --data-dir, or else remove it",
			"directory", d.path(keptDir))
	}
	return nil
}

// stamp writes the format in place, because the lock is on this very file.
func (d *Dir) stamp() error {
	if d.format == format {
		return nil
	}
	_, err := d.lock.WriteAt([]byte(format+"\n"), 0)
	if err = errors.Join(err, d.lock.Sync(), syncDir(d.root)); err != nil {
		return fmt.Errorf("write to the data directory: %w", err)
	}
	d.format = format
	return nil
}

// install makes a synced store the directory's own. The stamp comes first, so that no release of format 1 ever runs
// beside it.
func (d *Dir) install(built string) error {
	if err := d.stamp(); err != nil {
		return err
	}
	if err := d.step("stamped"); err != nil {
		return err
	}
	if err := os.Rename(built, d.Store()); err != nil {
		return err
	}
	return errors.Join(syncDir(d.root), d.step("installed"))
}

func (d *Dir) path(names ...string) string {
	return filepath.Join(append([]string{d.root}, names...)...)
}

// has takes what cannot be looked at for present, so that its use fails with the cause.
func (d *Dir) has(name string) bool {
	_, err := os.Lstat(d.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}
