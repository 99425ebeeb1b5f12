// Package plugin discovers, launches, supervises and swaps plugin binaries, and carries batches to them.
//
// A [Registry] has a binary for each file named sluice-plugin-*. A binary has one program, the last version of the file
// that proved to work, and while it is in use one process that all its [Instance]s share. A process learns of an
// instance when it is first asked to work for it, so a restart replays nothing that is not needed. A [Group] calls
// that process, and moves to a private one to find out whether a message is to blame for a crash.
package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"

	"github.com/sluice-gateway/sluice/proto/pb"
)

var (
	// ErrUnknown says that no binary has a component of that kind and name.
	ErrUnknown = errors.New("no plugin provides it")
	// ErrDown says that a plugin's process has died or is not up. It is an outage.
	ErrDown = errors.New("the plugin is down")
)

// Refusal is a plugin's verdict that a component's parameters are wrong. Trying again cannot help.
type Refusal struct{ Reason string }

func (r *Refusal) Error() string { return r.Reason }

// Options configure a Registry.
type Options struct {
	// Dirs are searched, and so is the directory of the running executable.
	Dirs []string
	// Env names the variables that plugins get beyond the basic ones.
	Env []string
	// DataDir holds the private copies that plugins run from. With none, they run in place and are never swapped.
	DataDir string
	// Host is served to plugins. It may be nil.
	Host pb.HostServer
	Log  hclog.Logger
	// ConverterTimeout and SinkTimeout bound the work on one message. They default to 30 seconds and 5 minutes.
	ConverterTimeout, SinkTimeout time.Duration
	// MemoryBytes bounds the memory of each process, on Linux. 0 is no bound.
	MemoryBytes int64
	// Limits are further variables, with their values.
	Limits map[string]string
	// OnChange is called after Open whenever a binary has come, gone or been swapped. It must not block.
	OnChange func()
}

// Registry is the set of plugin binaries, and the owner of all their processes.
type Registry struct {
	options Options
	log     hclog.Logger
	dirs    []string
	env     []string
	sockets *socketDir
	server  *grpc.Server
	batches batches
	lastID  atomic.Uint64
	opened  atomic.Bool

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	// closing keeps Close from waiting for tasks while one is being added.
	closing sync.RWMutex

	scanning sync.Mutex
	mu       sync.Mutex
	binaries map[string]*binary // by path
}

// Open finds the plugins and asks each what it provides. One that does not work is listed with its error. ctx bounds
// only the call.
func Open(ctx context.Context, o Options) (*Registry, error) {
	o.ConverterTimeout, o.SinkTimeout = cmp.Or(o.ConverterTimeout, 30*time.Second), cmp.Or(o.SinkTimeout, 5*time.Minute)
	r := &Registry{options: o, log: cmp.Or(o.Log, hclog.NewNullLogger()), binaries: map[string]*binary{}}
	var err error
	if r.dirs, err = directories(o.Dirs); err != nil {
		return nil, err
	}
	if r.sockets, err = openSocketDir(os.TempDir(), "/tmp", o.DataDir); err != nil {
		return nil, err
	}
	listener, err := r.sockets.listen(ctx)
	if err != nil {
		r.sockets.close()
		return nil, err
	}
	r.env = environment(o, listener.Addr().String())
	r.server = grpc.NewServer(pb.ServerOptions()...)
	pb.RegisterBatchesServer(r.server, &r.batches)
	if o.Host != nil {
		pb.RegisterHostServer(r.server, o.Host)
	}
	go func() { _ = r.server.Serve(listener) }() // ends with Close

	r.ctx, r.cancel = context.WithCancel(context.WithoutCancel(ctx))
	detach := context.AfterFunc(ctx, r.cancel)
	r.discover()
	if !detach() {
		r.Close()
		return nil, ctx.Err()
	}
	r.opened.Store(true)
	if o.DataDir != "" {
		r.pruneCopies()
		r.spawn(r.watch)
	}
	return r, nil
}

