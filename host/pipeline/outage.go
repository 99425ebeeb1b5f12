package pipeline

import (
	"context"
	"errors"
	"time"
)

// errStopping ends a wait because the run is stopping. What was waiting returns to the broker.
var errStopping = errors.New("the service is stopping")

// firstRetry is short because most outages are a plugin being started again.
const firstRetry = 20 * time.Millisecond

// hold repeats try until it succeeds. Its messages stay unsettled meanwhile, so the consumer gets no more credit.
func (p *Pipeline) hold(ctx context.Context, try func() error) error {
	err := try()
	if err == nil {
		return nil
	}
	began := time.Now()
	patience := float64(p.Service.PublicationRetries) * p.Service.RetryInterval.Seconds() // may be too long for a Duration
	longest := max(p.Service.RetryInterval, firstRetry)
	o := &outage{}
	defer p.Monitor.endOutage(o)
	for delay := firstRetry; err != nil; delay = min(2*delay, longest) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		p.Monitor.reportOutage(o, err, time.Since(began).Seconds() >= patience)
		if err := p.sleep(ctx, delay); err != nil {
			return err
		}
		err = try()
	}
	o.over = true
	return nil
}

func (p *Pipeline) sleep(ctx context.Context, delay time.Duration) error {
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-p.Stopping.Done():
		return errStopping
	}
}
