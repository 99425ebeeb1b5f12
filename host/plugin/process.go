package plugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	healthInterval = 10 * time.Second
	// setupTimeout bounds Configure, and is the least that a routine health check waits.
	setupTimeout = 30 * time.Second
	// stoppedTimeout is how long a process may stay stopped by a signal.
	stoppedTimeout = 2 * time.Second
	// answerGrace starts when a call's time is up. If it was the host that stood still, the answer is waiting to be read.
	answerGrace = 500 * time.Millisecond
	// exitWait is how long after a broken connection the exit of the process is expected.
	exitWait = outputWait + time.Second
)

// fault is why a process is of no more use.
type fault struct {
	kind faultKind
	text string
}

type faultKind int

const (
	// crashed is the process's own doing.
	crashed faultKind = iota
	// hung means that a call ran out of time.
	hung
	// killed, which includes stopped, is mostly done from outside. But the kernel does it when memory runs out.
	killed
	// outOfMemory means that the host has killed it for passing its memory limit.
	outOfMemory
)

func (f *fault) Error() string { return f.text }

// process is a running program.
type process struct {
	binary  *binary
	program *program
	child   *child
	started time.Time
	conn    *grpc.ClientConn
	plugin  pb.PluginClient

	// failed ends, with a *fault as its cause, when the process must get no new calls.
	failed context.Context
	fail   context.CancelCauseFunc
	// calls and runs are joined only while the process is in service, and waited for only afterwards.
	calls, runs sync.WaitGroup
	retired     chan struct{}

	mu     sync.Mutex
	setups map[*Instance]*setup
}

// setup is an instance as one process has configured it.
type setup struct {
	component *pb.Component
	plan      *pb.Plan
	// read is the pb.Sections that the group which ends in this instance has asked for. Another version may read others.
	read atomic.Uint32
}

func newProcess(b *binary, program *program) *process {
	p := &process{
		binary: b, program: program, started: time.Now(), retired: make(chan struct{}), setups: map[*Instance]*setup{},
		child: newChild(program.executable(), b.path, &output{log: b.log, limiter: b.lines}),
	}
	p.failed, p.fail = context.WithCancelCause(context.Background())
	return p
}

func (p *process) fault() error { return context.Cause(p.failed) }

// retire stops the process once its calls have ended. Call it once, when no new call can reach the process.
func (p *process) retire() {
	p.binary.registry.spawn(func() {
		p.calls.Wait()
		p.runs.Wait()
		close(p.retired)
	})
}

// watch returns when the process has ended or is to be stopped.
func (p *process) watch() {
	ctx, cancel := context.WithCancel(context.Background())
	var checks sync.WaitGroup
	defer checks.Wait()
	defer cancel()
	checks.Go(func() { p.limitMemory(ctx) })
	// A plugin with one thread answers no health check while it works on a message.
	patience := max(setupTimeout, p.binary.registry.timeout(pb.Kind_KIND_CONVERTER))
	for _, c := range p.program.components() {
		patience = max(patience, p.binary.registry.timeout(c.Kind))
	}
	ticker := time.NewTicker(healthInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			checks.Go(func() { p.check(ctx, patience, "it did not answer a health check") })
		case <-p.child.stopped:
			checks.Go(func() { p.check(ctx, stoppedTimeout, "it was stopped by a signal") })
		case <-p.child.exited:
			p.fail(p.child.death())
			return
		case <-p.retired:
			return
		case <-p.binary.registry.ctx.Done():
			return
		}
	}
}

// check kills a process that gives no sign of life. Any answer is one, so a plugin need not serve the health service.
func (p *process) check(ctx context.Context, patience time.Duration, cause string) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := grpc_health_v1.NewHealthClient(p.conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: "plugin"}, grpc.WaitForReady(true))
	if status.Code(err) == codes.DeadlineExceeded {
		p.fail(&fault{kind: killed, text: cause})
		p.child.kill()
	}
}

