package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/sluice-gateway/sluice/host/backup"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/datadir"
	"github.com/sluice-gateway/sluice/host/secret"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/jetstream"
)

// Restore puts a backup where a host with these options would keep its data, and names that place.
func Restore(ctx context.Context, o Options, from io.Reader) (count backup.Count, place string, err error) {
	c, faults := o.load()
	if len(faults) > 0 {
		return count, "", faults
	}
	settings := o.settings(c.Host)
	if settings.NATS.URL == "" {
		err = datadir.Restore(ctx, settings.DataDir, count.Of(backup.Read(from)))
		return count, settings.DataDir, err
	}
	if count, err = restoreCluster(ctx, clusterConfig(c, settings), from); err != nil {
		var secrets secret.Set
		secrets.Add(c.Secrets...)
		return count, "", errors.New(secrets.Redact(err.Error()))
	}
	return count, "the NATS cluster", nil
}

// restoreCluster checks all of a backup before the cluster gets any of it.
func restoreCluster(ctx context.Context, c jetstream.Config, from io.Reader) (count backup.Count, err error) {
	file, isFile := from.(*os.File)
	if _, unseekable := file.Seek(0, io.SeekCurrent); !isFile || unseekable != nil {
		if file, err = os.CreateTemp("", "sluice-restore-"); err != nil {
			return count, fmt.Errorf("keep the backup while it is checked: %w", err)
		}
		defer file.Close()
		_ = os.Remove(file.Name()) // it lasts while it is open
		from = io.TeeReader(from, file)
	}
	if count, err = backup.Check(from); err != nil {
		return count, err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return count, err
	}
	return count, jetstream.Import(ctx, c, backup.Read(file))
}

// Salvage gives what can be read of a stopped host's data directory, and reports what cannot.
func Salvage(ctx context.Context, o Options, report func(lost string)) iter.Seq2[store.Item, error] {
	c, faults := o.load()
	if c == nil { // other faults do not matter here
		return func(yield func(store.Item, error) bool) { yield(store.Item{}, faults) }
	}
	return datadir.Salvage(ctx, o.settings(c.Host).DataDir, c.ID, report)
}

// load reads the configuration file, for a verb that can do without one.
func (o Options) load() (*config.Config, config.Faults) {
	if o.ConfigFile == "" {
		return config.Default(), nil
	}
	return config.Load(o.ConfigFile)
}
