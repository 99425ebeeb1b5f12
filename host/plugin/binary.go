package plugin

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
)

const (
	// linger keeps an unused process for a moment: after discovery, and when a service restarts, a use is close behind.
	linger = time.Second
	// steady is how long a process must have lived for its end not to count as part of a crash loop.
	steady = 10 * time.Second
	// restartWait is how long a call waits for a new process before it reports an outage.
	restartWait = 3 * time.Second
)

// binary is one path in a plugin directory.
type binary struct {
	registry *Registry
	path     string
	log      hclog.Logger
	// trials bounds the private processes that one crash starts.
	trials chan struct{}
	// lines paces the output of all its processes.
	lines *rate.Limiter

	// swapping is held while a version is being put in service, and guards previous.
	swapping sync.Mutex
	// previous is the version that served in the host's last run, while its successor is on probation.
	previous *program

	mu sync.Mutex
	state
	loader
	changed chan struct{} // closed and replaced whenever state or instances change
	// instances are all uses, including those whose first Configure is under way.
	instances map[*Instance]struct{}
}

// state is the part of a binary that others read.
type state struct {
	program *program // nil until a version has worked
	process *process // nil while unused or down
	// down is why there is no process although one is wanted.
	down error
	// refused is why the file is not the program.
	refused            error
	removed, forgotten bool
	restarts           int
	lastSwap           time.Time
}

func newBinary(r *Registry, path string) *binary {
	b := &binary{
		registry: r, path: path, log: r.log.Named(filepath.Base(path)), trials: make(chan struct{}, 4),
		lines: rate.NewLimiter(linesPerSecond, lineBurst), changed: make(chan struct{}), instances: map[*Instance]struct{}{},
	}
	r.spawn(b.supervise)
	return b
}

func (b *binary) snapshot() state {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.state
}

// update changes the binary, and wakes whoever waits on it.
func (b *binary) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	b.wake()
}

func (b *binary) wake() {
	close(b.changed)
	b.changed = make(chan struct{})
}

// supervise keeps a process running exactly while the binary is in use.
func (b *binary) supervise() {
	delays := backoff.ExponentialBackOff{InitialInterval: 25 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.2, MaxInterval: 5 * time.Second}
	var notBefore time.Time
	for ctx := b.registry.ctx; ctx.Err() == nil; {
		b.mu.Lock()
		s, used, changed := b.state, len(b.instances) > 0, b.changed
		b.mu.Unlock()
		var (
			failed       <-chan struct{}
			unused, stay <-chan time.Time
		)
		switch {
		case s.process == nil && s.forgotten:
			return
		case s.process == nil && used:
			stay = time.After(time.Until(notBefore))
		case s.process != nil:
			if failed = s.process.failed.Done(); !used {
				unused = time.After(linger)
			}
		}
		select {
		case <-stay:
			if !b.start(s.program) {
				notBefore = time.Now().Add(delays.NextBackOff())
			}
		case <-failed:
			if time.Since(s.process.started) > steady {
				delays.Reset()
			}
			notBefore = time.Now().Add(delays.NextBackOff())
			b.lose(s.process)
		case <-unused:
			b.update(func() {
				if b.process == s.process && len(b.instances) == 0 {
					b.process = nil
					s.process.retire()
				}
			})
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (b *binary) start(program *program) (started bool) {
	p, err := b.launch(b.registry.ctx, program)
	b.update(func() {
		switch {
		case b.program != program && err == nil: // a swap came first
			p.retire()
		case b.program != program:
		case err == nil:
			b.process, b.down = p, nil
		default:
			b.down = fmt.Errorf("it does not start: %w", err)
		}
	})
	return err == nil
}

// lose takes a failed process out of service.
func (b *binary) lose(p *process) {
	b.update(func() {
		if b.process == p {
			b.process = nil
			if len(b.instances) > 0 && b.registry.ctx.Err() == nil {
				b.restarts++
				b.down = p.fault()
				b.log.Warn("the plugin failed, and will be started again", "pid", p.child.pid, "cause", b.down)
			}
		}
	})
	// Other services finish their calls on a process that hangs on one.
	b.registry.spawn(func() {
		p.calls.Wait()
		p.child.kill()
	})
}

// acquire gives the shared process, waiting briefly for one that is being started. The caller marks the end of its
// call on p.calls.
func (b *binary) acquire(ctx context.Context, in *Instance) (*process, error) {
	var patience <-chan time.Time
	for {
		b.mu.Lock()
		p, down, changed := b.process, b.down, b.changed
		if p != nil && p.failed.Err() == nil {
			p.calls.Add(1)
			b.mu.Unlock()
			return p, nil
		}
		b.mu.Unlock()
		// A first start has its own time limit, and ends in a change either way.
		if patience == nil && down != nil {
			patience = time.After(restartWait)
		}
		select {
		case <-changed:
		case <-patience:
			return nil, b.outage(b.snapshot().down)
		case <-in.closed.Done():
			return nil, b.outage(errInstanceClosed)
		case <-b.registry.ctx.Done():
			return nil, b.outage(errClosed)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (b *binary) outage(cause error) error {
	if cause == nil {
		return fmt.Errorf("%s: %w", filepath.Base(b.path), ErrDown)
	}
	return fmt.Errorf("%s: %w: %w", filepath.Base(b.path), ErrDown, cause)
}
