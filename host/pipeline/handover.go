package pipeline

import (
	"context"
	"sync"
	"time"
)

const (
	// handoverCount is how many jobs may wait for the outlet. Each commit has a fixed cost, so it takes several batches.
	handoverCount = 2 * batchCount
	// gatherTime is how long arrivals may gather while the outlet is busy anyway, since a plugin call has one too.
	gatherTime = 5 * time.Millisecond
)

// handover is the converted jobs that wait for the outlet, which takes all of them at once. So a commit grows while the
// one before it is synced.
type handover struct {
	mu    sync.Mutex
	jobs  []*Job
	bytes int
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
	full := len(h.jobs) >= handoverCount || h.bytes >= 2*batchBytes
	h.mu.Unlock()
	signal(h.filled)
	var gathered <-chan time.Time
	switch {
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

func (h *handover) take() (jobs []*Job) {
	h.mu.Lock()
	defer h.mu.Unlock()
	jobs, h.jobs, h.bytes = h.jobs, nil, 0
	return jobs
}
