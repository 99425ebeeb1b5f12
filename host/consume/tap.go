package consume

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
)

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

// sample offers tasks that have just passed the pipeline.
func (m *Monitor) sample(tasks []*task) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range m.taps {
		t.offer(tasks)
	}
}

func (t *tap) offer(tasks []*task) {
	if now := time.Now(); now.Sub(t.second) >= time.Second {
		t.second, t.taken = now, 0
	}
	for _, task := range tasks {
		if t.taken >= t.perSecond || len(t.samples) == cap(t.samples) {
			return
		}
		sample := Sample{Before: task.Input()}
		if _, err := task.Failure(); err != nil {
			sample.Error = err.Error()
		} else {
			sample.After = task.Output(pb.AllSections)
		}
		t.samples <- sample
		t.taken++
	}
}
