package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// One heartbeat keeps all the leases of a host. The host trusts it for less time than the server keeps it, and counts
// from before it was sent, so a holder gives up before anyone else can take over.
const (
	beatInterval  = time.Second
	sessionLife   = 6500 * time.Millisecond
	heartbeatLife = 7500 * time.Millisecond
)

// heartbeat is what a host tells the others. Its slices are replaced, never changed.
type heartbeat struct {
	Host
	// Session grows whenever the host loses its leases. A lease counts only in the session that took it.
	Session uint64   `json:"session"`
	Count   uint64   `json:"count"`
	Flags   []string `json:"flags"`
}

func (h heartbeat) says(other heartbeat) bool {
	return h.ID == other.ID && h.Session == other.Session && slices.Equal(h.Flags, other.Flags)
}

// pulse beats and looks at the other hosts until ctx ends.
func (n *Node) pulse(ctx context.Context) {
	type view struct {
		leases  uint64
		settled bool
	}
	var seen view
	for tick := time.Tick(beatInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		case <-n.nudges:
		}
		round, cancel := context.WithTimeout(ctx, 2*beatInterval)
		if err := n.Refresh(round); err != nil {
			n.mu.Lock()
			first := n.trouble == nil
			n.trouble = err
			n.mu.Unlock()
			if first && ctx.Err() == nil {
				n.log.Warn("heartbeats are failing", "error", err)
			}
		} else if info, err := n.leaseTable.open(round); err == nil {
			n.mu.Lock()
			n.trouble = nil
			if now := (view{info.State.LastSeq, time.Now().After(n.settled)}); now != seen {
				seen = now
				n.broadcast()
			}
			n.mu.Unlock()
			n.releaseOrphans(round)
		}
		cancel()
	}
}

func (n *Node) beat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*beatInterval)
	defer cancel()
	n.beating.Lock()
	defer n.beating.Unlock()
	sent := time.Now()
	n.mu.Lock()
	// A process that was frozen may get here before its timer fires.
	if !n.until.IsZero() && sent.After(n.until) {
		n.endSessionLocked()
	}
	n.self.Count++
	self, fresh := n.self, n.until.IsZero()
	n.mu.Unlock()

	if fresh {
		if err := n.startSession(ctx, self.Session); err != nil {
			return err
		}
	}
	value, err := json.Marshal(self)
	if err != nil {
		return err
	}
	if _, err = n.hostTable.put(ctx, self.ID, value); err != nil {
		if errors.Is(err, jetstream.ErrNoStreamResponse) {
			_, _ = n.hostTable.open(ctx) // for the next beat, in case the server has lost it
		}
		return err
	}
	if !self.says(n.told) {
		n.told = self
		n.nudgePeers()
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	if n.self.Session != self.Session {
		return nil
	}
	if n.expiry != nil {
		n.expiry.Stop()
	}
	n.until = sent.Add(sessionLife)
	n.expiry = time.AfterFunc(time.Until(n.until), func() {
		n.endSession()
		n.log.Warn("NATS has not confirmed a heartbeat in time, so this host has given up its leases")
	})
	if fresh {
		n.broadcast()
	}
	return nil
}

// startSession makes sure of the table. After an outage the other hosts get time to come back before they count as gone.
func (n *Node) startSession(ctx context.Context, session uint64) error {
	if _, err := n.hostTable.open(ctx); err != nil {
		return err
	}
	if session > 0 {
		n.distrust(3 * beatInterval)
	}
	return nil
}

// distrustYoung allows for a table that a server has lost, with heartbeats that their hosts still trust.
func (n *Node) distrustYoung(table *jetstream.StreamInfo) {
	n.distrust(heartbeatLife - table.TimeStamp.Sub(table.Created))
}

func (n *Node) distrust(d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if until := time.Now().Add(d); d > 0 && until.After(n.settled) {
		n.settled = until
	}
}

// survey reads the other hosts' heartbeats. It holds up this host's own, so it is given little time.
func (n *Node) survey(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*beatInterval)
	defer cancel()
	n.beating.Lock()
	defer n.beating.Unlock()
	info, err := n.hostTable.open(ctx)
	if err != nil {
		return err
	}
	n.distrustYoung(info)
	peers, err := n.readPeers(ctx)
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.EqualFunc(peers, n.peers, heartbeat.says) {
		n.broadcast()
	}
	n.peers = peers
	return nil
}

// nudgePeers spares the other hosts the wait for their next look, which still comes if this is lost.
func (n *Node) nudgePeers() { _ = n.conn.Publish(n.Subject("nudge"), []byte(n.ID())) }

func (n *Node) endSession() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.endSessionLocked()
}

func (n *Node) endSessionLocked() {
	if n.expiry != nil {
		n.expiry.Stop()
	}
	n.self.Session++
	n.until = time.Time{}
	for _, lease := range n.leases {
		close(lease.lost)
	}
	clear(n.leases)
	clear(n.orphans)
	n.broadcast()
}

// sayGoodbye frees this host's leases and flags at once. If it fails they go with the heartbeat.
func (n *Node) sayGoodbye() {
	n.mu.Lock()
	joined := n.self.Count > 0
	n.mu.Unlock()
	if !joined || !n.conn.IsConnected() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), beatInterval)
	defer cancel()
	if _, err := n.hostTable.put(ctx, n.ID(), nil); err == nil {
		n.nudgePeers()
	}
}
