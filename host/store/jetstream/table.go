package jetstream

import (
	"context"
	"encoding/base64"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const deletedHeader = "Sluice-Deleted"

// table is a key-value stream that is read from its leader alone. JetStream's own buckets let any replica answer, and
// a lease must not be decided on an old answer.
type table struct {
	client *client
	name   string
	config jetstream.StreamConfig
}

// row is a key's value, which is nil if there is none, and the sequence that a conditional write must expect.
type row struct {
	value    []byte
	sequence uint64
}

func (c *client) stateTable() *table { return c.table("state", 0) }
func (c *client) leaseTable() *table { return c.table("leases", 0) }
func (c *client) hostTable() *table  { return c.table("hosts", heartbeatLife) }

func (c *client) table(name string, life time.Duration) *table {
	return &table{client: c, name: name, config: jetstream.StreamConfig{
		Name: c.Stream(name), Subjects: []string{c.Subject(name, "*")},
		Storage: jetstream.FileStorage, MaxMsgsPerSubject: 1, MaxAge: life, AllowMsgTTL: life == 0,
	}}
}

// open creates the stream if it is missing, as it is on a server that has lost its store.
func (t *table) open(ctx context.Context) (*jetstream.StreamInfo, error) {
	return t.client.ensureStream(ctx, t.config)
}

func (t *table) subject(key string) string {
	return t.client.Subject(t.name, "k"+base64.RawURLEncoding.EncodeToString([]byte(key)))
}

func (t *table) get(ctx context.Context, key string) (row, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	m, err := t.client.askLeader(ctx, t.config.Name, lookup{LastFor: t.subject(key)})
	if err != nil || m.sequence == 0 || m.header.Get(deletedHeader) != "" {
		return row{sequence: m.sequence}, explain(err)
	}
	return row{append([]byte{}, m.data...), m.sequence}, nil
}

// put writes a value, or deletes the key if that is nil.
func (t *table) put(ctx context.Context, key string, value []byte, options ...jetstream.PublishOpt) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	m := &nats.Msg{Subject: t.subject(key), Data: value}
	if value == nil {
		// Unlike a purge, a marker can be conditional and moves the sequence that watchers compare.
		m.Header = nats.Header{deletedHeader: {"1"}}
		if t.config.AllowMsgTTL {
			options = append(options, jetstream.WithMsgTTL(time.Hour))
		}
	}
	ack, err := t.client.js.PublishMsg(ctx, m, options...)
	if err != nil {
		return 0, explain(err)
	}
	return ack.Sequence, nil
}

func (t *table) list(ctx context.Context, prefix string) (map[string][]byte, error) {
	listing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	handle, err := t.client.js.Stream(listing, t.config.Name)
	if err != nil {
		return nil, explain(err)
	}
	info, err := handle.Info(listing, jetstream.WithSubjectFilter(t.config.Subjects[0]))
	if err != nil {
		return nil, explain(err)
	}
	if err := checkFormat(info); err != nil {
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
