package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// Host is one running host of the gateway.
type Host struct {
	ID       string    `json:"id"`
	Name     string    `json:"name"`
	Started  time.Time `json:"started"`
	Services []string  `json:"services"`
}

// Announce tells the other hosts, with the next heartbeat, which services this one runs.
func (n *Node) Announce(services []string) {
	services = append([]string{}, services...)
	slices.Sort(services)
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Equal(services, n.self.Services) {
		n.self.Services = services
		signal(n.nudges)
	}
}

// Hosts lists the live hosts, oldest first.
func (n *Node) Hosts(ctx context.Context) ([]Host, error) {
	peers, err := n.readPeers(ctx)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	hosts := []Host{n.self.Host}
	n.mu.Unlock()
	for _, peer := range peers {
		hosts = append(hosts, peer.Host)
	}
	slices.SortFunc(hosts, func(a, b Host) int { return a.Started.Compare(b.Started) })
	return hosts, nil
}

// SetFlag raises or lowers a flag of this host. A flag falls with its host, so it can say "some host still does this".
func (n *Node) SetFlag(name string, up bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	at, found := slices.BinarySearch(n.self.Flags, name)
	switch {
	case up == found:
		return
	case up:
		n.self.Flags = slices.Insert(slices.Clone(n.self.Flags), at, name)
	default:
		n.self.Flags = slices.Delete(slices.Clone(n.self.Flags), at, at+1)
	}
	signal(n.nudges)
}

// Flagged reports whether any host has a flag up, as far as this one has heard.
func (n *Node) Flagged(name string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	has := func(h heartbeat) bool {
		_, found := slices.BinarySearch(h.Flags, name)
		return found
	}
	return has(n.self) || slices.ContainsFunc(n.peers, has)
}

// Refresh publishes this host's flags and then reads the others'. Of several hosts that lower a flag and refresh, at
// least the last finds it down.
func (n *Node) Refresh(ctx context.Context) error {
	if n.OwnsStore() {
		return nil
	}
	if err := n.beat(ctx); err != nil {
		return err
	}
	return n.survey(ctx)
}

// Changed closes when another host comes, goes or changes a flag, or a lease may have become free.
func (n *Node) Changed() <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.changed
}

// broadcast needs n.mu.
func (n *Node) broadcast() {
	close(n.changed)
	n.changed = make(chan struct{})
}

// Alone reports whether no other host is running. A host that has just crashed is still listed, so this waits a few
// heartbeats for a sign of life.
func (n *Node) Alone(ctx context.Context) (bool, error) {
	before, err := n.readPeers(ctx)
	if err != nil {
		return false, err
	}
	for deadline := time.Now().Add(3 * beatInterval); len(before) > 0 && time.Now().Before(deadline); {
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(beatInterval / 5):
		}
		now, err := n.readPeers(ctx)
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

func (n *Node) readPeers(ctx context.Context) ([]heartbeat, error) {
	if n.OwnsStore() {
		return nil, nil
	}
	values, err := n.hostTable.list(ctx, "")
	if err != nil {
		return nil, fmt.Errorf("list the hosts: %w", err)
	}
	delete(values, n.ID())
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
