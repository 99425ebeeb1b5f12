// Package topic is the topic tree: which updates it takes, when topics go, and how readers and subscribers get them. What
// is stored is up to a store.Store.
//
// Reading picks events from the store and then fetches their values. A subscription is the events retained up to some
// position, and then all that the store tells of after it.
package topic

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/store"
)

// houseInterval is how often the tree looks for topics that have to go.
const houseInterval = time.Second

// Limits bound the topic tree. Zero is the default.
type Limits struct{ Topics, PathBytes, ValueBytes, Depth int }

// Tree is the topic tree as one host sees it.
type Tree struct {
	store  store.Store
	limits Limits
	log    hclog.Logger

	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	// deciding makes the committers of different logs take turns, so that no two create one topic.
	deciding sync.Mutex
	creating map[string]*store.Origin // topics that are being committed for the first time

	// tenancy keeps a service from starting while its topics are being removed.
	tenancy sync.Mutex
	// noticing keeps the notices of stale and live topics in order. It comes before mu.
	noticing sync.Mutex
	// Only the housekeeping uses these.
	abandoned map[string]time.Time // since when no host has kept some topics of a service
	expiry    expiry

	mu         sync.Mutex
	committers map[store.Log]*committer
	heard      map[store.Log]mark // how far subscribers have been told of each log
	stale      map[string]bool    // what they have been told of each service
	audiences  []*audience
}

// Open follows a store, and removes the topics that a crash has left behind.
func Open(ctx context.Context, s store.Store, l Limits, log hclog.Logger) (*Tree, error) {
	t := &Tree{
		store: s, log: log, creating: map[string]*store.Origin{}, abandoned: map[string]time.Time{},
		committers: map[store.Log]*committer{}, heard: map[store.Log]mark{}, stale: map[string]bool{},
		limits: Limits{
			Topics: cmp.Or(l.Topics, 1_000_000), PathBytes: cmp.Or(l.PathBytes, 1024), Depth: cmp.Or(l.Depth, 200),
			ValueBytes: min(cmp.Or(l.ValueBytes, 16<<20), s.Limits().ValueBytes),
		},
	}
	t.life, t.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.Listen((*listener)(t))
	if err := store.Await(ctx, log, func() error { return t.sweepLastSession(ctx) }); err != nil {
		t.Close()
		return nil, fmt.Errorf("open the topics: %w", err)
	}
	t.workers.Go(t.keepHouse)
	return t, nil
}

// Close ends every subscription, and every wait for a write.
func (t *Tree) Close() {
	t.mu.Lock()
	t.stop()
	t.endSubscriptions(store.ErrClosed)
	t.mu.Unlock()
	t.workers.Wait()
}

// Count is the number of topics.
func (t *Tree) Count() int { return t.store.Count() }

// keepHouse does what nobody waits for.
func (t *Tree) keepHouse() {
	changed := t.store.Changed()
	for tick := time.Tick(houseInterval); ; {
		t.noticeLiveness()
		select {
		case <-t.life.Done():
			return
		case <-changed:
			changed = t.store.Changed()
		case <-tick:
			if err := cmp.Or(t.sweep(t.life), t.expire(t.life)); err != nil {
				t.log.Debug("housekeeping of topics will be tried again", "error", err)
			}
		}
	}
}

// scan visits the latest events of the topics in a scope that come after a path, in order, until visit returns false.
func (t *Tree) scan(ctx context.Context, scope Scope, after string, visit func(store.Entry) bool) error {
	return t.store.Scan(ctx, scopePrefix(scope), after, func(e store.Entry) bool { return !inScope(scope, e.Path) || visit(e) })
}
