// Package host wires the gateway's parts together, and takes them apart in the order that loses nothing.
package host

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/api"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/console"
	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/host/secret"
	"github.com/sluice-gateway/sluice/host/service"
	"github.com/sluice-gateway/sluice/host/topic"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// Where the API listens and the data is kept, unless the command line or the file says otherwise.
const (
	DefaultListen  = "127.0.0.1:8085"
	DefaultDataDir = "sluice-data"
)

// apiCloseLimit is how long a shutdown waits for API requests, once the services have drained.
const apiCloseLimit = 2 * time.Second

// Options are what the command line says. An empty one leaves the choice to the file.
type Options struct {
	ConfigFile, Listen, DataDir string
	PluginDirs                  []string // in addition to the file's
	LogLevel, LogFormat         string
}

// settings lays the command line over the file's host block.
func (o Options) settings(h config.Host) config.Host {
	h.Listen, h.DataDir = cmp.Or(o.Listen, h.Listen, DefaultListen), cmp.Or(o.DataDir, h.DataDir, DefaultDataDir)
	h.PluginDirs = slices.Concat(h.PluginDirs, o.PluginDirs)
	h.Log.Level = cmp.Or(o.LogLevel, h.Log.Level)
	if o.LogFormat != "" {
		h.Log.JSON = o.LogFormat == "json"
	}
	return h
}

// Run is the daemon. When ctx ends it drains the services and returns nil.
func Run(ctx context.Context, o Options) error {
	c, faults := config.Load(o.ConfigFile)
	if len(faults) > 0 {
		return check(ctx, o, c, faults) // adds the faults that only plugins can show
	}
	settings, secrets := o.settings(c.Host), &secret.Set{}
	secrets.Add(c.Secrets...)
	secrets.Add(os.Getenv("SLUICE_TOKEN"))
	err := run(ctx, o, c, settings, secrets, newLogger(settings.Log, secrets))
	if _, faulty := errors.AsType[config.Faults](err); err == nil || faulty {
		return err
	} else if ctx.Err() != nil {
		return nil // stopped while starting
	}
	return errors.New(secrets.Redact(err.Error()))
}

// run starts each part after those it needs. The deferred calls stop them in reverse: services drain while their
// plugins and the store are still there, and subscribers get the last updates before the API closes.
func run(ctx context.Context, o Options, c *config.Config, settings config.Host, secrets *secret.Set, log hclog.Logger) error {
	// A busy host keeps little and allocates much, so the collector would run every few batches. Pages that are never
	// touched cost no memory, and count as heap.
	defer runtime.KeepAlive(make([]byte, 32<<20))
	// Most of a larger heap is the store's buffers, which cost the collector nothing to mark and need no room to double.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}

	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP) // first and never undone, or a SIGHUP during the start or the drain would kill the host

	kept, closeStore, err := openStore(ctx, c, settings, log)
	if err != nil {
		return err
	}
	defer closeStore()

	limits := settings.Limits
	topics, err := topic.Open(ctx, kept, topic.Limits{Topics: limits.Topics, PathBytes: limits.PathBytes, ValueBytes: int(limits.MessageBytes), Depth: limits.Depth}, log.Named("topic"))
	if err != nil {
		return err
	}
	defer topics.Close()

	services := service.NewSet(kept, topics, secrets, log)
	options := pluginOptions(settings, log)
	pluginsChanged := make(chan struct{}, 1)
	options.DataDir, options.Host, options.OnChange = settings.DataDir, services.Host(), func() {
		services.PluginsChanged()
		select {
		case pluginsChanged <- struct{}{}:
		default:
		}
	}
	plugins, err := plugin.Open(ctx, options)
	if err != nil {
		return err
	}
	defer plugins.Close()

	server, err := api.Listen(api.Options{Services: services, Topics: topics, Store: kept, Plugins: plugins, Host: settings, Log: log.Named("api"), Console: console.Handler()})
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), apiCloseLimit)
		defer cancel()
		_ = server.Close(ctx) // what is still open is cut off
	}()

	defer services.Close()
	if err := services.Start(ctx, plugins, c); err != nil {
		return err
	}
	log.Info("started", "url", server.URL(), "services", len(c.Services))
	reloader{path: o.ConfigFile, started: c, services: services, log: log, hangups: hangups, plugins: pluginsChanged}.follow(ctx)
	log.Info("draining")
	return nil
}

func newLogger(settings config.Log, secrets *secret.Set) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{
		Name: "sluice", Level: hclog.LevelFromString(settings.Level), JSONFormat: settings.JSON, Output: secrets.Writer(os.Stderr),
	})
}

func pluginOptions(settings config.Host, log hclog.Logger) plugin.Options {
	limits := settings.Limits
	return plugin.Options{
		Dirs: settings.PluginDirs, Env: settings.PluginEnv, Log: log.Named("plugin"),
		ConverterTimeout: limits.ConverterTimeout, SinkTimeout: limits.SinkTimeout, MemoryBytes: limits.PluginMemoryBytes,
		Limits: map[string]string{
			pb.MessageBytesEnv:      strconv.FormatInt(limits.MessageBytes, 10),
			pb.DecompressedBytesEnv: strconv.FormatInt(limits.DecompressedBytes, 10),
			pb.DepthEnv:             strconv.Itoa(limits.Depth),
		},
	}
}
