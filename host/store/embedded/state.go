package embedded

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/store"
)

// watchers is the channels of Watch.
type watchers struct{ sync.Map }

// Update implements store.State. It may use the last of the disk, so that services can be paused and removed when that is full.
func (s *Store) Update(_ context.Context, name string, edit func(old []byte) ([]byte, error)) error {
	if len(name) > store.MaxKeyBytes {
		return fmt.Errorf("a name of %d bytes is too long to store: the limit is %d", len(name), store.MaxKeyBytes)
	}
	if err := errors.Join(s.Stalled(), s.damage.found()); err != nil {
		return err
	}
	if err := s.enter(); err != nil {
		return err
	}
	defer s.calls.Done()
	s.stateEdit.Lock()
	defer s.stateEdit.Unlock()
	k := key(stateKey, name)
	old, closer, err := s.disk.Get(k)
	if err == nil {
		old = append([]byte{}, old...)
		err = closer.Close()
	}
	if err != nil && !errors.Is(err, pebble.ErrNotFound) {
		return s.damage.explain(err)
	}
	value, err := edit(old)
	if err != nil || bytes.Equal(value, old) && (value == nil) == (old == nil) {
		return err
	}
	defer s.watchers.Range(func(changes, _ any) bool {
		cond.Signal(changes.(chan struct{}))
		return true
	})
	return s.disk.write(func(batch *pebble.Batch) error {
		if value == nil {
			return batch.Delete(k, nil)
		}
		return batch.Set(k, value, nil)
	})
}

// List implements store.State.
func (s *Store) List(ctx context.Context, prefix string) (map[string][]byte, error) {
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.calls.Done()
	values := map[string][]byte{}
	return values, s.damage.explain(each(ctx, s.disk, key(stateKey, prefix), func(name []byte, r *reader) error {
		values[string(name)] = append([]byte{}, r.rest...)
		return nil
	}))
}

// Watch implements store.State.
func (s *Store) Watch(ctx context.Context) (<-chan struct{}, error) {
	changes := make(chan struct{}, 1)
	s.watchers.Store(changes, nil)
	context.AfterFunc(ctx, func() { s.watchers.Delete(changes) })
	return changes, nil
}
