// Package store is the interface to all that a gateway keeps: its topics, its run-time state, and who runs what. It has
// two engines, store/embedded for one host and store/jetstream for several, and store/storetest holds both to it.
package store

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/failure"
)

// ErrClosed ends whatever is under way when the store closes.
var ErrClosed = errors.New("the store is shutting down")

// Store is safe for concurrent use. An error is an outage, unless it is a failure.Refusal, which waiting does not cure.
type Store interface {
	Topics
	State
	Hosts
	// Export gives all that outlasts a restart, while the store goes on working: the logs first, and each topic's events
	// oldest first. It has everything that was committed before the call.
	Export(ctx context.Context) iter.Seq2[Item, error]
	// Healthy says why the store takes no updates now, or gives nil.
	Healthy(ctx context.Context) error
	// Stalled says why commits are waiting instead of failing, or gives nil. It never waits.
	Stalled() error
	// Close gives up this host's leases and flags.
	Close()
}

// Item is one piece of an export. Exactly one of its fields is set, and is valid until the next item.
type Item struct {
	Log    *Position
	Record *Record
	State  *Pair
}

// Pair is one key of the State with its value.
type Pair struct {
	Key   string
	Value []byte
}

// MaxKeyBytes bounds a key of the State.
const MaxKeyBytes = 2048

// State is a durable map that all hosts of a gateway share. A nil value is no value.
type State interface {
	// Update replaces a key's value by what edit makes of it, with no other write in between. edit may be called again. If it
	// gives the value that it got, nothing is written.
	Update(ctx context.Context, key string, edit func(old []byte) ([]byte, error)) error
	// List gives every key that starts with prefix, whole, with its value.
	List(ctx context.Context, prefix string) (map[string][]byte, error)
	// Watch signals, until ctx ends, that any host may have changed something.
	Watch(ctx context.Context) (<-chan struct{}, error)
}

// Host is one running host of the gateway.
type Host struct {
	ID       string    `json:"id"`
	Name     string    `json:"name"`
	Started  time.Time `json:"started"`
	Services []string  `json:"services"`
}

// Hosts is what the hosts of a gateway know of each other.
type Hosts interface {
	// Hosts lists the live hosts, oldest first.
	Hosts(ctx context.Context) ([]Host, error)
	// Alone reports whether no other host is running. It may wait a few seconds for a sign of life.
	Alone(ctx context.Context) (bool, error)
	// Announce tells the other hosts which services this one runs.
	Announce(services []string)

	// SetFlag raises or lowers a flag of this host. A flag falls with its host, so it can say "some host still does this".
	SetFlag(name string, up bool)
	// Flagged reports whether any host has a flag up, as far as this one has heard.
	Flagged(name string) bool
	// Refresh publishes this host's flags and then reads the others'. Of several hosts that lower a flag and refresh, at
	// least the last finds it down.
	Refresh(ctx context.Context) error
	// Changed closes when another host comes, goes or changes a flag, or a lease may have become free.
	Changed() <-chan struct{}

	// TryAcquire takes a lease if it is free, and gives nil if it is held, even by this host.
	TryAcquire(ctx context.Context, name string) (Lease, error)
}

// Lease is the right to do something that only one host of a gateway may do at a time.
type Lease interface {
	// Lost closes when the lease ends, for whatever reason. That is before another host can take it.
	Lost() <-chan struct{}
	// Release lets another host take over at once.
	Release()
}

// Acquire waits until this host holds a lease, through any outage.
func Acquire(ctx context.Context, hosts Hosts, name string) (Lease, error) {
	for {
		changed := hosts.Changed()
		lease, err := hosts.TryAcquire(ctx, name)
		if lease != nil || errors.Is(err, ErrClosed) {
			return lease, err
		}
		retry := 10 * time.Second // in case this host has missed a change
		if err != nil {
			retry = time.Second
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-changed:
		case <-time.After(retry):
		}
	}
}

// Await repeats a step of starting up until the store answers, refuses for good, or ctx ends.
func Await(ctx context.Context, log hclog.Logger, step func() error) error {
	for told := ""; ; {
		err := step()
		if err == nil || failure.KindOf(err) == failure.Refusal {
			return err
		}
		if err.Error() != told && ctx.Err() == nil {
			told = err.Error()
			log.Warn("waiting for the store", "error", err)
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(time.Second / 2):
		}
	}
}
