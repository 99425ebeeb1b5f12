package plugin

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// When the shared process fails, any message of any call in flight may be the cause, or none. So each of those calls
// goes on in a process of its own, one message at a time, where a failure can be traced to one message and hurts
// nobody else.

const (
	// isolationTime is how long a group keeps to its own process after a message has been blamed: more may follow.
	isolationTime = time.Minute
	// A call that goes one message at a time answers with what it has after this long.
	singlyFor = 10 * time.Second
	// idleStep lengthens the idle time before each further attempt.
	idleStep = 50 * time.Millisecond
	// maxBlamedInARow is how many different messages in a row may be blamed. With one more, it is the plugin that is
	// broken, and blaming on would hand the whole queue to the error policy.
	maxBlamedInARow = 10
)

// faultsToBlame is how often a message, alone in a process, has to end it in each way. A hang takes long and cannot be
// brought about from outside. A kill mostly is.
var faultsToBlame = map[faultKind]int{hung: 1, outOfMemory: 1, crashed: 2, killed: 4}

// isolation is a group's private process.
type isolation struct {
	// until is when the group returns to the shared process, or nil.
	until atomic.Pointer[time.Time]
	// blamed identifies the messages that have been blamed since the plugin last answered, or is nil.
	blamed atomic.Pointer[[]identity]
	// turn is held for as long as private is used.
	turn    chan struct{}
	private *process
}

// identity tells a further attempt at a message from another message.
type identity struct {
	key  string
	body [sha256.Size]byte
}

func (g *Group) isolated() bool {
	until := g.until.Load()
	return until != nil && time.Now().Before(*until)
}

// isolate makes a call in the private process. failedBefore says that this batch has just been in a failed call.
func (g *Group) isolate(ctx context.Context, b Batch, failedBefore bool) ([]*pb.Outcome, error) {
	if err := take(ctx, g.turn); err != nil {
		return nil, err
	}
	defer func() { <-g.turn }()
	if !g.isolated() {
		if err := take(ctx, g.binary.trials); err != nil {
			return nil, err
		}
		defer func() { <-g.binary.trials }()
	}
	defer g.release()
	if !failedBefore {
		if err := g.ensurePrivate(ctx); err != nil {
			return nil, err
		}
		if outcomes, err := g.call(ctx, g.private, b); !failedInCall(err) {
			return outcomes, err
		}
	}
	return g.callSingly(ctx, b)
}

