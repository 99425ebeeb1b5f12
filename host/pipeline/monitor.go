package pipeline

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Monitor is what can be seen of a service's pipeline from outside. It outlives the service's runs.
type Monitor struct {
	Received, Published, Skipped, Failed, InFlight atomic.Int64

	Log     hclog.Logger
	Latency prometheus.Observer
	// Changed is called when an outage starts or ceases to count as a disconnection.
	Changed func()

	mu        sync.Mutex
	outages   []*outage
	taps      []*tap
	lastWarns map[string]time.Time
}

type outage struct {
	err  error
	long bool // it has outlasted the publication retries
	over bool // it ended well
}

// Outage gives the error that messages are held for, if any, and whether it counts as a disconnection yet.
func (m *Monitor) Outage() (long bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.outages) == 0 {
		return false, nil
	}
	return m.outages[0].long, m.outages[0].err
}

func (m *Monitor) reportOutage(o *outage, err error, long bool) {
	m.mu.Lock()
	if o.err == nil {
		m.outages = append(m.outages, o)
	}
	changed := long != o.long
	o.err, o.long = err, long
	m.mu.Unlock()
	m.Warn("holding messages until an outage is over", "error", err)
	if changed {
		m.Changed()
	}
}

func (m *Monitor) endOutage(o *outage) {
	m.mu.Lock()
	m.outages = slices.DeleteFunc(m.outages, func(other *outage) bool { return other == o })
	last := len(m.outages) == 0
	m.mu.Unlock()
	if o.long {
		if last && o.over {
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

// Sample is one message before and after the chain.
type Sample struct {
	Before *pb.Message // nil if the message cannot be read
	After  []*pb.Message
	Error  string
}

type tap struct {
	samples   chan Sample
	perSecond int
	second    time.Time // when the current second began
	taken     int       // in it
}

// Tap gives up to perSecond samples a second until ctx ends. A reader that falls behind misses samples and slows nothing.
func (m *Monitor) Tap(ctx context.Context, perSecond int) <-chan Sample {
	t := &tap{samples: make(chan Sample, 16), perSecond: perSecond}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.taps = append(m.taps, t)
	context.AfterFunc(ctx, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.taps = slices.DeleteFunc(m.taps, func(other *tap) bool { return other == t })
		close(t.samples)
	})
	return t.samples
}

// finished accounts for jobs whose fate is decided.
func (m *Monitor) finished(jobs []*Job) {
	now := time.Now()
	var failed, skipped int64
	for _, j := range jobs {
		switch {
		case j.failure != nil:
			failed++
		case len(j.parts) == 0:
			skipped++
		}
		m.Latency.Observe(now.Sub(j.origin.Arrived).Seconds())
	}
	m.Failed.Add(failed)
	m.Skipped.Add(skipped)
	m.Published.Add(int64(len(jobs)) - failed - skipped)

	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range m.taps {
		t.offer(jobs, now)
	}
}

func (t *tap) offer(jobs []*Job, now time.Time) {
	if now.Sub(t.second) >= time.Second {
		t.second, t.taken = now, 0
	}
	for _, j := range jobs {
		if t.taken >= t.perSecond || len(t.samples) == cap(t.samples) {
			return
		}
		sample := Sample{Before: j.Input(), Error: j.failure.GetReason()}
		if j.failure == nil {
			sample.After = j.output(pb.AllSections)
		}
		t.samples <- sample
		t.taken++
	}
}
