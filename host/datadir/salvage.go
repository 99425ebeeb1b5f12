package datadir

import (
	"context"
	"fmt"
	"iter"
	"os"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/embedded"
)

// Salvage gives what can be read of a stopped host's data directory, and reports what cannot. It changes nothing there.
// Only data of format 1 has a gateway id, and needs room for a copy in the temporary directory.
func Salvage(ctx context.Context, dir, id string, report func(lost string)) iter.Seq2[store.Item, error] {
	return func(yield func(store.Item, error) bool) {
		d, err := lock(dir, os.O_RDONLY)
		if err != nil {
			yield(store.Item{}, err)
			return
		}
		defer d.Close()
		items, err := d.salvage(ctx, id, report)
		if err != nil {
			yield(store.Item{}, fmt.Errorf("the data directory %s cannot be read: %w", dir, err))
			return
		}
		items(yield)
	}
}

func (d *Dir) salvage(ctx context.Context, id string, report func(string)) (iter.Seq2[store.Item, error], error) {
	if _, err := os.Stat(d.Store()); err == nil {
		return embedded.Salvage(ctx, embedded.Config{Dir: d.Store()}, report), nil
	} else if !d.has(oldDir) {
		return nil, err
	}
	old, err := findOld(d.path(oldDir), id)
	if err != nil {
		return nil, err
	}
	old.torn, old.step = report, d.step
	old.damaged = func(what string) error {
		report(what)
		return nil
	}
	scratch, err := os.MkdirTemp("", "sluice-salvage-")
	return old.export(ctx, scratch), err
}
