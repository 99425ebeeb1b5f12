package service

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/lifecycle"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	// recordFormat stamps every record in the shared state.
	recordFormat = 1
	// storedMessageBytes bounds the held message in a stored fault. Its body is cut shorter, but not its properties.
	storedMessageBytes = 256 << 10
)

// table is the records of one kind in the shared state, by name. Its value is their keys' prefix.
type table[T any] string

const (
	// Services and shared configurations added through the API, as they were written.
	addedServices table[json.RawMessage] = "service/"
	addedShared   table[json.RawMessage] = "shared/"
	// Operators write the first of these and services the second, so neither overwrites the other.
	controls table[lifecycle.Control] = "control/"
	faults   table[storedFault]       = "fault/"
	// How far the messages that a service has returned to the broker had come.
	notes table[[]*consume.Note] = "progress/"
)

// storedFault is a bad message's pause. It is stored because starting the service again after a restart of the host would
// use up one of the message's deliveries.
type storedFault struct {
	Text      string `json:"text"`
	MessageID string `json:"culprit,omitempty"`
	// Held and Message, its pb.Message, are missing from records that name the message only by its id.
	Held    *consume.Held `json:"held,omitempty"`
	Message []byte        `json:"message,omitempty"`
	Since   time.Time     `json:"since,omitzero"`
	// It holds while the service's configuration and Control.Resumed are as they were.
	Fingerprint string `json:"fingerprint"`
	Resumed     string `json:"resumed,omitempty"`
}

func storedFaultOf(f *lifecycle.Fault, c *config.Service) storedFault {
	stored := storedFault{Text: f.Text, MessageID: f.Held.ID, Held: f.Held, Since: f.Since, Fingerprint: c.Fingerprint, Resumed: f.Resumed}
	if message, err := proto.Marshal(f.Held.Message); err == nil && len(message) <= storedMessageBytes {
		stored.Message = message
	}
	return stored
}

// of gives the fault, or nil if it is about another configuration.
func (f storedFault) of(c *config.Service) *lifecycle.Fault {
	if f.Fingerprint != c.Fingerprint {
		return nil
	}
	held := *cmp.Or(f.Held, &consume.Held{ID: f.MessageID, Error: f.Text})
	if m := new(pb.Message); f.Message != nil && proto.Unmarshal(f.Message, m) == nil {
		held.Message = m
	}
	return &lifecycle.Fault{Text: f.Text, Since: f.Since, Held: &held, Resumed: f.Resumed}
}

// noteStore is the consume.Store of one service.
type noteStore struct {
	state   store.State
	service string
}

func (s noteStore) Update(ctx context.Context, edit func([]*consume.Note) []*consume.Note) error {
	return notes.update(ctx, s.state, s.service, func(all []*consume.Note) ([]*consume.Note, bool) {
		all = edit(all)
		return all, len(all) > 0
	})
}

type record[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

func (t table[T]) put(ctx context.Context, state store.State, name string, value T) error {
	return unavailable(state.Update(ctx, string(t)+name, func([]byte) ([]byte, error) { return json.Marshal(record[T]{recordFormat, value}) }))
}

func (t table[T]) remove(ctx context.Context, state store.State, name string) error {
	return unavailable(state.Update(ctx, string(t)+name, func([]byte) ([]byte, error) { return nil, nil }))
}

// update replaces a record, or the zero value if there is none, with no other write in between. edit says whether to keep one.
func (t table[T]) update(ctx context.Context, state store.State, name string, edit func(T) (T, bool)) error {
	key := string(t) + name
	return unavailable(state.Update(ctx, key, func(data []byte) (_ []byte, err error) {
		var value T
		if data != nil {
			if value, err = t.decode(key, data); err != nil {
				return nil, err
			}
		}
		if value, keep := edit(value); keep {
			return json.Marshal(record[T]{recordFormat, value})
		}
		return nil, nil
	}))
}

// pick reads this table's records out of the whole state.
func (t table[T]) pick(state map[string][]byte) (values map[string]T, err error) {
	values = map[string]T{}
	for key, data := range state {
		if name, ours := strings.CutPrefix(key, string(t)); ours {
			if values[name], err = t.decode(key, data); err != nil {
				return nil, err
			}
		}
	}
	return values, nil
}

func (table[T]) decode(key string, data []byte) (T, error) {
	var r record[T]
	if err := json.Unmarshal(data, &r); err != nil || r.Format != recordFormat {
		return r.Value, fmt.Errorf("the stored record %q is not in format %d; was it written by a later Sluice?", key, recordFormat)
	}
	return r.Value, nil
}

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return errorf(ErrUnavailable, "the store does not answer: %v", err)
}
