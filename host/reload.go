package host

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"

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
}

// follow returns when ctx ends.
func (r reloader) follow(ctx context.Context) {
	due := make(chan os.Signal, 1)
	signal.Notify(due, syscall.SIGHUP) // never undone, or a SIGHUP during the drain would kill the host
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() {
		err := config.Watch(ctx, r.path, func() {
			select {
			case due <- syscall.SIGHUP:
			default:
			}
		})
		if err != nil && ctx.Err() == nil {
			r.log.Warn("changes to the configuration file will take a SIGHUP", "error", err)
		}
	})
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
			if err := r.reload(ctx); err != nil {
				r.log.Error("the configuration file was not reloaded, and nothing has changed", "error", err)
			}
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
