package cluster

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// maxKeyBytes keeps a key's subject within a NATS control line, past which the server drops the connection.
const maxKeyBytes = 2048

// State is a durable map that all hosts of a gateway share.
type State struct{ table *table }

// State gives the shared map.
func (n *Node) State() *State { return n.state }

// Get gives a key's value, or nil if it has none.
func (s *State) Get(ctx context.Context, key string) ([]byte, error) {
	found, err := s.table.get(ctx, key)
	return found.value, err
}

// Put stores a value.
func (s *State) Put(ctx context.Context, key string, value []byte) error {
	return s.write(ctx, key, append([]byte{}, value...))
}

// Delete removes a key, if it is there.
func (s *State) Delete(ctx context.Context, key string) error {
	if value, err := s.Get(ctx, key); value == nil {
		return err
	}
	return s.write(ctx, key, nil)
}

// Update replaces a key's value by what edit makes of it, with no other host's write in between. nil is no value. edit
// may be called several times.
func (s *State) Update(ctx context.Context, key string, edit func(old []byte) ([]byte, error)) error {
	for {
		found, err := s.table.get(ctx, key)
		if err != nil {
			return err
		}
		value, err := edit(found.value)
		if err != nil || bytes.Equal(value, found.value) {
			return err
		}
		if _, err := s.table.put(ctx, key, value, jetstream.WithExpectLastSequencePerSubject(found.sequence)); !IsConflict(err) {
			return err
		}
	}
}

func (s *State) write(ctx context.Context, key string, value []byte) error {
	if len(key) > maxKeyBytes {
		return fmt.Errorf("a name of %d bytes is too long to store: the limit is %d", len(key), maxKeyBytes)
	}
	if _, err := s.table.put(ctx, key, value); err != nil {
		return err
	}
	n := s.table.node
	_ = n.conn.Publish(n.Subject("changed"), nil) // watchers also poll
	return nil
}

// List gives every key that starts with prefix, whole, with its value.
func (s *State) List(ctx context.Context, prefix string) (map[string][]byte, error) {
	return s.table.list(ctx, prefix)
}

// Watch signals, until ctx ends, that something may have changed: after a write by any host, and after a reconnect.
func (s *State) Watch(ctx context.Context) (<-chan struct{}, error) {
	n := s.table.node
	changes := make(chan struct{}, 1)
	subscription, err := n.conn.Subscribe(n.Subject("changed"), func(*nats.Msg) { signal(changes) })
	if err != nil {
		return nil, err
	}
	seen, _ := s.version(ctx) // if this fails, the first version that is read counts as a change
	go func() {
		defer func() { _ = subscription.Unsubscribe() }()
		// A notice can be lost on its way through a cluster, but not inside one process.
		var poll <-chan time.Time
		if !n.OwnsStore() {
			poll = time.Tick(2 * beatInterval)
		}
		for {
			select {
			case <-ctx.Done():
				return
			case <-n.stopped:
				return
			case <-poll:
			}
			if now, err := s.version(ctx); err == nil && now != seen {
				seen = now
				signal(changes)
			}
		}
	}()
	return changes, nil
}

type stateVersion struct{ sequence, reconnects uint64 }

func (s *State) version(ctx context.Context) (stateVersion, error) {
	info, err := s.table.open(ctx)
	if err != nil {
		return stateVersion{}, err
	}
	return stateVersion{info.State.LastSeq, s.table.node.conn.Stats().Reconnects}, nil
}
