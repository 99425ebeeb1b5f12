package pipeline

import "time"

// This file gives the broker credit, which is the backpressure.

const (
	// maxWindow keeps the broker sending while a batch is converted and others are stored. RabbitMQ spends more on each
	// message when more are unsettled.
	maxWindow = handoverCount + batchCount
	// windowGrowth is the credit that each success adds.
	windowGrowth = 4
	// slowTrip is how long a message may be in flight before the window counts as too wide. A slow sink then keeps few
	// messages from other consumers, and a stop has little to finish.
	slowTrip = 2 * time.Second
)

// flow starts or ends the topping up of credit.
func (s *Source) flow(on bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flowing = on
	return s.topUp()
}

func (s *Source) topUp() error {
	if !s.flowing {
		return nil
	}
	return s.consumer.Want(max(s.window-len(s.unsettled), 0))
}

// ask gives credit for up to n messages, and says for how many.
func (s *Source) ask(n int) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n = min(n, s.window)
	return n, s.consumer.Want(n)
}

// adjust sizes the window by how long jobs took to become safe.
func (s *Source) adjust(jobs []*Job) {
	if len(jobs) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	trip := time.Since(jobs[len(jobs)-1].origin.Arrived)
	if s.window == 1 {
		s.loneTrip = trip
	}
	if trip > max(slowTrip, 2*s.loneTrip) {
		s.window = max(s.window/2, 1)
	} else {
		s.window = min(s.window+windowGrowth*len(jobs), maxWindow)
	}
}

// starved tells whether keeping n messages back would hold the broker up.
func (s *Source) starved(n int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return 2*n >= s.window || s.consumer.Full()
}
