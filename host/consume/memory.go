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
	// lent is the size of the results that a service plugin has. Waiting for those could be waiting for the caller itself.
	lent int
}

// convert runs a call to the chain once there is room, and charges the tasks for what it has made. Tasks that have begun
// never wait, since what takes up the room may be waiting for them.
func (m *memory) convert(waiting context.Context, tasks []*task, call func(room int)) error {
	begun := slices.ContainsFunc(tasks, (*task).Begun)
	m.mu.Lock()
	if err := m.mu.Wait(waiting, func() bool { return begun || m.used+m.reserved < m.room }); err != nil {
		m.mu.Unlock()
		return err
	}
	room, reserved := m.room-m.used-m.reserved, m.estimate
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

func (m *memory) discharge(tasks ...*task) {
	freed := 0
	for _, t := range tasks {
		freed, t.charged = freed+t.charged, 0
	}
	if freed > 0 {
		m.mu.Change(func() { m.used -= freed })
	}
}

func (m *memory) lend(bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lent += bytes
}

func (m *memory) full() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lent >= m.room
}
