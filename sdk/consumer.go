package sdk

import (
	"context"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Consumer is an open source. It lasts as long as the Run that opened it.
type Consumer struct {
	host *Host
	id   uint64
}

// Settling says when Pump tells the broker. No mode does so before a message is safe.
type Settling = pb.Settling

// The modes of settling.
const (
	SettleEach  = pb.Settling_SETTLING_EACH  // as soon as a message is safe
	SettleBatch = pb.Settling_SETTLING_BATCH // once a whole batch is safe
	SettleLazy  = pb.Settling_SETTLING_LAZY  // now and then
)

// PumpOptions steer Pump.
type PumpOptions struct {
	Settling Settling
	// Limit takes at most this many of the messages that are waiting now. 0 goes on until the run stops.
	Limit uint32
	// Timeout, with a Limit, gives up and returns what is unfinished to the broker. 0 never does.
	Timeout time.Duration
}

// Pump has the host take messages through the pipeline and settle them. No body enters this process.
func (c *Consumer) Pump(options PumpOptions) error {
	_, err := c.host.client.Pump(context.Background(), &pb.PumpRequest{
		Run: c.host.run, Consumer: c.id, Settling: options.Settling, Limit: options.Limit, TimeoutMs: options.Timeout.Milliseconds(),
	})
	return fromStatus(err)
}

// Forever as FetchOptions.Wait waits until a message comes or the run stops.
const Forever = -time.Millisecond

// Milliseconds gives a parameter such as timeoutMs as a duration. A huge number gives a century, and never overflows.
func Milliseconds(n int64) time.Duration { return pb.Milliseconds(n) }

// FetchOptions steer Fetch.
type FetchOptions struct {
	Max uint32
	// Wait is how long to wait for the first message. 0 takes only what is waiting.
	Wait time.Duration
	// Bodies asks for each Delivery.Message.
	Bodies bool
	// OnlyMediaType limits Bodies to messages of one media type. The others cost no crossing.
	OnlyMediaType string
	// KeepCredit promises another Fetch at once, so the broker may go on sending up to Max.
	KeepCredit bool
}

// Fetch takes messages, which the caller has to settle or release. It gives none once the run is stopping. full says
// that the service's share of memory is used up until something is settled. Make one call at a time.
func (c *Consumer) Fetch(options FetchOptions) (deliveries []*Delivery, full bool, err error) {
	response, err := c.host.client.Fetch(context.Background(), &pb.FetchRequest{
		Run: c.host.run, Consumer: c.id, Max: options.Max, WaitMs: options.Wait.Milliseconds(), KeepCredit: options.KeepCredit,
		Bodies: options.Bodies, OnlyMediaType: options.OnlyMediaType,
	})
	for _, d := range response.GetDeliveries() {
		deliveries = append(deliveries, fetched(d))
	}
	return deliveries, response.GetFull(), fromStatus(err)
}
