package steering

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// stopGrace is how long a service plugin that has been told to stop may go on without calling the host.
const stopGrace = 8 * time.Second

// Plugin is a configured service type, as [plugin.Instance] is.
type Plugin interface {
	Name() string
	Run(ctx context.Context, run uint64, stop <-chan struct{}) error
	Operate(ctx context.Context, run uint64, operation string, input []byte) ([]byte, error)
}

// PluginError is a service plugin's own error, which trying again is not expected to cure.
type PluginError struct{ error }

// Config is what a run works with.
type Config struct {
	Engine *consume.Engine
	Plugin Plugin
	Plan   *pb.Plan
	// Open attaches to a source.
	Open func(ctx context.Context, source *pb.Source) (consume.Source, error)
	// Shared gives a shared configuration's connection, or nil.
	Shared func(name string) consume.Sender
}

// Run is one stretch of a service plugin's work on one engine.
type Run struct {
	Config
	server   *Server
	id       uint64
	returned chan struct{} // closed once the plugin has

	mu        cond.Mutex
	calls     int // that are under way
	consumers []*consumer
}

// Start has the service plugin work until the engine stops.
func (s *Server) Start(c Config) *Run {
	r := &Run{Config: c, server: s, returned: make(chan struct{})}
	s.enter(r)
	go func() {
		defer close(r.returned)
		r.Engine.Fail(r.explain(r.Plugin.Run(r.Engine.Context(), r.id, r.Engine.Stopping().Done())))
	}()
	return r
}

// explain says what the plugin's return means, if nothing has asked for it.
func (r *Run) explain(err error) error {
	if err == nil {
		return PluginError{fmt.Errorf("%s ended by itself; a service type has to run until it is stopped", r.Plugin.Name())}
	}
	named := fmt.Errorf("%s: %s", r.Plugin.Name(), status.Convert(err).Message())
	if errors.Is(err, plugin.ErrDown) || status.Code(err) == codes.Unavailable {
		return named
	}
	return PluginError{named}
}

// Operate calls one of the plugin's operations.
func (r *Run) Operate(ctx context.Context, operation string, input []byte) ([]byte, error) {
	return r.Plugin.Operate(ctx, r.id, operation, input)
}

// Wait returns when ctx ends, or with the error that stops the engine.
func (r *Run) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
	case <-r.Engine.Stopping().Done():
	}
	return r.Engine.Err()
}

// Close stops the run, lets the calls under way finish even if their plugin has died, and closes the engine. It gives
// the error that the run has ended for.
func (r *Run) Close() error {
	r.Engine.Stop()
	r.awaitPlugin()
	r.server.refuseCalls(r)
	_ = r.mu.Await(context.Background(), func() bool { return r.calls == 0 })
	r.Engine.Close()
	r.server.exit(r)
	return r.Engine.Err()
}

// awaitPlugin cuts off a plugin that ignores the stop. One that is still having work done gets the time it needs, since
// each call to a converter or sink has a limit of its own.
func (r *Run) awaitPlugin() {
	for wasIdle := r.idle(); ; {
		select {
		case <-r.returned:
			return
		case <-time.After(stopGrace):
		}
		idle := r.idle()
		if idle && wasIdle {
			r.Engine.Cut()
		}
		wasIdle = idle
	}
}

func (r *Run) begin() { r.mu.Change(func() { r.calls++ }) }
func (r *Run) end()   { r.mu.Change(func() { r.calls-- }) }

func (r *Run) idle() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.calls == 0
}

func (r *Run) consumer(id uint64) (*consumer, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if id == 0 || id > uint64(len(r.consumers)) {
		return nil, consume.Misuse("this run has no consumer %d", id)
	}
	return r.consumers[id-1], nil
}
