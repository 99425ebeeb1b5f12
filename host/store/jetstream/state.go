package jetstream

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/store"
)

// state is the store.State of a gateway.
type state struct {
	life  context.Context
	table *table
}

func newState(life context.Context, c *client) *state { return &state{life, c.stateTable()} }

// Update replaces a key's value by what edit makes of it, with no other host's write in between.
func (s *state) Update(ctx context.Context, key string, edit func(old []byte) ([]byte, error)) error {
	// A longer key's subject would not fit a NATS control line.
	if len(key) > store.MaxKeyBytes {
		return fmt.Errorf("a name of %d bytes is too long to store: the limit is %d", len(key), store.MaxKeyBytes)
	}
	for s.life.Err() == nil {
		found, err := s.table.get(ctx, key)
		if err != nil {
			return err
		}
		value, err := edit(bytes.Clone(found.value))
		if err != nil || bytes.Equal(value, found.value) && (value == nil) == (found.value == nil) {
			return err
		}
		if _, err = s.table.put(ctx, key, value, jetstream.WithExpectLastSequencePerSubject(found.sequence)); isConflict(err) {
			continue
		}
		c := s.table.client
		_ = c.conn.Publish(c.Subject("changed"), nil) // watchers also poll
		return err
	}
	return store.ErrClosed
}

// List gives every key that starts with prefix, whole, with its value.
func (s *state) List(ctx context.Context, prefix string) (map[string][]byte, error) {
	if s.life.Err() != nil {
		return nil, store.ErrClosed
	}
	return s.table.list(ctx, prefix)
}

// Watch signals, until ctx ends, that something may have changed: after a write by any host, and after a reconnect.
func (s *state) Watch(ctx context.Context) (<-chan struct{}, error) {
	c := s.table.client
	changes := make(chan struct{}, 1)
	subscription, err := c.conn.Subscribe(c.Subject("changed"), func(*nats.Msg) { cond.Signal(changes) })
	if err != nil {
		return nil, err
	}
	seen, _ := s.version(ctx) // if this fails, the first version that is read counts as a change
	go func() {
		defer func() { _ = subscription.Unsubscribe() }()
		// A notice can be lost on its way through a cluster.
		for poll := time.Tick(2 * beatInterval); ; {
			select {
			case <-ctx.Done():
				return
			case <-s.life.Done():
				return
			case <-poll:
			}
			if now, err := s.version(ctx); err == nil && now != seen {
				seen = now
				cond.Signal(changes)
			}
		}
	}()
	return changes, nil
}

type stateVersion struct{ sequence, reconnects uint64 }

func (s *state) version(ctx context.Context) (stateVersion, error) {
	info, err := s.table.open(ctx)
	if err != nil {
		return stateVersion{}, err
	}
	return stateVersion{info.State.LastSeq, s.table.client.conn.Stats().Reconnects}, nil
}
