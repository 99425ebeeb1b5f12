package e2e

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// intake has what a destination has taken, in order.
type intake struct {
	mu     sync.Mutex
	bodies [][]byte
}

func (in *intake) add(body []byte) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.bodies = append(in.bodies, body)
}

func (in *intake) recordIn(a *account) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, body := range in.bodies {
		a.record(body)
	}
}

const (
	// hang is in place of a status, for a request that gets no answer.
	hang = 0
	// harmlessErrors is how often one message may be answered with 500. The next would count against it.
	harmlessErrors = 5
)

// httpSink is a lane's HTTP server. It takes a message only if it answers 200, and then gives the body back.
type httpSink struct {
	intake
	url string

	// These are under intake.mu.
	status   int
	changed  chan struct{}  // closed when status is set anew
	errors   map[string]int // how often each body has got 500
	requests int            // since status was set
}

func newHTTPSink(t testing.TB) *httpSink {
	s := &httpSink{status: http.StatusOK, changed: make(chan struct{}), errors: map[string]int{}}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// answerWith sets the status of all further requests, and ends those that hang.
func (s *httpSink) answerWith(status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.status, s.changed, s.requests = status, make(chan struct{}), 0
}

// asked tells whether a request has come since answerWith.
func (s *httpSink) asked() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests > 0
}

func (s *httpSink) statusFor(body []byte) (status int, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	if s.status == http.StatusInternalServerError {
		if s.errors[string(body)]++; s.errors[string(body)] > harmlessErrors {
			return http.StatusServiceUnavailable, s.changed
		}
	}
	return s.status, s.changed
}

func (s *httpSink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // Its sender was killed.
	}
	switch status, changed := s.statusFor(body); status {
	case http.StatusOK:
		s.add(body)
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body)
	case hang:
		select {
		case <-changed:
		case <-r.Context().Done():
		}
		w.WriteHeader(http.StatusGatewayTimeout)
	case http.StatusTooManyRequests:
		w.Header().Set("Retry-After", "1")
		fallthrough
	default:
		w.WriteHeader(status)
	}
}

// targetLength is all that a lane's target queue holds. It rejects any more.
const targetLength = 20

// drain is the slow consumer of a lane's target queue.
type drain struct {
	intake
	stopped atomic.Bool
}

// run takes one queueful ten times a second until ctx ends, and outlasts restarts of the broker.
func (d *drain) run(ctx context.Context, urls []string, queue string) {
	c := &client{urls: urls}
	defer c.hangUp()
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		if c.connect() != nil || d.take(c.channel, queue) != nil {
			c.hangUp()
		}
	}
}

func (d *drain) take(channel *amqp091.Channel, queue string) error {
	if d.stopped.Load() {
		return nil
	}
	for range targetLength {
		m, found, err := channel.Get(queue, false)
		if err != nil || !found {
			return err
		}
		d.add(m.Body)
		if err := m.Ack(false); err != nil {
			return err
		}
	}
	return nil
}
