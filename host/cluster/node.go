// Package cluster is a host's place in NATS JetStream: the connection, to an embedded server or an external cluster,
// and what the hosts of one gateway share through it, which is leases, heartbeats and durable state.
package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// RequestTimeout bounds one request to NATS, so that an answer that was lost is not awaited for ever.
const RequestTimeout = 5 * time.Second

// Config says which NATS to use: an external one if URL is set, else one embedded on DataDir.
type Config struct {
	// ID names the gateway. Hosts with the same ID on one cluster act as one.
	ID      string
	DataDir string

	URL, Username, Password, Token, CredentialsFile string
	TLS                                             *tls.Config
	Replicas                                        int
	// Republish has an external server send every update to its own clients too.
	Republish bool

	// Listen opens the embedded server to clients that give ListenPassword. They can read topics and nothing else.
	Listen, ListenPassword string
	// MaxStoreBytes caps the embedded server's disk use. Zero leaves it to the free space.
	MaxStoreBytes int64
	// MaxPayload is the size of the largest value that must fit a message.
	MaxPayload int
}

// Node is one host's membership of a gateway.
type Node struct {
	config  Config
	gateway string // config.ID, safe in subjects and stream names
	log     hclog.Logger
	server  *embedded // nil with an external cluster
	conn    *nats.Conn
	js      jetstream.JetStream
	state   *State

	// A host that owns its store has no rivals, and so neither of these tables.
	hostTable, leaseTable *table

	stop    context.CancelFunc
	stopped <-chan struct{}
	workers sync.WaitGroup
	closing sync.Once
	nudges  chan struct{}
	beating sync.Mutex // one heartbeat at a time
	told    heartbeat  // the last one that the other hosts were nudged about; guarded by beating

	mu      sync.Mutex
	self    heartbeat
	peers   []heartbeat
	expiry  *time.Timer // ends the session unless a heartbeat renews it
	until   time.Time   // when that is
	trouble error       // why the last heartbeat failed, if it did
	settled time.Time   // before this, a missing heartbeat proves nothing
	leases  map[string]*Lease
	orphans map[string]struct{} // leases that the table may still credit to this host
	changed chan struct{}
}

// Join starts or reaches NATS. It waits for an external cluster that is away until ctx ends, and gives up at once on
// one that can never serve.
func Join(ctx context.Context, c Config, log hclog.Logger) (*Node, error) {
	if c.ID == "" {
		c.ID = "sluice"
	}
	name, _ := os.Hostname() // only a label
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	n := &Node{
		config: c, gateway: Token(c.ID), log: log, stop: stop, stopped: life.Done(),
		self:    heartbeat{Host: Host{ID: strings.ToLower(rand.Text()[:12]), Name: name, Started: time.Now().UTC(), Services: []string{}}},
		nudges:  make(chan struct{}, 1),
		changed: make(chan struct{}),
		leases:  map[string]*Lease{},
		orphans: map[string]struct{}{},
	}
	n.state = &State{n.table("state", 0)}
	var err error
	if n.OwnsStore() {
		err = n.embed(ctx)
	} else if err = n.reach(ctx); err == nil {
		n.workers.Go(func() { n.pulse(life) })
	}
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func (n *Node) connect(url string, options ...nats.Option) (err error) {
	n.conn, err = nats.Connect(url, append(options,
		nats.Name("sluice "+n.self.ID),
		nats.MaxReconnects(-1),
		// A write that was held back during an outage must not land long after its caller gave up.
		nats.ReconnectBufSize(-1),
		nats.NoCallbacksAfterClientClose(),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { n.log.Warn("NATS reports a fault", "error", err) }),
	)...)
	if err != nil {
		return err
	}
	n.js, err = jetstream.New(n.conn, jetstream.WithDefaultTimeout(RequestTimeout))
	return err
}

// Close gives up every lease, and stops the embedded server if there is one.
func (n *Node) Close() {
	n.closing.Do(func() {
		n.stop()
		n.workers.Wait()
		n.endSession()
		if n.conn != nil {
			n.sayGoodbye()
			n.conn.Close()
		}
		if n.server != nil {
			n.server.close()
		}
	})
}

// ID names this host process.
func (n *Node) ID() string { return n.self.ID }

// OwnsStore reports whether the server is embedded, so that no other host can write to it.
func (n *Node) OwnsStore() bool { return n.config.URL == "" }

// Republishes reports whether NATS clients get every update of a topic from the server.
func (n *Node) Republishes() bool { return n.config.Republish || n.config.Listen != "" }

// JetStream is the connection.
func (n *Node) JetStream() jetstream.JetStream { return n.js }

// Healthy reports why JetStream does not answer, or nil.
func (n *Node) Healthy(ctx context.Context) error {
	if err := n.ping(ctx); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	// A server that has lost its majority may go on answering for a while.
	return n.sessionLocked()
}

// sessionLocked reports why this host can hold no lease just now, or nil.
func (n *Node) sessionLocked() error {
	if n.OwnsStore() || time.Now().Before(n.until) {
		return nil
	}
	return fmt.Errorf("NATS stores no heartbeats: %w", cmp.Or(n.trouble, context.DeadlineExceeded))
}

func (n *Node) ping(ctx context.Context) error {
	if !n.conn.IsConnected() {
		return errDown
	}
	ctx, cancel := context.WithTimeout(ctx, 2*beatInterval)
	defer cancel()
	if _, err := n.js.AccountInfo(ctx); err != nil {
		return fmt.Errorf("JetStream does not answer: %w", err)
	}
	return nil
}

// signal wakes the reader of a channel with room for one, unless that is already under way.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// LargestBatch is the most messages in an atomic batch of the embedded server, where each costs several syncs.
const LargestBatch = 4000

// MaxBatch is the most messages that an atomic batch may have. An external server is taken to have NATS's default.
func (n *Node) MaxBatch() int {
	if n.OwnsStore() {
		return LargestBatch
	}
	return 1000
}
