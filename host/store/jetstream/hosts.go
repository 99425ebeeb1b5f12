package jetstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/store"
)

// member is one host among those of a gateway: its store.Hosts.
type member struct {
	life                  context.Context
	client                *client
	hostTable, leaseTable *table

	wakes   chan struct{} // bring the next heartbeat forward
	beating sync.Mutex    // one heartbeat at a time
	told    heartbeat     // the last one that the other hosts were woken for; guarded by beating

	mu         sync.Mutex
	self       heartbeat
	peers      []heartbeat
	expiry     *time.Timer // ends the session unless a heartbeat renews it
	until      time.Time   // when that is
	beatErr    error       // why the last heartbeat failed, if it did
	graceUntil time.Time   // before this, a missing heartbeat proves nothing
	leases     map[string]*lease
	unreleased map[string]struct{} // leases that the table may still credit to this host
	changed    chan struct{}
}

func newMember(life context.Context, c *client) *member {
	name, _ := os.Hostname() // only a label
	self := store.Host{ID: strings.ToLower(rand.Text()[:12]), Name: name, Started: time.Now().UTC(), Services: []string{}}
	return &member{
		life: life, client: c, hostTable: c.hostTable(), leaseTable: c.leaseTable(), self: heartbeat{Host: self},
		wakes: make(chan struct{}, 1), changed: make(chan struct{}), leases: map[string]*lease{}, unreleased: map[string]struct{}{},
	}
}

// ID names this host process.
func (m *member) ID() string { return m.self.ID }

func (m *member) wake() { cond.Signal(m.wakes) }

func (m *member) join(ctx context.Context) error {
	for _, t := range []*table{m.leaseTable, m.hostTable} {
		if _, err := t.open(ctx); err != nil {
			return err
		}
	}
	// Two heartbeats, because a server refuses for lack of room only once it is past its limit.
	if err := m.beat(ctx); err != nil {
		return err
	}
	if err := m.Refresh(ctx); err != nil {
		return err
	}
	_, err := m.client.conn.Subscribe(m.client.Subject("nudge"), func(from *nats.Msg) {
		if string(from.Data) != m.ID() {
			m.wake()
		}
	})
	return err
}

func (m *member) leave() {
	m.endSession()
	m.deleteHeartbeat()
}

// Announce tells the other hosts, with the next heartbeat, which services this one runs.
func (m *member) Announce(services []string) {
	services = append([]string{}, services...)
	slices.Sort(services)
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.Equal(services, m.self.Services) {
		m.self.Services = services
		m.wake()
	}
}

// Hosts lists the live hosts, oldest first.
func (m *member) Hosts(ctx context.Context) ([]store.Host, error) {
	peers, err := m.readPeers(ctx)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	hosts := []store.Host{m.self.Host}
	m.mu.Unlock()
	for _, peer := range peers {
		hosts = append(hosts, peer.Host)
	}
	slices.SortFunc(hosts, func(a, b store.Host) int { return a.Started.Compare(b.Started) })
	return hosts, nil
}

// SetFlag raises or lowers a flag of this host. A flag falls with its host, so it can say "some host still does this".
func (m *member) SetFlag(name string, up bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	at, found := slices.BinarySearch(m.self.Flags, name)
	switch {
	case up == found:
		return
	case up:
		m.self.Flags = slices.Insert(slices.Clone(m.self.Flags), at, name)
	default:
		m.self.Flags = slices.Delete(slices.Clone(m.self.Flags), at, at+1)
	}
	m.wake()
}

// Flagged reports whether any host has a flag up, as far as this one has heard.
func (m *member) Flagged(name string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	has := func(h heartbeat) bool {
		_, found := slices.BinarySearch(h.Flags, name)
		return found
	}
	return has(m.self) || slices.ContainsFunc(m.peers, has)
}

// Refresh publishes this host's flags and then reads the others'. Of several hosts that lower a flag and refresh, at
// least the last finds it down.
func (m *member) Refresh(ctx context.Context) error {
	if m.life.Err() != nil {
		return store.ErrClosed
	}
	if err := m.beat(ctx); err != nil {
		return err
	}
	return m.readOthers(ctx)
}

// Changed closes when another host comes, goes or changes a flag, or a lease may have become free.
func (m *member) Changed() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.changed
}

// broadcast needs m.mu.
func (m *member) broadcast() {
	close(m.changed)
	m.changed = make(chan struct{})
}

// Alone reports whether no other host is running. A host that has just crashed is still listed, so this waits a few
// heartbeats for a sign of life.
func (m *member) Alone(ctx context.Context) (bool, error) {
	before, err := m.readPeers(ctx)
	if err != nil {
		return false, err
	}
	for deadline := time.Now().Add(3 * beatInterval); len(before) > 0 && time.Now().Before(deadline); {
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(beatInterval / 5):
		}
		now, err := m.readPeers(ctx)
		if err != nil || len(now) == 0 {
			return err == nil, err
		}
		for _, peer := range now {
			if !slices.ContainsFunc(before, func(h heartbeat) bool { return h.ID == peer.ID && h.Count == peer.Count }) {
				return false, nil
			}
		}
	}
	return true, nil
}

func (m *member) readPeers(ctx context.Context) ([]heartbeat, error) {
	values, err := m.hostTable.list(ctx, "")
	if err != nil {
		return nil, fmt.Errorf("list the hosts: %w", err)
	}
	delete(values, m.ID())
	var peers []heartbeat
	for id, value := range values {
		var peer heartbeat
		if err := json.Unmarshal(value, &peer); err != nil {
			return nil, fmt.Errorf("read the heartbeat of host %s: %w", id, err)
		}
		peers = append(peers, peer)
	}
	slices.SortFunc(peers, func(a, b heartbeat) int { return cmp.Compare(a.ID, b.ID) })
	return peers, nil
}
