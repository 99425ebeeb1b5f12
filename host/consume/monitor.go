package consume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-gateway/sluice/host/cond"
)

// Counts are of a service's messages on this host. Each received one is in exactly one of the next five, unless a service
// plugin has made several of it.
type Counts struct {
	Received  int64 `json:"received"`
	Published int64 `json:"published"`
	Failed    int64 `json:"failed"`
	Skipped   int64 `json:"skipped"`
	InFlight  int64 `json:"inFlight"`
	// Returned ones have gone back to the broker, and have yet to come again. Each that does is Redelivered, and is not
	// received a second time.
	Returned    int64 `json:"returned"`
	Redelivered int64 `json:"redelivered"`
	// Outdated counts the published ones whose topic has kept a newer value.
	Outdated int64 `json:"outdated"`
	// Halted is 1 while Failed counts the message that has paused the service, which may yet succeed.
	Halted int64 `json:"-"`
}

// Monitor is what can be seen of a service's engines from outside.
type Monitor struct {
	Log     hclog.Logger
	Latency prometheus.Observer
	// Changed is called when an outage starts or ceases to count as a disconnection.
	Changed func()

	mu        cond.Mutex
	counts    Counts
	holds     []*shownHold // the oldest first
	taps      []*tap
	lastWarns map[string]time.Time
}

// shownHold is a hold as the status has it. What changes does so under Monitor.mu.
type shownHold struct {
	since     time.Time
	held      *Held // nil if no one message is held
	unmovable bool
	cancel    context.CancelCauseFunc

	err      error
	attempts int
	long     bool // it is an outage, and has outlasted the publication retries
}

// Counts gives the counts of one moment.
func (m *Monitor) Counts() Counts {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.counts
	c.Halted = min(c.Halted, c.Returned)
	c.Failed, c.Returned = c.Failed+c.Halted, c.Returned-c.Halted
	return c
}

func (m *Monitor) count(change func(*Counts)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.counts)
}

// arrived counts deliveries, of which some may have been delivered before.
func (m *Monitor) arrived(n, maybeAgain int) {
	m.count(func(c *Counts) {
		again := min(int64(maybeAgain), c.Returned)
		c.Received += int64(n) - again
		c.InFlight, c.Returned, c.Redelivered = c.InFlight+int64(n), c.Returned-again, c.Redelivered+again
	})
}

func (m *Monitor) returned(n int) {
	m.count(func(c *Counts) { c.InFlight, c.Returned = c.InFlight-int64(n), c.Returned+int64(n) })
}

func (m *Monitor) halted()  { m.count(func(c *Counts) { c.Halted = 1 }) }
func (m *Monitor) resumed() { m.count(func(c *Counts) { c.Halted = 0 }) }

func (m *Monitor) settled(entries []*entry) {
	m.count(func(c *Counts) {
		c.InFlight -= int64(len(entries))
		for _, e := range entries {
			for t := range e.outcomes() {
				switch {
				case t.Failed():
					c.Failed++
				case t.skipped():
					c.Skipped++
				case t.Outdated:
					c.Outdated++
					fallthrough
				default:
					c.Published++
				}
			}
		}
	})
}

// skipped includes a message that its service plugin has settled without having it processed.
func (t *task) skipped() bool { return !t.processed || t.Skipped() }

func (m *Monitor) observe(safe []*entry) {
	now := time.Now()
	for _, e := range safe {
		m.Latency.Observe(now.Sub(e.Origin.Arrived).Seconds())
	}
}

// Holding gives why messages are held, if any are: the oldest cause, its message if it has one, and whether some outage
// counts as a disconnection yet.
func (m *Monitor) Holding() (held *Held, long bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.holds) == 0 {
		return nil, false, nil
	}
	oldest := m.holds[0]
	if oldest.held != nil {
		held = new(*oldest.held)
		held.Error, held.Attempts = oldest.err.Error(), oldest.attempts
	}
	return held, slices.ContainsFunc(m.holds, func(h *shownHold) bool { return h.long }), oldest.err
}

// ErrNotHeld says that no message of an id is held.
var ErrNotHeld = errors.New("not held")

// MoveAside has a held message dead-lettered, and returns once it is held no longer.
func (m *Monitor) MoveAside(ctx context.Context, id string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.IndexFunc(m.holds, func(h *shownHold) bool { return h.held != nil && h.held.ID == id })
	if i < 0 {
		return ErrNotHeld
	}
	h := m.holds[i]
	if h.unmovable {
		return fmt.Errorf("dead-lettering the message would not help: %w", h.err)
	}
	h.cancel(errMovedAside)
	return m.mu.Wait(ctx, func() bool { return !slices.Contains(m.holds, h) })
}

func (m *Monitor) showHold(h *shownHold, err error, outage, long bool) {
	m.mu.Lock()
	if h.err == nil {
		m.holds = append(m.holds, h)
	}
	changed := long != h.long
	h.err, h.long, h.attempts = err, long, h.attempts+1
	m.mu.Unlock()
	if outage {
		m.Warn("holding messages until an outage is over", "error", err)
	}
	if changed {
		m.Changed()
	}
}

func (m *Monitor) hideHold(h *shownHold, succeeded bool) {
	last := false
	m.mu.Change(func() {
		m.holds = slices.DeleteFunc(m.holds, func(other *shownHold) bool { return other == h })
		last = len(m.holds) == 0
	})
	if h.long {
		if last && succeeded {
			m.Log.Info("the outage is over")
		}
		m.Changed()
	}
}

// Warn logs each kind of warning once a minute at most, so that trouble is a few lines and not a flood. It tells
// whether it did.
func (m *Monitor) Warn(text string, args ...any) bool {
	m.mu.Lock()
	due := time.Since(m.lastWarns[text]) > time.Minute
	if due {
		if m.lastWarns == nil {
			m.lastWarns = map[string]time.Time{}
		}
		m.lastWarns[text] = time.Now()
	}
	m.mu.Unlock()
	if due {
		m.Log.Warn(text, args...)
	}
	return due
}
