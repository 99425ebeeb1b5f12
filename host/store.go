package host

import (
	"context"
	"fmt"
	"os"

	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/datadir"
	"github.com/sluice-gateway/sluice/host/natsread"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/embedded"
	"github.com/sluice-gateway/sluice/host/store/jetstream"
)

// openStore is the one place that chooses an engine.
func openStore(ctx context.Context, c *config.Config, settings config.Host, log hclog.Logger) (_ store.Store, closeAll func(), _ error) {
	nats := settings.NATS
	if nats.URL != "" {
		if err := os.MkdirAll(settings.DataDir, 0o700); err != nil {
			return nil, nil, fmt.Errorf("create the data directory: %w", err)
		}
		cluster, err := jetstream.Open(ctx, clusterConfig(c, settings), log.Named("store"))
		return cluster, cluster.Close, err
	}
	dir, err := datadir.Open(ctx, settings.DataDir, c.ID, log.Named("store"))
	if err != nil {
		return nil, nil, err
	}
	own, err := embedded.Open(embedded.Config{Dir: dir.Store(), MaxBytes: nats.MaxStoreBytes}, log.Named("store"))
	if err != nil {
		dir.Close()
		return nil, nil, err
	}
	closeOwn := func() { own.Close(); dir.Close() }
	if nats.Listen == "" {
		return own, closeOwn, nil
	}
	readers, err := natsread.Serve(natsread.Config{ID: c.ID, Listen: nats.Listen, Password: nats.ListenPassword, MaxPayload: int(settings.Limits.MessageBytes)}, own, log.Named("nats"))
	if err != nil {
		closeOwn()
		return nil, nil, err
	}
	return own, func() { readers.Close(); closeOwn() }, nil
}

func clusterConfig(c *config.Config, settings config.Host) jetstream.Config {
	n := settings.NATS
	return jetstream.Config{
		ID: c.ID, URL: n.URL, Username: n.Username, Password: n.Password, Token: n.Token, CredentialsFile: n.CredentialsFile, TLS: n.TLS,
		Replicas: n.Replicas, Republish: n.Republish, MaxPayload: int(settings.Limits.MessageBytes),
	}
}