// invoke makes a call that has to end within limit. Its error is a *fault if the process hung or died meanwhile. The
// plugin is told of no deadline, or a component that gave up at the same moment would blame its message.
func (p *process) invoke(ctx context.Context, limit time.Duration, call func(context.Context) error) error {
	callCtx, cancel := context.WithCancel(undated{ctx})
	defer cancel()
	defer time.AfterFunc(limit, func() { time.AfterFunc(answerGrace, cancel) }).Stop()
	err := call(callCtx)
	if err != nil && callCtx.Err() != nil && ctx.Err() == nil {
		hang := &fault{kind: hung, text: fmt.Sprintf("it gave no answer within %v", limit)}
		p.fail(hang)
		return hang
	}
	return p.explain(ctx, err)
}

// undated hides a context's deadline from gRPC, which would pass it on.
type undated struct{ context.Context }

func (undated) Deadline() (time.Time, bool) { return time.Time{}, false }

// explain replaces the error of a call by a *fault if the process died under it. A plugin may itself answer
// UNAVAILABLE, so it is asked whether it is alive.
func (p *process) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if code := status.Code(err); code != codes.Unavailable && code != codes.Canceled && code != codes.Internal {
		return err
	}
	wait, cancel := context.WithTimeout(ctx, exitWait)
	defer cancel()
	_, probe := grpc_health_v1.NewHealthClient(p.conn).Check(wait, &grpc_health_v1.HealthCheckRequest{Service: "plugin"})
	if code := status.Code(probe); code != codes.Unavailable && code != codes.Canceled {
		return err
	}
	select {
	case <-p.failed.Done():
	case <-wait.Done():
		if ctx.Err() != nil {
			return ctx.Err()
		}
		p.fail(&fault{kind: killed, text: "it closed its connection"})
	}
	return p.fault()
}

func (p *process) setupOf(in *Instance) *setup {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.setups[in]
}

// configure makes sure that the process knows an instance.
func (p *process) configure(ctx context.Context, in *Instance) (*setup, error) {
	if s := p.setupOf(in); s != nil {
		return s, nil
	}
	in.configuring.Lock()
	defer in.configuring.Unlock()
	if s := p.setupOf(in); s != nil {
		return s, nil
	}
	s := &setup{component: p.program.component(in.use.Kind, in.use.Name)}
	if s.component == nil {
		return nil, &Refusal{fmt.Sprintf("it has no %s of that name", in.use.Kind.Name())}
	}
	err := p.invoke(ctx, setupTimeout, func(ctx context.Context) error {
		response, err := p.plugin.Configure(ctx, &pb.ConfigureRequest{
			Instance: in.id, Kind: in.use.Kind, Name: in.use.Name, Parameters: in.use.Parameters, Setting: in.use.Setting,
		})
		s.plan = response.GetPlan()
		return err
	})
	switch {
	case status.Code(err) == codes.InvalidArgument:
		return nil, &Refusal{status.Convert(err).Message()}
	case err != nil:
		return nil, err
	case in.use.Kind == pb.Kind_KIND_SERVICE && s.plan == nil:
		return nil, &Refusal{"the service type " + in.use.Name + " gave no plan; tell its author"}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setups[in] = s
	return s, nil
}

// close ends an instance, if the process knows it.
func (p *process) close(in *Instance) {
	p.mu.Lock()
	_, known := p.setups[in]
	delete(p.setups, in)
	p.mu.Unlock()
	if !known {
		return
	}
	ctx, cancel := context.WithTimeout(p.failed, stopTimeout)
	defer cancel()
	_, err := p.plugin.Close(ctx, &pb.InstanceRequest{Instance: in.id})
	if code := status.Code(err); err != nil && code != codes.Unimplemented && code != codes.Unavailable && !errors.Is(ctx.Err(), context.Canceled) {
		p.binary.log.Warn("a component did not close cleanly", "component", in.use.Name, "error", status.Convert(err).Message())
	}
}

// closeEach ends the instances that due picks.
func (p *process) closeEach(due func(*Instance) bool) {
	p.mu.Lock()
	instances := slices.Collect(maps.Keys(p.setups))
	p.mu.Unlock()
	var closing sync.WaitGroup
	for _, in := range instances {
		if due(in) {
			closing.Go(func() { p.close(in) })
		}
	}
	closing.Wait()
}