func take(ctx context.Context, slots chan<- struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// callSingly makes a call for each message, and stops where a plugin would.
func (g *Group) callSingly(ctx context.Context, b Batch) ([]*pb.Outcome, error) {
	var outcomes []*pb.Outcome
	due, room := time.Now().Add(singlyFor), pb.AnswerBound(b.answerBytes())
	for i := range b.Messages {
		outcome, blamed, err := g.try(ctx, b.only(i))
		if err != nil && i == 0 {
			return nil, err
		}
		if err != nil {
			break
		}
		outcomes = append(outcomes, outcome)
		for _, m := range outcome.Messages {
			room -= len(m.Body) + pb.PartBytes
		}
		halts := outcome.Failure.GetPassing() || outcome.Failure.GetUncertain() || outcome.Failure != nil && g.kind == pb.Kind_KIND_SINK
		if blamed || halts || room <= 0 || time.Now().After(due) {
			break
		}
	}
	return outcomes, nil
}

// try gives the outcome of one message, which is a failure if it ends one process after another.
//
// Before each further attempt the new process has to survive doing nothing, for several times as long as the message
// took to end the last. One that is killed over and over from outside, or that dies by itself, does not; that is an
// outage.
//
// Passing the memory limit counts at once, but only in a process that has had no other message, which may have leaked.
func (g *Group) try(ctx context.Context, b Batch) (_ *pb.Outcome, blamed bool, _ error) {
	var idle, longest time.Duration
	faults := map[faultKind]int{}
	for attempt := 1; ; attempt++ {
		earlier := g.private
		if err := g.ensurePrivate(ctx); err != nil {
			return nil, false, err
		}
		select {
		case <-time.After(idle):
		case <-g.private.failed.Done():
			return nil, false, g.binary.outage(g.private.fault())
		case <-ctx.Done():
			return nil, false, ctx.Err()
		}
		began := time.Now()
		outcomes, err := g.call(ctx, g.private, b)
		if err == nil {
			return outcomes[0], false, nil
		}
		if !failedInCall(err) {
			return nil, false, err
		}
		f, _ := errors.AsType[*fault](err)
		if f.kind == outOfMemory && g.private == earlier {
			continue
		}
		if faults[f.kind]++; faults[f.kind] == faultsToBlame[f.kind] {
			outcome, err := g.blame(b.withMetadata(pb.Key)[0], f)
			return outcome, true, err
		}
		longest = max(longest, time.Since(began))
		idle = min(3*longest, setupTimeout) + time.Duration(attempt)*idleStep
	}
}

// blame gives the failure of a message that ends the plugin, or an outage if too many before it have been blamed.
func (g *Group) blame(m *pb.Message, f *fault) (*pb.Outcome, error) {
	verb := "kills"
	if f.kind == hung {
		verb = "hangs"
	}
	g.until.Store(new(time.Now().Add(isolationTime)))
	var inARow []identity
	if before := g.blamed.Load(); before != nil {
		inARow = *before
	}
	if id := (identity{m.Metadata.GetHeaders()[pb.MessageKey].Format(), sha256.Sum256(m.Body)}); !slices.Contains(inARow, id) {
		if len(inARow) == maxBlamedInARow {
			return nil, g.binary.outage(fmt.Errorf(
				"every message %s %s, so no more than %d in a row are blamed; replace the plugin, or restart the service to blame more: %w",
				verb, g.Name(), maxBlamedInARow, f))
		}
		g.blamed.Store(new(append(inARow, id)))
	}
	g.binary.log.Warn("singled out a message that "+verb+" the plugin", "service", g.instances[0].use.Setting.GetService(), "component", g.Name(), "cause", f)
	return &pb.Outcome{Failure: &pb.Failure{Reason: fmt.Sprintf("%s: this message %s the plugin: %s", g.Name(), verb, f.text)}}, nil
}

// ensurePrivate leaves a live process of the serving version in g.private, with the group configured.
func (g *Group) ensurePrivate(ctx context.Context) error {
	program := g.binary.snapshot().program
	if g.private != nil && (g.private.failed.Err() != nil || g.private.program != program) {
		g.dropPrivate()
	}
	if g.private == nil {
		p, err := g.binary.launch(ctx, program)
		if err != nil {
			return g.binary.outage(err)
		}
		g.private = p
		g.binary.registry.spawn(func() { g.expire(p) })
	}
	_, _, err := g.prepare(ctx, g.private)
	return err
}

// release keeps the private process only while the group is isolated.
func (g *Group) release() {
	if g.private != nil && (!g.isolated() || g.private.failed.Err() != nil) {
		g.dropPrivate()
	}
}

func (g *Group) dropPrivate() {
	g.private.dismiss()
	g.private = nil
}

// expire ends a private process that no call will: when the isolation is over, or the group is closed.
func (g *Group) expire(p *process) {
	ticker := time.NewTicker(isolationTime / 10)
	defer ticker.Stop()
	for closed := g.instances[0].closed; closed.Err() == nil; {
		select {
		case <-p.child.exited:
			return
		case <-closed.Done():
		case <-ticker.C:
		}
		if take(g.binary.registry.ctx, g.turn) != nil {
			return
		}
		if g.private == p && (closed.Err() != nil || !g.isolated()) {
			g.dropPrivate()
		}
		<-g.turn
	}
}

// dismiss ends a private process, which has no call in flight.
func (p *process) dismiss() {
	if p.failed.Err() != nil {
		p.child.kill()
	}
	p.retire()
}
