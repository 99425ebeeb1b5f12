package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

var errClosed = errors.New("this host has left the gateway")

// Lease is the right to do something that only one host of a gateway may do at a time.
type Lease struct {
	node *Node
	name string
	term uint64
	lost chan struct{}
	// wanted says that another caller in this process was turned away. It is guarded by node.mu.
	wanted bool
}

// holder is the value of a lease in the table.
type holder struct {
	Host    string `json:"host"`
	Session uint64 `json:"session"`
}

// Lost closes when the lease ends, for whatever reason. That is before another host can take it.
func (l *Lease) Lost() <-chan struct{} { return l.lost }

// Term is greater for each later holder, so that a store can refuse an earlier one that has not noticed its loss.
// It is zero on a host that owns its store.
func (l *Lease) Term() uint64 { return l.term }

// Release lets another host take over at once.
func (l *Lease) Release() {
	n := l.node
	if !n.forget(l, true) || n.OwnsStore() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), beatInterval)
	defer cancel()
	n.releaseOrphan(ctx, l.name)
}

// Acquire waits until this host holds the lease, through any outage.
func (n *Node) Acquire(ctx context.Context, name string) (*Lease, error) {
	for {
		changed := n.Changed()
		lease, err := n.TryAcquire(ctx, name)
		if lease != nil || errors.Is(err, errClosed) {
			return lease, err
		}
		var retry <-chan time.Time
		if err != nil {
			retry = time.After(beatInterval)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-changed:
		case <-retry:
		}
	}
}

// TryAcquire takes the lease if it is free, and gives nil if it is held.
func (n *Node) TryAcquire(ctx context.Context, name string) (*Lease, error) {
	lease, self, err := n.reserve(name)
	if lease == nil || n.OwnsStore() {
		return lease, err
	}
	lease.term, err = n.contend(ctx, name, self)
	if lease.term == 0 {
		// After an error the write may have landed all the same.
		n.forget(lease, err != nil)
		return nil, err
	}
	select {
	case <-lease.lost:
		return nil, fmt.Errorf("lost touch with NATS while taking the lease %q", name)
	default:
		return lease, nil
	}
}

// reserve settles who may use a name within this process.
func (n *Node) reserve(name string) (*Lease, holder, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	select {
	case <-n.stopped:
		return nil, holder{}, errClosed
	default:
	}
	if err := n.sessionLocked(); err != nil {
		return nil, holder{}, fmt.Errorf("take the lease %q: %w", name, err)
	}
	if n.leases[name] != nil {
		n.leases[name].wanted = true
		return nil, holder{}, nil
	}
	lease := &Lease{node: n, name: name, lost: make(chan struct{})}
	n.leases[name] = lease
	return lease, holder{n.ID(), n.self.Session}, nil
}

// forget ends a reservation, and reports whether it was still in force.
func (n *Node) forget(l *Lease, orphan bool) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.leases[l.name] != l {
		return false
	}
	delete(n.leases, l.name)
	close(l.lost)
	if orphan && !n.OwnsStore() {
		n.orphans[l.name] = struct{}{}
	}
	if l.wanted {
		n.broadcast()
	}
	return true
}

// contend gives the term of the lease that it took, or zero.
func (n *Node) contend(ctx context.Context, name string, self holder) (uint64, error) {
	current, sequence, err := n.holderOf(ctx, name)
	if err != nil {
		return 0, err
	}
	if current.Host != "" && current.Host != self.Host {
		if gone, err := n.gone(ctx, current); !gone {
			return 0, err
		}
	}
	value, err := json.Marshal(self)
	if err != nil {
		return 0, err
	}
	term, err := n.leaseTable.put(ctx, name, value, jetstream.WithExpectLastSequencePerSubject(sequence))
	if IsConflict(err) {
		return 0, nil
	}
	return term, err
}

func (n *Node) holderOf(ctx context.Context, name string) (h holder, sequence uint64, err error) {
	found, err := n.leaseTable.get(ctx, name)
	if found.value != nil {
		err = json.Unmarshal(found.value, &h)
	}
	return h, found.sequence, err
}

// gone reports whether a holder's session has ended.
func (n *Node) gone(ctx context.Context, h holder) (bool, error) {
	found, err := n.hostTable.get(ctx, h.Host)
	switch {
	case err != nil:
		return false, err
	case found.value != nil:
		var beat heartbeat
		err := json.Unmarshal(found.value, &beat)
		return err == nil && beat.Session > h.Session, err
	case found.sequence != 0: // it said goodbye
		return true, nil
	}
	info, err := n.hostTable.open(ctx)
	if err != nil {
		return false, err
	}
	n.distrustYoung(info)
	n.mu.Lock()
	defer n.mu.Unlock()
	return time.Now().After(n.settled), nil
}

func (n *Node) releaseOrphans(ctx context.Context) {
	n.mu.Lock()
	names := slices.Collect(maps.Keys(n.orphans))
	n.mu.Unlock()
	for _, name := range names {
		n.releaseOrphan(ctx, name)
	}
}

// releaseOrphan takes this host's name off a lease that it does not use. The heartbeat tries again if that fails.
func (n *Node) releaseOrphan(ctx context.Context, name string) {
	guard, _, _ := n.reserve(name)
	if guard == nil {
		return
	}
	defer n.forget(guard, false)
	current, sequence, err := n.holderOf(ctx, name)
	if err == nil && current.Host == n.ID() {
		_, err = n.leaseTable.put(ctx, name, nil, jetstream.WithExpectLastSequencePerSubject(sequence))
		n.nudgePeers()
	}
	if err == nil {
		n.mu.Lock()
		delete(n.orphans, name)
		n.mu.Unlock()
	}
}
