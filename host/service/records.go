package service

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sluice-gateway/sluice/host/cluster"
)

// recordFormat stamps every record in the shared state.
const recordFormat = 1

// table is the records of one kind in the shared state, by name. Its value is their keys' prefix.
type table[T any] string

const (
	// Services and shared configurations added through the API, as they were written.
	addedServices table[json.RawMessage] = "service/"
	addedShared   table[json.RawMessage] = "shared/"
	// Operators write the first of these and services the second, so neither overwrites the other.
	controls table[control] = "control/"
	faults   table[fault]   = "fault/"
)

// control is what operators have asked of a service.
type control struct {
	Paused bool `json:"paused,omitempty"`
	// Resumed changes with each resume or restart, and Restarted with each restart.
	Resumed   string `json:"resumed,omitempty"`
	Restarted string `json:"restarted,omitempty"`
	// MoveAside names the culprit that the latest resume asked to have dead-lettered.
	MoveAside string `json:"moveAside,omitempty"`
}

// fault is why a service is paused with APPLICATION_ERROR. One with a culprit is stored, since starting the service
// again after a restart of the host would use up one of the bad message's delivery attempts.
type fault struct {
	Text    string `json:"text"`
	Culprit string `json:"culprit,omitempty"`
	// A stored fault holds while the service's configuration and control.Resumed are as they were.
	Fingerprint string `json:"fingerprint"`
	Resumed     string `json:"resumed,omitempty"`
}

type record[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

func (t table[T]) put(ctx context.Context, state *cluster.State, name string, value T) error {
	data, err := json.Marshal(record[T]{recordFormat, value})
	if err != nil {
		return err
	}
	return unavailable(state.Put(ctx, string(t)+name, data))
}

func (t table[T]) remove(ctx context.Context, state *cluster.State, name string) error {
	return unavailable(state.Delete(ctx, string(t)+name))
}

// pick reads this table's records out of the whole state.
func (t table[T]) pick(state map[string][]byte) (map[string]T, error) {
	values := map[string]T{}
	for key, data := range state {
		name, ours := strings.CutPrefix(key, string(t))
		if !ours {
			continue
		}
		var r record[T]
		if err := json.Unmarshal(data, &r); err != nil || r.Format != recordFormat {
			return nil, fmt.Errorf("the stored record %q is not in format %d; was it written by a later Sluice?", key, recordFormat)
		}
		values[name] = r.Value
	}
	return values, nil
}

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return errorf(ErrUnavailable, "the store does not answer: %v", err)
}
