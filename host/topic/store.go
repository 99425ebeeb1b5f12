// Package topic keeps the topic tree in JetStream and serves it to subscribers.
//
// The values live in streams, one per storage and retained count. Each host keeps an index of what the streams hold,
// without the values, by hearing every stored message in order: from its own committers if it owns the store, and
// else from the feed that all hosts share. Reading picks sequences from the index and fetches them. A subscription is
// the messages retained up to some sequence, and then all that are heard after it.
package topic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/cluster"
)

const (
	// maxRecordBytes is the most that JetStream stores in one message.
	maxRecordBytes = 32 << 20
	// recordOverhead covers the headers and, on disk, the subject.
	recordOverhead = 8 << 10
)

// ErrClosed ends whatever is under way when the store closes.
var ErrClosed = errors.New("the topic store is shutting down")

// Limits bound the topic tree. Zero is the default.
type Limits struct{ Topics, PathBytes, ValueBytes, Depth int }

// Store is the topic tree as one host sees it.
type Store struct {
	node   *cluster.Node
	js     jetstream.JetStream
	conn   *nats.Conn
	feed   *feed // nil if this host owns the store
	limits Limits
	log    hclog.Logger

	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	// tenancy keeps a service from starting while its topics are being removed.
	tenancy sync.Mutex
	// sorting guards sorted, and comes before mu.
	sorting sync.Mutex
	sorted  []*entry

	mu        sync.Mutex
	streams   map[string]*stream
	topics    map[string]*entry
	unsorted  []*entry // added since sorted was made
	dropped   bool     // some entry has left topics since then
	count     int      // entries that are not removed
	owners    map[string]*owner
	overgrown map[*entry]struct{} // time series with events that are out of range but still stored
	markers   []marker
	audiences []*audience
}

// Open reads the index of the stored topics.
func Open(ctx context.Context, node *cluster.Node, l Limits, log hclog.Logger) (*Store, error) {
	s := &Store{
		node: node, js: node.JetStream(), conn: node.JetStream().Conn(), log: log,
		streams: map[string]*stream{}, topics: map[string]*entry{}, owners: map[string]*owner{}, overgrown: map[*entry]struct{}{},
	}
	s.limits = Limits{
		Topics: cmp.Or(l.Topics, 1_000_000), PathBytes: cmp.Or(l.PathBytes, 1024), Depth: cmp.Or(l.Depth, 200),
		ValueBytes: min(cmp.Or(l.ValueBytes, 16<<20), min(int(s.conn.MaxPayload()), maxRecordBytes)-recordOverhead),
	}
	s.life, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	if err := s.start(ctx); err != nil {
		s.Close()
		return nil, fmt.Errorf("open the topic store: %w", err)
	}
	return s, nil
}

func (s *Store) start(ctx context.Context) error {
	if !s.node.OwnsStore() {
		if err := s.openFeed(); err != nil {
			return err
		}
	}
	for _, step := range []func(context.Context) error{s.load, s.sweepLastSession} {
		if err := s.node.Insist(ctx, func() error { return step(ctx) }); err != nil {
			return err
		}
	}
	s.workers.Go(s.keepHouse)
	return nil
}

// Close ends every subscription and every write that is under way.
func (s *Store) Close() {
	s.mu.Lock()
	s.stop()
	s.endSubscriptions(ErrClosed)
	s.mu.Unlock()
	s.workers.Wait()
}

// Count is the number of topics.
func (s *Store) Count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.count
}
