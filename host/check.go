package host

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/host/secret"
	"github.com/sluice-gateway/sluice/host/service"
)

// workbench is a configuration and its plugins, with no store, broker or API.
type workbench struct {
	service.Assembler
	config *config.Config
	faults config.Faults // of the file itself
}

func openWorkbench(ctx context.Context, o Options) (*workbench, error) {
	c, faults := o.load()
	return newWorkbench(ctx, o, c, faults)
}

func newWorkbench(ctx context.Context, o Options, c *config.Config, faults config.Faults) (*workbench, error) {
	if c == nil {
		return nil, faults
	}
	w := &workbench{config: c, faults: faults}
	settings := o.settings(w.config.Host)
	settings.Log.Level = cmp.Or(o.LogLevel, "warn")
	w.Secrets = &secret.Set{}
	w.Secrets.Add(w.config.Secrets...)
	var err error
	if w.Plugins, err = plugin.Open(ctx, pluginOptions(settings, newLogger(settings.Log, w.Secrets))); err != nil {
		return nil, append(w.faults, config.Fault{Place: "plugin directories", Problem: err.Error()})
	}
	return w, nil
}

// assemble gives every service's assembly, or every fault of the file and of its services.
func (w *workbench) assemble(ctx context.Context) (service.Assemblies, error) {
	assemblies, err := w.AssembleAll(ctx, w.config.Services)
	more, _ := errors.AsType[config.Faults](err)
	if faults := slices.Concat(w.faults, more); len(faults) > 0 {
		return nil, faults
	}
	return assemblies, nil
}

// Check gives every fault of a configuration as config.Faults. It touches no broker.
func Check(ctx context.Context, o Options) error {
	c, faults := config.Load(o.ConfigFile)
	return check(ctx, o, c, faults)
}

func check(ctx context.Context, o Options, c *config.Config, faults config.Faults) error {
	w, err := newWorkbench(ctx, o, c, faults)
	if err != nil {
		return err
	}
	defer w.Plugins.Close()
	_, err = w.assemble(ctx)
	return err
}

// Plugins describes the binaries in the plugin directories.
func Plugins(ctx context.Context, o Options) ([]plugin.Binary, error) {
	w, err := openWorkbench(ctx, o)
	if err != nil {
		return nil, err
	}
	defer w.Plugins.Close()
	return w.Plugins.Binaries(), nil
}
