package consume

import (
	"time"

	"github.com/sluice-gateway/sluice/host/pipeline"
)

const (
	// maxWindow keeps the broker sending while a batch is converted and others are stored. RabbitMQ spends more on each
	// message when more are unsettled.
	maxWindow = outletCount + pipeline.BatchCount
	// windowGrowth is the credit that each success adds.
	windowGrowth = 4
	// slowTrip is how long a message may be in flight before the window counts as too wide. A slow sink then keeps few
	// messages from other consumers, and a stop has little to finish.
	slowTrip = 2 * time.Second
)

// window is how many messages a consumer that keeps their order may have in flight. It starts at 1 and grows with
// success, because some brokers count every return against a limit, also for messages that were only waiting.
type window struct {
	size int
	// loneTrip is how long one message took alone. A sink that is slow to answer may still take many at once.
	loneTrip time.Duration
}

// adjust follows n messages that have passed the pipeline, the last of them in the time trip.
func (w *window) adjust(n int, trip time.Duration) {
	if w.size == 1 {
		w.loneTrip = trip
	}
	if trip > max(slowTrip, 2*w.loneTrip) {
		w.size = max(w.size/2, 1)
	} else {
		w.size = min(w.size+windowGrowth*n, maxWindow)
	}
}

// starved tells whether keeping n messages back would hold the broker up. It needs c.mu.
func (c *Consumer) starved(n int) bool { return 2*n >= c.window.size || c.source.Link.Full() }
