package datadir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/store/embedded"
)

// migrate builds the store from the data of format 1, which it only reads. After any failure it can start over.
func (d *Dir) migrate(ctx context.Context, id string, log hclog.Logger) error {
	began := time.Now()
	old, err := findOld(d.path(oldDir), id)
	if err == nil {
		err = os.RemoveAll(d.path(migratingDir))
	}
	if err != nil {
		return fmt.Errorf("the data directory %s cannot be migrated from format 1: %w", d.root, err)
	}
	// There is a copy of the old store for a while, and the new one is no larger.
	total, free := diskOf(d.root)
	needed := 2*old.bytes + embedded.Overhead(total)
	if total > 0 && free < needed {
		err = embedded.ErrDiskFull
	} else {
		log.Info("migrating the data directory from format 1", "directory", d.root, "bytes", old.bytes)
		err = d.convert(ctx, old, log)
	}
	if err != nil {
		_ = os.RemoveAll(d.path(migratingDir)) // or else the next start does
		return d.explain(err, needed)
	}
	debug.FreeOSMemory() // the NATS server took far more than the host will
	log.Info("migrated the data directory to format 2", "took", time.Since(began).Round(time.Millisecond))
	return nil
}

func (d *Dir) convert(ctx context.Context, old *oldStore, log hclog.Logger) error {
	old.damaged = func(what string) error { return damage(what) }
	old.torn = func(what string) { log.Warn(what) }
	old.step = d.step
	built := d.path(migratingDir, storeDir)
	if err := makeDir(built); err != nil {
		return err
	}
	if err := embedded.Import(ctx, embedded.Config{Dir: built}, old.export(ctx, d.path(migratingDir, "copy"))); err != nil {
		return err
	}
	if err := d.step("imported"); err != nil {
		return err
	}
	return d.install(built)
}

// damage says what is wrong with the data of format 1.
type damage string

func (d damage) Error() string { return string(d) }

func (d *Dir) explain(err error, needed int64) error {
	if found, damaged := errors.AsType[damage](err); damaged {
		return fmt.Errorf("the data directory %s is damaged, and was not migrated from format 1: %w. Put back a copy of it, or save what is left with "+
			"`sluice backup FILE --salvage --data-dir %[1]s` and then `sluice restore FILE --data-dir NEW`", d.root, found)
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, embedded.ErrDiskFull) {
		_, free := diskOf(d.root)
		return fmt.Errorf("migrating the data directory %s from format 1 needs %d MiB of free space, and there are %d: make room and start again; nothing is lost",
			d.root, (needed+1<<20-1)>>20, free>>20)
	}
	return fmt.Errorf("migrating the data directory %s from format 1 failed, and nothing is lost: %w", d.root, err)
}

// retireOld clears away what a migration leaves. The old data goes by a rename, so that no part of it is ever taken for
// the whole. What becomes of it does not depend on the id, which may have changed since an interrupted start.
func (d *Dir) retireOld() error {
	if d.has(oldDir) {
		streams, err := streamsByID(d.path(oldDir))
		if err != nil {
			return err
		}
		to := migratingDir
		if len(streams) > 1 {
			to = keptDir
		}
		if err := makeDir(d.path(to)); err != nil {
			return err
		}
		if err := os.Rename(d.path(oldDir), d.path(to, oldDir)); err != nil {
			return err
		}
		if err := errors.Join(syncDir(d.path(to)), syncDir(d.root), d.step("retired")); err != nil {
			return err
		}
	}
	return os.RemoveAll(d.path(migratingDir))
}