// Close ends every plugin. It takes a few seconds at most, whatever state they are in.
func (r *Registry) Close() {
	r.closing.Lock()
	r.cancel()
	r.closing.Unlock()
	r.tasks.Wait()
	r.server.Stop()
	r.sockets.close()
}

// spawn runs a task that Close waits for, and tells whether it did: after Close it is too late.
func (r *Registry) spawn(task func()) bool {
	r.closing.RLock()
	defer r.closing.RUnlock()
	if r.ctx.Err() != nil {
		return false
	}
	r.tasks.Go(task)
	return true
}

func (r *Registry) changed() {
	if r.options.OnChange != nil && r.opened.Load() {
		r.options.OnChange()
	}
}

// basicEnv is what a program needs to find its interpreter, its locale and the machine's certificates.
var basicEnv = []string{"PATH", "HOME", "TMPDIR", "TZ", "LANG", "LC_ALL", "SSL_CERT_FILE", "SSL_CERT_DIR"}

func environment(o Options, hostSocket string) []string {
	values := map[string]string{}
	if o.MemoryBytes > 0 {
		values[pb.MemoryBytesEnv], values[pb.GoMemoryLimitEnv] = strconv.FormatInt(o.MemoryBytes, 10), pb.GoMemoryLimit(o.MemoryBytes)
	}
	for _, name := range slices.Concat(basicEnv, o.Env) {
		if value, ok := os.LookupEnv(name); ok {
			values[name] = value
		}
	}
	maps.Copy(values, o.Limits)
	values[pb.HostSocketEnv] = hostSocket
	env := make([]string, 0, len(values))
	for name, value := range values {
		env = append(env, name+"="+value)
	}
	return env
}

// all gives the binaries in the order of their paths.
func (r *Registry) all() []*binary {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(maps.Values(r.binaries), func(a, b *binary) int { return strings.Compare(a.path, b.path) })
}

// Component describes a component. The error is ErrUnknown, or says that two binaries claim the name.
func (r *Registry) Component(kind pb.Kind, name string) (*pb.Component, error) {
	_, component, err := r.resolve(kind, name)
	return component, err
}

// resolve looks at the directories before it gives up, so that a binary can be used the moment it has been dropped in.
func (r *Registry) resolve(kind pb.Kind, name string) (*binary, *pb.Component, error) {
	b, component, err := r.find(kind, name)
	if errors.Is(err, ErrUnknown) {
		r.discover()
		b, component, err = r.find(kind, name)
	}
	if errors.Is(err, ErrUnknown) && slices.ContainsFunc(r.all(), func(b *binary) bool { return b.revert(kind, name) }) {
		return r.find(kind, name)
	}
	return b, component, err
}

func (r *Registry) find(kind pb.Kind, name string) (*binary, *pb.Component, error) {
	var (
		owner     *binary
		component *pb.Component
		claims    []string
		broken    strings.Builder
	)
	for _, b := range r.all() {
		s := b.snapshot()
		if s.refused != nil {
			fmt.Fprintf(&broken, "; %s could not be loaded: %v", b.path, s.refused)
		}
		c := s.program.component(kind, name)
		if c == nil {
			continue
		}
		if !s.removed {
			claims = append(claims, b.path)
		}
		if owner == nil || !s.removed {
			owner, component = b, c
		}
	}
	switch {
	case len(claims) > 1:
		return nil, nil, fmt.Errorf("the %s %q is claimed by %s; remove all but one", kind.Name(), name, strings.Join(claims, " and "))
	case owner == nil:
		return nil, nil, fmt.Errorf("unknown %s %q: %w%s", kind.Name(), name, ErrUnknown, broken.String())
	}
	return owner, component, nil
}

// Names lists the components of a kind, sorted.
func (r *Registry) Names(kind pb.Kind) []string {
	var names []string
	for _, b := range r.all() {
		for _, c := range b.snapshot().program.components() {
			if c.Kind == kind {
				names = append(names, c.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
