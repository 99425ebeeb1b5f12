package consume

import (
	"context"
	"slices"

	"github.com/sluice-gateway/sluice/host/cond"
)

// firstCalls is how many calls to converters may be under way before the first has shown how much they make.
const firstCalls = 16

// memory bounds what converters have made and outputs have yet to take. The broker's window bounds only messages as they
// arrive, and a converter may unpack or split one into many times that.
type memory struct {
	mu   cond.Mutex
	room int
	used int
	// reserved is for the calls under way, which each get the estimate: about the most that one has made lately.
	reserved, estimate int
	// results is the size of those that have been made for a service plugin, until their messages are settled.
	results int
}

// convert runs a call to the chain once there is room, and charges the tasks for what it has made. Tasks that have begun
// never wait, since what takes up the room may be waiting for them. Nor does a service plugin's call wait for results,
// which that plugin may be holding, so they count only withResults.
func (m *memory) convert(ctx, stopping context.Context, tasks []*task, withResults bool, call func(room int)) error {
	free := func() int {
		if withResults {
			return m.room - m.used - m.reserved - m.results
		}
		return m.room - m.used - m.reserved
	}
	m.mu.Lock()
	if free() <= 0 && !slices.ContainsFunc(tasks, (*task).Begun) {
		waiting, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(stopping, cancel)()
		if err := m.mu.Wait(waiting, func() bool { return free() > 0 }); err != nil {
			m.mu.Unlock()
			return err
		}
	}
	room, reserved := free(), m.estimate
	m.reserved += reserved
	m.mu.Unlock()

	call(room)
	made := 0
	for _, t := range tasks {
		size := t.Size()
		made, t.charged = made+size-t.charged, size
	}
	m.mu.Change(func() {
		m.used, m.reserved, m.estimate = m.used+made, m.reserved-reserved, max(made, m.estimate/2)
	})
	return nil
}

// finish follows tasks that have passed the pipeline, and keep only their results.
func (m *memory) finish(tasks []*task) {
	freed, results := 0, 0
	for _, t := range tasks {
		freed, results, t.charged = freed+t.charged, results+t.resultBytes(), 0
	}
	m.add(-freed, results)
}

// forget follows entries that leave the ledger.
func (m *memory) forget(entries []*entry) {
	freed, results := 0, 0
	for _, e := range entries {
		freed, results = freed+e.charged, results+e.resultBytes()
		for _, t := range e.standIns {
			freed, results = freed+t.charged, results+t.resultBytes()
		}
	}
	m.add(-freed, -results)
}

func (m *memory) add(used, results int) {
	if used != 0 || results != 0 {
		m.mu.Change(func() { m.used, m.results = m.used+used, m.results+results })
	}
}

func (m *memory) full() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.results >= m.room
}

func (t *task) resultBytes() (n int) {
	for _, result := range t.results {
		n += len(result.Body)
	}
	return n
}
