package jetstream

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/store"
)

// lease is a store.Lease.
type lease struct {
	member *member
	name   string
	// term is greater for each later holder, so that a stream can refuse an earlier one that has not noticed its loss.
	term uint64
	lost chan struct{}
	// wanted says that another caller in this process was turned away. It is guarded by member.mu.
	wanted bool
}

// holder is the value of a lease in the table.
type holder struct {
	Host    string `json:"host"`
	Session uint64 `json:"session"`
}

// Lost closes when the lease ends, for whatever reason. That is before another host can take it.
func (l *lease) Lost() <-chan struct{} { return l.lost }

// Release lets another host take over at once.
func (l *lease) Release() {
	m := l.member
	if !m.forget(l, true) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), beatTimeout)
	defer cancel()
	m.clearHolder(ctx, l.name)
}

// TryAcquire takes a lease if it is free, and gives nil if it is held.
func (m *member) TryAcquire(ctx context.Context, name string) (store.Lease, error) {
	l, self, err := m.reserve(name)
	if l == nil {
		return nil, err
	}
	if l.term, err = m.take(ctx, name, self); l.term == 0 {
		// After an error the write may have landed all the same.
		m.forget(l, err != nil)
		return nil, err
	}
	if cond.Closed(l.Lost()) {
		return nil, fmt.Errorf("lost touch with NATS while taking the lease %q", name)
	}
	return l, nil
}

// reserve decides who may use a name within this process.
func (m *member) reserve(name string) (*lease, holder, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.life.Err() != nil {
		return nil, holder{}, store.ErrClosed
	}
	if err := m.checkSession(); err != nil {
		return nil, holder{}, fmt.Errorf("take the lease %q: %w", name, err)
	}
	if m.leases[name] != nil {
		m.leases[name].wanted = true
		return nil, holder{}, nil
	}
	l := &lease{member: m, name: name, lost: make(chan struct{})}
	m.leases[name] = l
	return l, holder{m.ID(), m.self.Session}, nil
}

// forget ends a reservation, and reports whether it was still in force.
func (m *member) forget(l *lease, inTable bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leases[l.name] != l {
		return false
	}
	delete(m.leases, l.name)
	close(l.lost)
	if inTable {
		m.unreleased[l.name] = struct{}{}
	}
	if l.wanted {
		m.broadcast()
	}
	return true
}

// take gives the term of the lease that it took, or zero.
func (m *member) take(ctx context.Context, name string, self holder) (uint64, error) {
	current, sequence, err := m.holderOf(ctx, name)
	if err != nil {
		return 0, err
	}
	if current.Host != "" && current.Host != self.Host {
		if gone, err := m.gone(ctx, current); !gone {
			return 0, err
		}
	}
	value, err := json.Marshal(self)
	if err != nil {
		return 0, err
	}
	term, err := m.leaseTable.put(ctx, name, value, jetstream.WithExpectLastSequencePerSubject(sequence))
	if isConflict(err) {
		return 0, nil
	}
	return term, err
}

func (m *member) holderOf(ctx context.Context, name string) (h holder, sequence uint64, err error) {
	found, err := m.leaseTable.get(ctx, name)
	if found.value != nil {
		err = json.Unmarshal(found.value, &h)
	}
	return h, found.sequence, err
}

// gone reports whether a holder's session has ended.
func (m *member) gone(ctx context.Context, h holder) (bool, error) {
	found, err := m.hostTable.get(ctx, h.Host)
	switch {
	case err != nil:
		return false, err
	case found.value != nil:
		var beat heartbeat
		err := json.Unmarshal(found.value, &beat)
		return err == nil && beat.Session > h.Session, err
	case found.sequence != 0: // it has left
		return true, nil
	}
	info, err := m.hostTable.open(ctx)
	if err != nil {
		return false, err
	}
	m.graceForNewTable(info)
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Now().After(m.graceUntil), nil
}

func (m *member) retryReleases(ctx context.Context) {
	m.mu.Lock()
	names := slices.Collect(maps.Keys(m.unreleased))
	m.mu.Unlock()
	for _, name := range names {
		m.clearHolder(ctx, name)
	}
}

// clearHolder takes this host's name off a lease that it does not use. The heartbeat tries again if that fails.
func (m *member) clearHolder(ctx context.Context, name string) {
	guard, _, _ := m.reserve(name)
	if guard == nil {
		return
	}
	defer m.forget(guard, false)
	current, sequence, err := m.holderOf(ctx, name)
	if err == nil && current.Host == m.ID() {
		_, err = m.leaseTable.put(ctx, name, nil, jetstream.WithExpectLastSequencePerSubject(sequence))
		m.wakePeers()
	}
	if err == nil {
		m.mu.Lock()
		delete(m.unreleased, name)
		m.mu.Unlock()
	}
}
