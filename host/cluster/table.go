package cluster

import (
	"context"
	"encoding/base64"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const deletedHeader = "Sluice-Deleted"

// table is a key-value stream that is read from its leader alone. JetStream's own buckets let any replica answer, and
// a lease must not be decided on an old answer.
type table struct {
	node   *Node
	name   string
	config jetstream.StreamConfig

	mu     sync.Mutex
	stream jetstream.Stream
}

// row is a key's value, which is nil if there is none, and the sequence that a conditional write must expect.
type row struct {
	value    []byte
	sequence uint64
}

func (n *Node) table(name string, life time.Duration) *table {
	return &table{node: n, name: name, config: jetstream.StreamConfig{
		Name: n.StreamName(name), Subjects: []string{n.Subject(name, "*")},
		Storage: jetstream.FileStorage, MaxMsgsPerSubject: 1, MaxAge: life, AllowMsgTTL: life == 0,
	}}
}

// open creates the stream if it is missing, as it is on a server that has lost its store.
func (t *table) open(ctx context.Context) (*jetstream.StreamInfo, error) {
	stream, err := t.node.EnsureStream(ctx, t.config)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stream = stream
	return stream.CachedInfo(), nil
}

func (t *table) subject(key string) string {
	return t.node.Subject(t.name, "k"+base64.RawURLEncoding.EncodeToString([]byte(key)))
}

func (t *table) get(ctx context.Context, key string) (row, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	t.mu.Lock()
	stream := t.stream
	t.mu.Unlock()
	m, err := stream.GetLastMsgForSubject(ctx, t.subject(key))
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return row{}, nil
	case err != nil:
		return row{}, err
	case m.Header.Get(deletedHeader) != "":
		return row{sequence: m.Sequence}, nil
	}
	return row{append([]byte{}, m.Data...), m.Sequence}, nil
}

// put writes a value, or deletes the key if that is nil.
func (t *table) put(ctx context.Context, key string, value []byte, options ...jetstream.PublishOpt) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	m := &nats.Msg{Subject: t.subject(key), Data: value}
	if value == nil {
		// Unlike a purge, a marker can be conditional and moves the sequence that watchers compare.
		m.Header = nats.Header{deletedHeader: {"1"}}
		if t.config.AllowMsgTTL {
			options = append(options, jetstream.WithMsgTTL(time.Hour))
		}
	}
	ack, err := t.node.js.PublishMsg(ctx, m, options...)
	if err != nil {
		return 0, Explain(err)
	}
	return ack.Sequence, nil
}

func (t *table) list(ctx context.Context, prefix string) (map[string][]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*RequestTimeout)
	defer cancel()
	// A handle of its own, because Info writes to it.
	stream, err := t.node.js.Stream(ctx, t.config.Name)
	if err != nil {
		return nil, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(t.config.Subjects[0]))
	if err != nil {
		return nil, err
	}
	values := map[string][]byte{}
	for subject := range info.State.Subjects {
		key, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(subject, t.subject("")))
		if err != nil || !strings.HasPrefix(string(key), prefix) {
			continue
		}
		found, err := t.get(ctx, string(key))
		if err != nil {
			return nil, err
		}
		if found.value != nil {
			values[string(key)] = found.value
		}
	}
	return values, nil
}
