// Package api is the host's HTTP face: control, operations, topics, subscriptions and metrics, and the tokens and
// origin rules that guard them.
package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/host/service"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/topic"
)

// Services is what the API needs of a *service.Set.
type Services interface {
	Ready() bool
	List() []service.Status
	Get(name string) (service.Status, error)
	Pause(ctx context.Context, name string) (service.Status, error)
	Resume(ctx context.Context, name string) (service.Status, error)
	MoveAside(ctx context.Context, name, id string) (service.Status, error)
	Restart(ctx context.Context, name string) (service.Status, error)
	Put(ctx context.Context, name string, document []byte) (service.Status, error)
	Remove(ctx context.Context, name string, unsubscribe bool) error
	HasShared(ctx context.Context, name string) (bool, error)
	PutShared(ctx context.Context, name string, document []byte) error
	RemoveShared(ctx context.Context, name string) error
	Operate(ctx context.Context, name, operation string, input []byte) ([]byte, error)
	DeadLetters(name string) (*deadletter.Queue, error)
	ArchiveDir(name string) (string, error)
	Tap(ctx context.Context, name string, perSecond int) (<-chan consume.Sample, error)
	Connections() []broker.Status
	Latency() prometheus.Collector
	Redact(text string) string
}

// Plugins is what the API needs of a *plugin.Registry.
type Plugins interface {
	Binaries() []plugin.Binary
}

// Options are the parts of the host that the API shows.
type Options struct {
	Services Services
	Topics   *topic.Tree
	Store    store.Store
	Plugins  Plugins
	// Host has its final Listen and DataDir.
	Host config.Host
	Log  hclog.Logger
	// Console, if not nil, gets every path that is not the API's. It is served without a token.
	Console http.Handler
}

// timing holds the API's time limits.
type timing struct {
	header    time.Duration // to send a request's headers
	request   time.Duration // to send all of a request
	idle      time.Duration // between requests
	call      time.Duration // for the host to answer, except on routes that last
	stall     time.Duration // for a client to take the next piece of an answer
	heartbeat time.Duration // between signs of life on a stream
	grace     time.Duration // for calls to finish when the server closes
}

// The stall limit is long so that a subscriber that has fallen behind still finds the reason when it reads on.
var defaultTiming = timing{
	header: 10 * time.Second, request: time.Minute, idle: 2 * time.Minute, call: time.Minute,
	stall: 2 * time.Minute, heartbeat: 15 * time.Second, grace: 3 * time.Second,
}

const maxHeaderBytes = 64 << 10

var errClosing = errors.New("the host is stopping")

// Server is a listening API.
type Server struct {
	Options
	timing timing
	url    string
	guard  *guard
	deltas deltaCache
	http   *http.Server

	closing    context.Context // ends streams, which say goodbye
	endStreams context.CancelFunc
	endCalls   context.CancelFunc
	running    sync.WaitGroup // the accept loop and every WebSocket, which net/http does not track
}

// Listen binds o.Host.Listen and serves until Close. It leaves the URL in the data directory for the CLI.
func Listen(o Options) (*Server, error) { return listen(o, defaultTiming) }

func listen(o Options, t timing) (*Server, error) {
	token, err := adminToken(o.Host.DataDir)
	if err != nil {
		return nil, err
	}
	calls, endCalls := context.WithCancel(context.Background())
	listener, err := new(net.ListenConfig).Listen(calls, "tcp", o.Host.Listen)
	if err != nil {
		endCalls()
		return nil, fmt.Errorf("the API cannot listen: %w; choose another address with --listen or host.listen", err)
	}
	bound := listener.Addr().(*net.TCPAddr)
	address, loopback := net.JoinHostPort(hostName(o.Host.Listen), strconv.Itoa(bound.Port)), bound.IP.IsLoopback()
	s := &Server{
		Options: o, timing: t, endCalls: endCalls,
		url: LocalURL(address, o.Host.TLS != nil), guard: newGuard(token, o.Host, loopback),
	}
	s.closing, s.endStreams = context.WithCancel(calls)
	if err := writePrivate(filepath.Join(o.Host.DataDir, URLFile), s.url); err != nil {
		endCalls()
		return nil, errors.Join(err, listener.Close())
	}
	if !loopback && o.Host.TLS == nil {
		o.Log.Warn("the API is open to the network without TLS, so tokens travel in the clear; set host.tls", "address", o.Host.Listen)
	}
	s.http = &http.Server{
		Handler:           s.handler(),
		TLSConfig:         o.Host.TLS.Clone(),
		ReadHeaderTimeout: t.header,
		ReadTimeout:       t.request, // net/http lifts it once the request is read, so long answers live on
		IdleTimeout:       t.idle,
		MaxHeaderBytes:    maxHeaderBytes,
		BaseContext:       func(net.Listener) context.Context { return calls },
		ErrorLog:          o.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	s.running.Go(func() { s.serve(listener) })
	return s, nil
}

func (s *Server) serve(listener net.Listener) {
	var err error
	if s.Host.TLS != nil {
		err = s.http.ServeTLS(listener, "", "")
	} else {
		err = s.http.Serve(listener)
	}
	if !errors.Is(err, http.ErrServerClosed) {
		s.Log.Error("the API has stopped serving; restart the host", "error", err)
	}
}

// URL is where a client on this machine reaches the API.
func (s *Server) URL() string { return s.url }

// Close tells subscribers that the host is stopping, gives calls a few seconds to finish, and cuts the rest.
func (s *Server) Close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.timing.grace)
	defer cancel()
	defer s.endCalls()
	context.AfterFunc(ctx, s.endCalls)

	s.endStreams()
	var err error
	if s.http.Shutdown(ctx) != nil {
		err = s.http.Close()
	}
	s.running.Wait()
	// A URL left behind would send the CLI, and the token, to whatever listens there next.
	if removal := os.Remove(filepath.Join(s.Host.DataDir, URLFile)); !errors.Is(removal, os.ErrNotExist) {
		err = errors.Join(err, removal)
	}
	return err
}
