package lifecycle

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/failure"
)

// refusalDelay is the least wait after a refusal, which lasts until somebody has changed the broker.
const refusalDelay = 5 * time.Second

// Worker does the work of the phases, one at a time. A ctx ends when its phase is interrupted.
type Worker interface {
	AwaitPredecessor()
	// Configure replaces the components, if there are any. It may give an InvalidError.
	Configure(ctx context.Context) error
	// Connect starts a run, or gives ErrStandby.
	Connect(ctx context.Context) error
	AwaitLease(ctx context.Context) error
	// Run returns when ctx ends, or with the error that ends the run.
	Run(ctx context.Context) error
	// Stop ends the run, and gives the error that it has ended for. That may be a *Fault.
	Stop() error
	// Rest gives up what a service does not keep while it is Retrying or Pausing.
	Rest()
	End(why error)
}

// Machine keeps one service's State. It is safe for concurrent use.
type Machine struct {
	mu        cond.Mutex
	state     State
	interrupt context.CancelFunc
}

// NewMachine makes a machine that is Waiting.
func NewMachine(startPaused bool, maxFailures *int) *Machine {
	return &Machine{state: State{Phase: Waiting, Pending: true, StartPaused: startPaused, MaxFailures: maxFailures}, interrupt: func() {}}
}

// State gives the state of one moment.
func (m *Machine) State() State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state
}

// Send takes a step. It never waits for the worker.
func (m *Machine) Send(e Event) {
	m.mu.Change(func() {
		if m.state = Step(m.state, e); m.state.Interrupted {
			m.interrupt()
		}
	})
}

// Await returns once no change is pending, or ctx has ended.
func (m *Machine) Await(ctx context.Context) {
	_ = m.mu.Await(ctx, func() bool { return !m.state.Pending })
}

// Run has w work until the service has ended. It waits from firstDelay to longestDelay between attempts.
func (m *Machine) Run(w Worker, firstDelay, longestDelay time.Duration) {
	delays := &backoff.ExponentialBackOff{InitialInterval: firstDelay, MaxInterval: longestDelay, Multiplier: 2, RandomizationFactor: 0.1}
	for {
		ctx, interrupt := context.WithCancel(context.Background())
		m.mu.Lock()
		s := m.state
		if m.interrupt = interrupt; s.Interrupted {
			interrupt()
		}
		m.mu.Unlock()
		began := time.Now()
		err := work(ctx, w, s, delays)
		interrupt()
		if s.Phase == Ended {
			return
		}
		m.Send(Done{err, time.Since(began)})
	}
}

func work(ctx context.Context, w Worker, s State, delays backoff.BackOff) error {
	switch s.Phase {
	case Waiting:
		w.AwaitPredecessor()
	case Configuring:
		return w.Configure(ctx)
	case Connecting:
		return w.Connect(ctx)
	case Standby:
		return w.AwaitLease(ctx)
	case Running:
		return w.Run(ctx)
	case Stopping:
		return w.Stop()
	case Retrying:
		if w.Rest(); s.Retries == 1 {
			delays.Reset()
		}
		delay := delays.NextBackOff()
		if failure.KindOf(s.Trouble) == failure.Refusal {
			delay = max(delay, refusalDelay)
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	case Pausing:
		w.Rest()
	case Paused:
		<-ctx.Done()
	case Ended:
		w.End(s.End)
	}
	return nil
}
