package consume

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/cenkalti/backoff/v5"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	// firstRetry is short because most outages are a plugin being started again.
	firstRetry = 20 * time.Millisecond
	// shownBytes bounds the body of a held message that is shown.
	shownBytes = 64 << 10
)

// Held is the message that a service is paused on, or is waiting to try again.
type Held struct {
	// ID names it, for moving it aside.
	ID    string    `json:"id"`
	Since time.Time `json:"since"`
	Error string    `json:"error"`
	// Attempts counts those since it was delivered, whatever they met.
	Attempts int `json:"attempts"`
	// Size is that of its body. Message has only the start of a long one, and is nil if the message cannot be read.
	Size    int         `json:"size"`
	Message *pb.Message `json:"-"`
}

func heldOf(t *task) *Held {
	h := &Held{ID: t.entry.identity(), Since: time.Now(), Size: len(t.Body()), Message: t.Input()}
	if h.Message != nil {
		h.Message.Body = cutBody(h.Message.Body)
	}
	return h
}

// cutBody keeps text valid.
func cutBody(body []byte) []byte {
	end := min(len(body), shownBytes)
	for end < len(body) && end > shownBytes-utf8.UTFMax && !utf8.RuneStart(body[end]) {
		end--
	}
	return bytes.Clone(body[:end])
}

// hold is the engine's one way to wait before trying again. It backs off, shows the cause and the message in the
// service's status, and lets an operator move that message aside.
type hold struct {
	engine *Engine
	// unmovable is set where dead-lettering the message would meet the same trouble.
	unmovable bool

	shown  *shownHold // nil until the first wait
	delays *backoff.ExponentialBackOff
	// ctx also ends when the message is moved aside.
	ctx context.Context
}

// errMovedAside is the cause of a hold's ctx.
var errMovedAside = errors.New("moved aside by an operator")

func (h *hold) active() bool { return h.shown != nil }

// during gives the context for the next attempt, which an operator need not wait for.
func (h *hold) during(ctx context.Context) context.Context {
	if h.active() {
		return h.ctx
	}
	return ctx
}

// wait follows an attempt that cause has ended, at a task or at none. With a delay of 0 it backs off. It returns nil when
// it is time to try again, or when the task has been moved aside.
func (h *hold) wait(ctx context.Context, t *task, cause error, delay time.Duration) error {
	e := h.engine
	if e.stopping.Err() != nil {
		return ErrStopping
	}
	if !h.active() {
		h.shown = &shownHold{since: time.Now()}
		h.delays = &backoff.ExponentialBackOff{InitialInterval: firstRetry, Multiplier: 2, MaxInterval: max(e.Service.RetryInterval, firstRetry)}
		h.ctx, h.shown.cancel = context.WithCancelCause(ctx)
		if h.shown.unmovable = h.unmovable; t != nil {
			h.shown.held = heldOf(t)
		}
	}
	kind := failure.KindOf(cause)
	outage := kind == failure.Outage || kind == failure.Refusal
	patience := float64(e.Service.PublicationRetries) * e.Service.RetryInterval.Seconds() // may be too long for a Duration
	e.Monitor.showHold(h.shown, cause, outage, outage && time.Since(h.shown.since).Seconds() >= patience)
	if delay == 0 {
		delay = h.delays.NextBackOff()
	}
	select {
	case <-time.After(delay):
	case <-h.ctx.Done():
		return context.Cause(ctx)
	case <-e.stopping.Done():
		if h.movedAside() == nil {
			return ErrStopping
		}
	}
	return nil
}

// movedAside gives the reason for the dead letter, if an operator has asked for one.
func (h *hold) movedAside() error {
	if !h.active() || !errors.Is(context.Cause(h.ctx), errMovedAside) {
		return nil
	}
	return fmt.Errorf("%w, after: %w", errMovedAside, h.shown.err)
}

// end makes the hold as it was before its first wait.
func (h *hold) end() {
	if h.active() {
		h.engine.Monitor.hideHold(h.shown, h.engine.stopping.Err() == nil && h.ctx.Err() == nil)
		h.shown.cancel(nil)
		h.shown = nil
	}
}

// persist repeats an attempt until it gives no error. The attempt names the task that it could not get past, or none.
// Unless moveAside is nil, an operator may have that called for the task.
func (e *Engine) persist(ctx context.Context, attempt func(context.Context) (*task, error), moveAside func(*task, error)) error {
	h := hold{engine: e, unmovable: moveAside == nil}
	defer h.end()
	var held *task
	for {
		t, err := attempt(h.during(ctx))
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case t != held:
			h.end()
		}
		if held = t; h.movedAside() == nil {
			if err := h.wait(ctx, t, failure.Outage.Mark(err), failure.RetryAfter(err)); err != nil {
				return err
			}
		}
		if reason := h.movedAside(); reason != nil {
			moveAside(t, reason)
			h.end()
		}
	}
}
