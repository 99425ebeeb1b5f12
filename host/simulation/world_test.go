package simulation

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/lifecycle"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// setup is what a seed fixes for a whole schedule.
type setup struct {
	kind
	policy        pb.ErrorPolicy
	outputs       []string // "topic", then the sinks
	countsReturns bool
	// passing has the link kept between runs, as one of a non-durable subscription is.
	passing       bool
	alone         bool
	budget, room  int
	pollTimeoutMs int64
	longestDelay  time.Duration
}

// world is everything outside the host, and the record of what has happened there.
type world struct {
	setup
	t    *testing.T
	host *host // only the schedule's goroutine uses it

	mu          cond.Mutex
	random      *rand.Rand
	down        map[string]int // how many outages each peer is in
	queue       []*message
	links       []*link
	stored      lifecycle.Stored
	storedNotes []byte
	mended      bool // nothing is bad any more
	doubted     map[string]bool
	record
}

func newWorld(t *testing.T, k kind, seed uint64) *world {
	r := rand.New(rand.NewPCG(seed, 0))
	return &world{
		t: t, random: r, down: map[string]int{}, doubted: map[string]bool{}, record: newRecord(),
		setup: setup{
			kind: k, outputs: []string{"topic", "sinkA", "sinkB"}[:1+r.IntN(3)], countsReturns: r.IntN(2) == 0, passing: r.IntN(6) == 0, alone: r.IntN(2) == 0,
			policy: oneOf(r, pb.ErrorPolicy_ERROR_POLICY_PAUSE, pb.ErrorPolicy_ERROR_POLICY_DEAD_LETTER, pb.ErrorPolicy_ERROR_POLICY_DISCARD),
			budget: oneOf(r, 1, 300, 1<<20), room: oneOf(r, 1, 600, 1<<20), pollTimeoutMs: oneOf[int64](r, 4000, 300_000),
			longestDelay: oneOf(r, 0, 200*time.Microsecond, 50*time.Millisecond),
		},
	}
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func locked[T any](w *world, read func() T) T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return read()
}

func (w *world) draw(n int) int { return locked(w, func() int { return w.random.IntN(n) }) }

func (w *world) fail(format string, args ...any) {
	w.t.Errorf("%s: %s", time.Now().Format("04:05.000"), fmt.Sprintf(format, args...))
}

// trace shows what happens, for a look at one schedule.
func (w *world) trace(what ...any) {
	if *schedules == 1 {
		w.t.Log(time.Now().Format("04:05.000"), what)
	}
}

// delay is the time that a call takes.
func (w *world) delay(ctx context.Context) error {
	select {
	case <-time.After(time.Duration(w.draw(int(w.longestDelay) + 1))):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// publish puts a few new messages on the queue. Some are bad, split, skipped, worn or alike.
func (w *world) publish() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for range 1 + w.random.IntN(8) {
		m := &message{}
		for i := range oneOf(w.random, 1, 1, 1, 1, 2, 3, 0) {
			document := fmt.Sprintf("%03d.%d", w.messages, i)
			if w.random.IntN(10) == 0 {
				document += oneOf(w.random, "!", "!", "?") + oneOf(w.random, append(slices.Clone(w.outputs[1:]), "converter")...)
			}
			m.documents = append(m.documents, document)
		}
		if m.Value = strings.Join(m.documents, " "); w.envelopes && len(m.documents) > 1 && w.random.IntN(2) == 0 {
			var documents []map[string]string
			for _, document := range m.documents {
				documents = append(documents, map[string]string{"body": document})
			}
			m.Value, m.Data = nil, [][]byte{must(json.Marshal(map[string]any{"format": 1, "documents": documents}))}
			m.Properties, w.enveloped = &amqp.MessageProperties{ContentType: new("application/vnd.sluice.documents+json")}, true
		}
		if w.countsReturns && w.random.IntN(12) == 0 {
			m.returns = 10 + w.random.IntN(8)
		}
		for range oneOf(w.random, 1, 1, 1, 1, 1, 1, 1, 2) {
			w.queue = append(w.queue, new(*m))
			w.sent(m)
		}
	}
	w.dispatch()
}

// announce tells the host of what is stored about its service.
func (w *world) announce() {
	w.host.machine.Send(locked(w, func() lifecycle.Stored { return w.stored }))
}
