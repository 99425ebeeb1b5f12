// Package service keeps the configured services running: it assembles each from its plugins, and does the work of
// each phase of its life cycle.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/host/lifecycle"
	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/host/secret"
	"github.com/sluice-gateway/sluice/host/steering"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/topic"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// The kinds of error that a caller of Set can tell apart.
var (
	ErrNotFound    = errors.New("not found")
	ErrConflict    = errors.New("conflict")
	ErrUnavailable = errors.New("unavailable")
	ErrInvalid     = errors.New("invalid")
)

// kindError is of a kind without saying so in its text.
type kindError struct {
	kind error
	text string
}

func (e kindError) Error() string { return e.text }
func (e kindError) Unwrap() error { return e.kind }

func errorf(kind error, format string, args ...any) error {
	return kindError{kind, fmt.Sprintf(format, args...)}
}

const (
	// drainLimit is how long a shutdown waits for messages in flight. The rest return to the broker.
	drainLimit = 10 * time.Second
	// tidyLimit bounds each call that cleans up after a run, or keeps others informed of it.
	tidyLimit = 3 * time.Second
)

// Set is the services of one host.
type Set struct {
	store    store.Store
	topics   *topic.Tree
	plugins  *plugin.Registry
	secrets  *secret.Set
	log      hclog.Logger
	latency  *prometheus.HistogramVec
	steering *steering.Server

	// ctx ends when nothing may wait any longer.
	ctx      context.Context
	abort    context.CancelFunc
	watching sync.WaitGroup
	retiring sync.WaitGroup

	ready atomic.Bool

	changing sync.Mutex // held by whoever reconciles
	closed   bool
	removed  map[string]*service // may still be draining, so a new one of the same name has to wait

	mu       sync.Mutex
	config   *config.Config
	services map[string]*service
	order    []*service // the file's, then the API's by name
	shared   map[string]*connection
}

// NewSet makes a set with no services. Plugins need its Host before it can have them, so Start comes separately.
func NewSet(kept store.Store, topics *topic.Tree, secrets *secret.Set, log hclog.Logger) *Set {
	s := &Set{
		store: kept, topics: topics, secrets: secrets, log: log, steering: &steering.Server{Announce: kept.Announce},
		services: map[string]*service{}, removed: map[string]*service{}, shared: map[string]*connection{},
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "sluice_service_latency_seconds",
			Help:    "Time from a message's arrival until it is safe.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 3, 12),
		}, []string{"service"}),
	}
	s.ctx, s.abort = context.WithCancel(context.Background())
	return s
}

// Host gives the server for the calls of service plugins.
func (s *Set) Host() pb.HostServer { return s.steering }

// Start runs the services of the file and those added through the API, and follows what other hosts change.
func (s *Set) Start(ctx context.Context, plugins *plugin.Registry, c *config.Config) error {
	s.plugins = plugins
	changes, err := s.store.Watch(s.ctx)
	if err != nil {
		return err
	}
	var refused error
	err = store.Await(ctx, s.log, func() error {
		if refused = s.Apply(ctx, c); errors.Is(refused, ErrUnavailable) {
			return refused
		}
		return nil
	})
	if err := cmp.Or(err, refused); err != nil {
		return err
	}
	s.watching.Go(func() { s.follow(changes) })
	return nil
}

// Close drains every service, and leaves on the broker what is not safe within drainLimit.
func (s *Set) Close() {
	defer time.AfterFunc(drainLimit, s.abort).Stop()
	s.changing.Lock()
	s.closed = true
	s.changing.Unlock()
	services := s.all()
	for _, service := range services {
		service.machine.Send(lifecycle.End{Why: errShutDown})
	}
	for _, service := range services {
		<-service.done
	}
	s.retiring.Wait()
	for _, c := range s.shared {
		c.client.Close()
	}
	s.abort()
	s.watching.Wait()
}

// PluginsChanged gives another try to services whose components were missing or refused their parameters.
func (s *Set) PluginsChanged() {
	for _, service := range s.all() {
		service.machine.Send(lifecycle.PluginsChanged{})
	}
}

func (s *Set) all() []*service {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.order
}

func (s *Set) file() *config.Config {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.config
}

func (s *Set) find(name string) (*service, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if service := s.services[name]; service != nil {
		return service, nil
	}
	return nil, errorf(ErrNotFound, "there is no service %q%s", name, suggestion(name, slices.Sorted(maps.Keys(s.services))))
}

func suggestion(name string, known []string) string {
	if nearest := config.Nearest(name, known); nearest != "" {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	return ""
}

// Ready tells whether every service has tried to start. Services added later do not make a host unready again.
func (s *Set) Ready() bool {
	if !s.ready.Load() && s.file() != nil && !slices.ContainsFunc(s.all(), func(service *service) bool { return service.machine.State().Pending }) {
		s.ready.Store(true)
	}
	return s.ready.Load()
}

// List gives the status of every service.
func (s *Set) List() []Status {
	statuses := []Status{}
	for _, service := range s.all() {
		statuses = append(statuses, service.status())
	}
	return statuses
}

// Get gives the status of one service.
func (s *Set) Get(name string) (Status, error) {
	service, err := s.find(name)
	if err != nil {
		return Status{}, err
	}
	return service.status(), nil
}

// DeadLetters gives a service's dead letter queue.
func (s *Set) DeadLetters(name string) (*deadletter.Queue, error) {
	service, err := s.find(name)
	if err != nil {
		return nil, err
	}
	source, err := service.source()
	if err != nil {
		return nil, err
	}
	return service.deadLetters(source), nil
}

// ArchiveDir gives the directory of a service's archive.
func (s *Set) ArchiveDir(name string) (string, error) {
	service, err := s.find(name)
	if err != nil {
		return "", err
	}
	if service.config.Archive == nil {
		return "", errorf(ErrNotFound, "the service %q keeps no archive; set framework.archive", name)
	}
	return service.config.ArchiveDir, nil
}

// Tap samples a service's messages until ctx ends.
func (s *Set) Tap(ctx context.Context, name string, perSecond int) (<-chan consume.Sample, error) {
	service, err := s.find(name)
	if err != nil {
		return nil, err
	}
	return service.monitor.Tap(ctx, perSecond), nil
}

// Connections gives the state of each broker connection that a service uses.
func (s *Set) Connections() []broker.Status {
	statuses, seen := []broker.Status{}, map[*connection]bool{nil: true}
	for _, service := range s.all() {
		if !seen[service.connection] {
			seen[service.connection] = true
			statuses = append(statuses, service.connection.client.Status())
		}
	}
	return statuses
}

// Latency is the histogram, by service, of the time from a message's arrival until it is safe.
func (s *Set) Latency() prometheus.Collector { return s.latency }

// Redact hides every configured secret in text.
func (s *Set) Redact(text string) string { return s.secrets.Redact(text) }
