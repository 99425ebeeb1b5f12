package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// endpoint is an HTTP server that stands for a user's process.
type endpoint struct {
	t   testing.TB
	url string

	mu            sync.Mutex
	bodies        []string
	busy, busiest int
}

// newEndpoint serves answer, which gives the status and the JSON for a request's body. Without it, all succeed.
func newEndpoint(t testing.TB, answer func(body string) (int, string)) *endpoint {
	e := &endpoint{t: t}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		e.mu.Lock()
		e.bodies, e.busy, e.busiest = append(e.bodies, string(body)), e.busy+1, max(e.busiest, e.busy+1)
		e.mu.Unlock()
		code, text := http.StatusOK, "{}"
		if answer != nil {
			code, text = answer(string(body))
		}
		e.mu.Lock()
		e.busy--
		e.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		_, _ = io.WriteString(w, text)
	}))
	t.Cleanup(server.Close)
	e.url = server.URL
	return e
}

// gate gives an answer that waits until open is called, as it is at the end of the test.
func gate(t testing.TB) (answer func(string) (int, string), open func()) {
	opened := make(chan struct{})
	return func(string) (int, string) {
		select {
		case <-opened:
		case <-t.Context().Done():
		}
		return http.StatusOK, "{}"
	}, sync.OnceFunc(func() { close(opened) })
}

// whenUp gives an answer that is an outage while up is false.
func whenUp(up *atomic.Bool) func(string) (int, string) {
	return func(string) (int, string) {
		if up.Load() {
			return http.StatusOK, "{}"
		}
		return http.StatusServiceUnavailable, "{}"
	}
}

// refusing gives an answer that fails one body.
func refusing(bad string) func(string) (int, string) {
	return func(body string) (int, string) {
		if body == bad {
			return http.StatusUnprocessableEntity, `"no good"`
		}
		return http.StatusOK, "{}"
	}
}

func (e *endpoint) sinks() []obj { return []obj{{"name": "$HTTP", "parameters": obj{"url": e.url}}} }

func (e *endpoint) seen() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.bodies)
}

func (e *endpoint) mostAtOnce() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.busiest
}

// await waits for at least n requests, and gives their bodies.
func (e *endpoint) await(n int) []string {
	e.t.Helper()
	brokertest.Eventually(e.t, "the endpoint has its requests", func() bool { return len(e.seen()) >= n })
	return e.seen()
}

func jq(query string) []obj { return []obj{{"name": "$JQ", "parameters": obj{"query": query}}} }

func equal[T comparable](t testing.TB, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %.1000s, want %.1000s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}
