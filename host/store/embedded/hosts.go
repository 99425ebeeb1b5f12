package embedded

import (
	"context"
	"crypto/rand"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/store"
)

// lone is the store.Hosts of a gateway that has one.
type lone struct {
	mu      sync.Mutex
	self    store.Host
	flags   map[string]bool
	leases  map[string]*lease // nil once the store is closed
	changed chan struct{}
}

func newLone() lone {
	name, _ := os.Hostname() // only a label
	return lone{
		self:  store.Host{ID: strings.ToLower(rand.Text()[:12]), Name: name, Started: time.Now().UTC(), Services: []string{}},
		flags: map[string]bool{}, leases: map[string]*lease{}, changed: make(chan struct{}),
	}
}

func (*lone) Alone(context.Context) (bool, error) { return true, nil }
func (*lone) Refresh(context.Context) error       { return nil }

func (l *lone) Hosts(context.Context) ([]store.Host, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return []store.Host{l.self}, nil
}

func (l *lone) Announce(services []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.self.Services = append([]string{}, slices.Sorted(slices.Values(services))...)
}

func (l *lone) SetFlag(name string, up bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.flags[name] = true; !up {
		delete(l.flags, name)
	}
}

func (l *lone) Flagged(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.flags[name]
}

func (l *lone) Changed() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.changed
}

func (l *lone) TryAcquire(_ context.Context, name string) (store.Lease, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leases == nil {
		return nil, store.ErrClosed
	} else if l.leases[name] != nil {
		return nil, nil
	}
	l.leases[name] = &lease{l, name, make(chan struct{})}
	return l.leases[name], nil
}

func (l *lone) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, held := range l.leases {
		held.end()
	}
	l.leases = nil
}

type lease struct {
	host *lone
	name string
	lost chan struct{}
}

func (l *lease) Lost() <-chan struct{} { return l.lost }

func (l *lease) Release() {
	l.host.mu.Lock()
	defer l.host.mu.Unlock()
	if l.host.leases[l.name] == l {
		l.end()
	}
}

func (l *lease) end() {
	delete(l.host.leases, l.name)
	close(l.lost)
	close(l.host.changed)
	l.host.changed = make(chan struct{})
}

func checkLease(l store.Lease) error {
	if l != nil && cond.Closed(l.Lost()) {
		return store.ErrFenced
	}
	return nil
}
