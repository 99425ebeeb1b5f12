package pipeline

import (
	"context"
	"sync"
	"time"
)

const (
	// handoverCount is how many jobs may wait for the outlet. Each commit has a fixed cost, so it takes several batches.
	handoverCount = 3 * batchCount
	// gatherTime is how long arrivals may gather while the outlet is busy anyway, since a plugin call has one too.
	gatherTime = 5 * time.Millisecond
	// Once the outlet has taken busyCount jobs at a time, it may wait up to lingerTime for its next commit to grow. A
	// lighter flow never waits.
	busyCount  = batchCount / 4
	lingerTime = 10 * time.Millisecond
)

// handover is the converted jobs that wait for the outlet, which takes all of them at once. So a commit grows while the
// one before it is synced.
type handover struct {
	mu    sync.Mutex
	jobs  []*Job
	bytes int
	taken int // by the latest take, which alone uses it
	// filled and hungry each have room for one signal: there are jobs, and the outlet has come back for more.
	filled, hungry chan struct{}
}

func newHandover() *handover {
	return &handover{filled: make(chan struct{}, 1), hungry: make(chan struct{}, 1)}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// put adds jobs, and returns when it is worth converting more.
func (h *handover) put(ctx context.Context, jobs []*Job) error {
	bytes := 0
	for _, j := range jobs {
		bytes += j.size()
	}
	select {
	case <-h.hungry: // from before these jobs, so it says nothing about now
	default:
	}
	h.mu.Lock()
	h.jobs, h.bytes = append(h.jobs, jobs...), h.bytes+bytes
	h.mu.Unlock()
	signal(h.filled)
	var gathered <-chan time.Time
	switch _, full := h.waiting(); {
	case full:
	case len(jobs) == batchCount || bytes >= batchBytes/2:
		return nil
	default:
		gathered = time.After(gatherTime)
	}
	select {
	case <-h.hungry:
	case <-gathered:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (h *handover) waiting() (n int, full bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.jobs), len(h.jobs) >= handoverCount || h.bytes >= 2*batchBytes
}

// take gives all the jobs that wait. In a busy flow it first lingers, until enough is true of their number.
func (h *handover) take(enough func(n int) bool) (jobs []*Job) {
	if h.taken >= busyCount {
		h.linger(enough)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	jobs, h.jobs, h.bytes, h.taken = h.jobs, nil, 0, len(h.jobs)
	return jobs
}

func (h *handover) linger(enough func(n int) bool) {
	for over, open := time.After(lingerTime), true; open; {
		if n, full := h.waiting(); full || enough(n) {
			return
		}
		select {
		case _, open = <-h.filled:
		case <-over:
			return
		}
	}
}
