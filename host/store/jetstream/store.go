// Package jetstream is the store of a gateway with several hosts, kept in an external NATS JetStream.
//
// Each log is a stream. A host keeps an index of every topic's latest event, without its value, by hearing all stored
// messages in order from a feed that the hosts share. The earlier events of a time series enter the index when they are
// first asked for. State, leases and heartbeats are in key-value streams.
package jetstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/store"
)

// Config says how to reach NATS.
type Config struct {
	// ID names the gateway. Hosts with the same ID on one cluster act as one.
	ID string

	URL, Username, Password, Token, CredentialsFile string
	TLS                                             *tls.Config
	Replicas                                        int
	// Republish has the server send every update to its own clients too.
	Republish bool
	// MaxPayload is the size of the largest value that must fit a message.
	MaxPayload int
	// Options come after all others. With nats.InProcessServer among them, URL may be empty.
	Options []nats.Option
}

// Store is one host's view of a gateway's streams.
type Store struct {
	*member
	*state
	*index
	client *client
	feed   *feed
	limits store.Limits

	life    context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
	closing sync.Once

	streamsMu sync.Mutex
	streams   map[store.Log]*stream

	// telling is read-locked while a log moves on, so that a new listener starts between two records.
	telling   sync.RWMutex
	listeners []store.Listener
}

var _ store.Store = (*Store)(nil)

// Open joins a gateway. It waits until ctx ends for a cluster that is away or has no leader, and gives a failure.Refusal
// at once for one that cannot serve.
func Open(ctx context.Context, c Config, log hclog.Logger) (*Store, error) {
	s := &Store{client: newClient(c, log), index: newIndex(), streams: map[store.Log]*stream{}}
	s.life, s.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	s.member, s.state = newMember(s.life, s.client), newState(s.life, s.client)
	err := s.awaitCluster(ctx, s.enter)
	if err == nil {
		s.workers.Go(s.keepBeating)
		s.limits = s.client.limits()
		s.feed = newFeed(s)
		s.workers.Go(s.feed.run)
		err = s.awaitCluster(ctx, s.load)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.every(checkInterval, s.check)
	s.every(trimInterval, s.trim)
	return s, nil
}

// awaitCluster repeats a step of starting up for as long as waiting may cure its error.
func (s *Store) awaitCluster(ctx context.Context, step func(context.Context) error) error {
	err := store.Await(ctx, s.client.log, func() error {
		err := step(ctx)
		if errors.Is(err, errFull) {
			return unfit("%w", err)
		}
		return err
	})
	if err != nil && failure.KindOf(err) != failure.Refusal {
		return fmt.Errorf("reach NATS at host.nats.url: %w", err)
	}
	return err
}

func (s *Store) enter(ctx context.Context) error {
	if s.client.conn == nil {
		if err := s.client.dial("sluice "+s.ID(), s.wake); err != nil {
			return err
		}
	}
	if err := s.client.checkServer(ctx); err != nil {
		return err
	}
	if _, err := s.state.table.open(ctx); err != nil {
		return err
	}
	return s.join(ctx)
}

// every runs a job that nobody waits for, until the store closes.
func (s *Store) every(interval time.Duration, job func(context.Context) error) {
	s.workers.Go(func() {
		for {
			select {
			case <-s.life.Done():
				return
			case <-time.After(interval):
			}
			if err := job(s.life); err != nil && s.life.Err() == nil {
				s.client.log.Debug("upkeep of the topic streams will be tried again", "error", err)
			}
		}
	})
}

// during gives a context that also ends when the store closes.
func (s *Store) during(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if s.life.Err() != nil {
		cancel(store.ErrClosed)
	}
	stop := context.AfterFunc(s.life, func() { cancel(store.ErrClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Close gives up this host's leases and flags, and ends whatever is under way.
func (s *Store) Close() {
	s.closing.Do(func() {
		s.stop(store.ErrClosed)
		s.workers.Wait()
		s.leave()
		s.client.close()
	})
}

// Limits are those of one Commit.
func (s *Store) Limits() store.Limits { return s.limits }

// CheckPath refuses a path whose subject would be too long.
func (s *Store) CheckPath(log store.Log, path string) error { return s.client.checkPath(log, path) }

// Healthy says why NATS takes no updates now, or gives nil.
func (s *Store) Healthy(ctx context.Context) error {
	if err := s.client.ping(ctx); err != nil {
		return err
	}
	// A server that has lost its majority may go on answering for a while.
	if err := s.checkHeartbeats(); err != nil {
		return err
	}
	for _, st := range s.allStreams() {
		if err := st.checkRoom(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Stalled tells of a commit whose answer is overdue.
func (s *Store) Stalled() error {
	for _, st := range s.allStreams() {
		if st.overdue.Load() > 0 {
			return fmt.Errorf("NATS is slow: it has taken more than %s to confirm a write to the stream %s", requestTimeout, st.name)
		}
	}
	return nil
}
