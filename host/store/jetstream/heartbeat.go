package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/store"
)

// One heartbeat keeps all the leases of a host. The host trusts it for less time than the server keeps it, and counts
// from before it was sent, so a holder gives up before anyone else can take over.
const (
	beatInterval = time.Second
	// beatTimeout leaves time for a server with slow syncs, and for a second try.
	beatTimeout   = 3 * time.Second
	sessionLife   = 6500 * time.Millisecond
	heartbeatLife = 7500 * time.Millisecond
)

// heartbeat is what a host tells the others. Its slices are replaced, never changed.
type heartbeat struct {
	store.Host
	// Session grows whenever the host loses its leases. A lease counts only in the session that took it.
	Session uint64   `json:"session"`
	Count   uint64   `json:"count"`
	Flags   []string `json:"flags"`
}

func (h heartbeat) says(other heartbeat) bool {
	return h.ID == other.ID && h.Session == other.Session && slices.Equal(h.Flags, other.Flags)
}

// keepBeating sends heartbeats and looks at the other hosts until the store closes.
func (m *member) keepBeating() {
	type view struct {
		leases uint64
		// graceEnded is a time and not a flag, since a late answer can begin another grace between two looks.
		graceEnded time.Time
	}
	var seen view
	for tick := time.Tick(beatInterval); ; {
		select {
		case <-m.life.Done():
			return
		case <-tick:
		case <-m.wakes:
		}
		err := m.Refresh(m.life)
		m.mu.Lock()
		first := m.beatErr == nil
		m.beatErr = err
		m.mu.Unlock()
		if err != nil {
			if first && m.life.Err() == nil {
				m.client.log.Warn("heartbeats are failing", "error", err)
			}
			continue
		}
		ctx, cancel := context.WithTimeout(m.life, beatInterval)
		if info, err := m.leaseTable.open(ctx); err == nil {
			m.mu.Lock()
			now := view{leases: info.State.LastSeq}
			if time.Now().After(m.graceUntil) {
				now.graceEnded = m.graceUntil
			}
			if now != seen {
				seen = now
				m.broadcast()
			}
			m.mu.Unlock()
			m.retryReleases(ctx)
		}
		cancel()
	}
}

// checkHeartbeats reports why NATS stores none, or nil.
func (m *member) checkHeartbeats() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if errors.Is(m.beatErr, errFull) {
		return m.beatErr
	}
	return m.checkSession()
}

// checkSession reports why this host can hold no lease just now, or nil. It needs m.mu.
func (m *member) checkSession() error {
	if time.Now().Before(m.until) {
		return nil
	}
	if m.beatErr == nil || errors.Is(m.beatErr, context.DeadlineExceeded) {
		return errors.New("NATS stores no heartbeats in time: it may be slow, have lost most of its servers, or have a full disk")
	}
	return fmt.Errorf("NATS stores no heartbeats: %w", m.beatErr)
}

func (m *member) beat(ctx context.Context) error {
	m.beating.Lock()
	defer m.beating.Unlock()
	ctx, cancel := context.WithTimeout(ctx, beatTimeout)
	defer cancel()
	sent := time.Now()
	m.mu.Lock()
	// A process that was frozen may get here before its timer fires.
	if !m.until.IsZero() && sent.After(m.until) {
		m.endSessionLocked()
	}
	m.self.Count++
	self, fresh := m.self, m.until.IsZero()
	m.mu.Unlock()

	if fresh {
		if err := m.startSession(ctx, self.Session); err != nil {
			return err
		}
	}
	value, err := json.Marshal(self)
	if err != nil {
		return err
	}
	if _, err = m.hostTable.put(ctx, self.ID, value); err != nil {
		if errors.Is(err, jetstream.ErrNoStreamResponse) {
			_, _ = m.hostTable.open(ctx) // for the next beat, in case the server has lost it
		}
		return err
	}
	if !self.says(m.told) {
		m.told = self
		m.wakePeers()
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.self.Session != self.Session {
		return nil
	}
	if m.expiry != nil {
		m.expiry.Stop()
	}
	m.until = sent.Add(sessionLife)
	m.expiry = time.AfterFunc(time.Until(m.until), func() {
		m.endSession()
		m.client.log.Warn("NATS has not confirmed a heartbeat in time, so this host has given up its leases")
	})
	if fresh {
		m.broadcast()
	}
	return nil
}

// startSession makes sure of the table. After an outage the other hosts get time to come back before they count as gone.
func (m *member) startSession(ctx context.Context, session uint64) error {
	if _, err := m.hostTable.open(ctx); err != nil {
		return err
	}
	if session > 0 {
		m.grace(3 * beatInterval)
	}
	return nil
}

// graceForNewTable allows for a table that a server has lost, with heartbeats that their hosts still trust.
func (m *member) graceForNewTable(table *jetstream.StreamInfo) {
	m.grace(heartbeatLife - table.TimeStamp.Sub(table.Created))
}

// grace keeps a missing heartbeat from counting for so long.
func (m *member) grace(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if until := time.Now().Add(d); d > 0 && until.After(m.graceUntil) {
		m.graceUntil = until
	}
}

// readOthers reads the other hosts' heartbeats. It holds up this host's own, so it is given little time.
func (m *member) readOthers(ctx context.Context) error {
	m.beating.Lock()
	defer m.beating.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 2*beatInterval)
	defer cancel()
	info, err := m.hostTable.open(ctx)
	if err != nil {
		return err
	}
	m.graceForNewTable(info)
	peers, err := m.readPeers(ctx)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.EqualFunc(peers, m.peers, heartbeat.says) {
		m.broadcast()
	}
	m.peers = peers
	return nil
}

// wakePeers spares the other hosts the wait for their next look, which still comes if this is lost.
func (m *member) wakePeers() { _ = m.client.conn.Publish(m.client.Subject("nudge"), []byte(m.ID())) }

func (m *member) endSession() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.endSessionLocked()
}

func (m *member) endSessionLocked() {
	if m.expiry != nil {
		m.expiry.Stop()
	}
	m.self.Session++
	m.until = time.Time{}
	for _, lease := range m.leases {
		close(lease.lost)
	}
	clear(m.leases)
	clear(m.unreleased)
	m.broadcast()
}

// deleteHeartbeat frees this host's leases and flags at once. If it fails they go with the heartbeat.
func (m *member) deleteHeartbeat() {
	m.mu.Lock()
	joined := m.self.Count > 0
	m.mu.Unlock()
	if !joined || !m.client.conn.IsConnected() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), beatInterval)
	defer cancel()
	if _, err := m.hostTable.put(ctx, m.ID(), nil); err == nil {
		m.wakePeers()
	}
}
