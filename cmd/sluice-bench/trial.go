package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

// patience is how long a trial may go without progress.
const patience = time.Minute

// A trial is one contender's turn. It owns a directory, queues and processes, all of which end with it.
type trial struct {
	ctx    context.Context
	fail   context.CancelCauseFunc // for goroutines and processes to end the trial with their error
	broker *broker
	load   load
	dir    string
	queue  string

	started   time.Time
	processes []*process // those whose CPU and memory count; with none, the contender is this process
	cleanups  []func() error
	result    result
}

func runTrial(ctx context.Context, b *broker, l load, c contender) (result, error) {
	dir, err := os.MkdirTemp("", "sluice-bench-")
	if err != nil {
		return result{}, err
	}
	defer os.RemoveAll(dir)

	t := &trial{broker: b, load: l, dir: dir}
	t.ctx, t.fail = context.WithCancelCause(ctx)
	if t.queue, err = t.newQueue(); err == nil {
		err = c.run(t)
	}
	if cause := context.Cause(t.ctx); cause != nil {
		err = cause
	}
	t.fail(nil)
	for _, cleanup := range slices.Backward(t.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return t.result, err
}

func (t *trial) cleanup(f func() error) { t.cleanups = append(t.cleanups, f) }

// background runs f until it returns or the trial ends. Its error fails the trial.
func (t *trial) background(f func() error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := f(); err != nil {
			t.fail(err)
		}
	}()
	t.cleanup(func() error { <-done; return nil })
}

func (t *trial) note(format string, value float64) {
	t.result.notes = append(t.result.notes, note{format, value})
}

func (t *trial) sleep(d time.Duration) error {
	select {
	case <-t.ctx.Done():
		return context.Cause(t.ctx)
	case <-time.After(d):
		return nil
	}
}

// retry calls f until it succeeds.
func (t *trial) retry(f func() error) error {
	deadline := time.Now().Add(patience)
	for {
		err := f()
		if err == nil || time.Now().After(deadline) || t.sleep(10*time.Millisecond) != nil {
			return err
		}
	}
}

// A mark is the state of the clocks when count messages had arrived.
type mark struct {
	count  int
	time   time.Time
	own    usage
	broker usage
}

func (t *trial) mark(count int) mark {
	m := mark{count: count, time: time.Now(), broker: usageOf(t.broker.pid)}
	if len(t.processes) == 0 {
		m.own.cpu = usageOf(os.Getpid()).cpu // Our peak is that of all trials so far.
	}
	for _, p := range t.processes {
		m.own.add(usageOf(p.cmd.Process.Pid))
	}
	return m
}

func (t *trial) record(from, to mark) {
	n := float64(to.count - from.count)
	t.result.rate = n / to.time.Sub(from.time).Seconds()
	t.result.cpu = (to.own.cpu - from.own.cpu) * 1e6 / n
	t.result.brokerCPU = (to.broker.cpu - from.broker.cpu) * 1e6 / n
	t.result.peak = to.own.peak / 1e6
}

// measure records the cost of the n messages that work handles.
func (t *trial) measure(n int, work func() error) error {
	from := t.mark(0)
	if err := work(); err != nil {
		return err
	}
	t.record(from, t.mark(n))
	return nil
}

// follow records the cost of the messages from the first that arrived has counted to the last.
func (t *trial) follow(total int, arrived func() (int, error)) error {
	from := mark{time: t.started, broker: usageOf(t.broker.pid)} // stands if all are there at the first look
	err := t.await(total, func() (int, error) {
		n, err := arrived()
		if from.count == 0 && 0 < n && n < total {
			from = t.mark(n)
		}
		return n, err
	})
	if err == nil {
		t.record(from, t.mark(total))
	}
	return err
}

// await returns when arrived has counted total. Asking costs the contender CPU, so it asks often only where the moment
// matters: before the first message and near the last.
func (t *trial) await(total int, arrived func() (int, error)) error {
	const soonest, latest = 2 * time.Millisecond, 250 * time.Millisecond
	last, moved, pause := 0, time.Now(), soonest
	for {
		n, err := arrived()
		switch {
		case err != nil:
			return err
		case n == total:
			return nil
		case n > total:
			return fmt.Errorf("%d messages arrived, but only %d were sent", n, total)
		case n > last:
			remaining := time.Since(moved) / time.Duration(n-last) * time.Duration(total-n)
			pause = min(max(remaining/3, soonest), 2*pause, latest)
			last, moved = n, time.Now()
		case time.Since(moved) > patience:
			return fmt.Errorf("stuck for %v with %d of %d messages", patience, n, total)
		}
		if err := t.sleep(pause); err != nil {
			return err
		}
	}
}

// noteLatencies adds the median and the 99th percentile.
func (t *trial) noteLatencies(latencies []time.Duration) {
	slices.Sort(latencies)
	t.note("p50 %s ms", milliseconds(latencies[len(latencies)/2]))
	t.note("p99 %s ms", milliseconds(latencies[len(latencies)*99/100]))
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }
