package host

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/service"
)

// reloader applies the configuration file again on SIGHUP, and whenever it changes.
type reloader struct {
	path     string
	started  *config.Config
	services *service.Set
	log      hclog.Logger
	hangups  <-chan os.Signal
	// plugins tells of a change to them, which may be what a refused file was waiting for.
	plugins <-chan struct{}
}

// follow returns when ctx ends.
func (r reloader) follow(ctx context.Context) {
	watch, ticks := r.started.Watch(), time.Tick(config.WatchInterval)
	var err error // of the latest reload
	for {
		postponed := errors.Is(err, service.ErrUnavailable)
		select {
		case <-ctx.Done():
			return
		case <-r.hangups:
		case <-ticks:
			if !watch.Changed() && !postponed {
				continue
			}
		case <-r.plugins:
			if err == nil {
				continue
			}
		}
		switch err = r.reload(ctx); {
		case err == nil || ctx.Err() != nil:
		case !errors.Is(err, service.ErrUnavailable):
			r.log.Error("the configuration file was not reloaded, and nothing has changed", "error", err.Error())
		case !postponed:
			r.log.Warn("the configuration file will be reloaded once the store answers", "error", err.Error())
		}
	}
}

func (r reloader) reload(ctx context.Context) error {
	c, faults := config.Load(r.path)
	if len(faults) > 0 {
		return faults
	}
	needsRestart := c.ID != r.started.ID || c.Host.Fingerprint() != r.started.Host.Fingerprint()
	c.ID, c.Host = r.started.ID, r.started.Host
	if err := r.services.Apply(ctx, c); err != nil {
		return err
	}
	r.log.Info("reloaded the configuration file", "services", len(c.Services))
	if needsRestart {
		r.log.Warn("the changes to id or the host block take effect at the next start")
	}
	return nil
}
