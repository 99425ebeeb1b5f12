package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Use asks for a configured component.
type Use struct {
	Kind pb.Kind
	Name string
	// Parameters are a JSON object, or empty.
	Parameters string
	Setting    *pb.Setting
	// OnSwap is called when a new version of the binary has taken the instance over. It must not block.
	OnSwap func()
}

// Instance is one use of a component. It outlives the processes that serve it.
type Instance struct {
	binary *binary
	id     uint64
	use    Use
	// setup is from the serving version, and nil until Use has succeeded.
	setup       atomic.Pointer[setup]
	configuring sync.Mutex
	runs        sync.Map // run -> *process

	closed    context.Context
	markClose context.CancelFunc
}

var errInstanceClosed = errors.New("the component has been closed")

// Use starts the component's binary unless it is running, and configures the component. The error is a *Refusal if the
// plugin will not take the parameters, one of Component's, or else an outage.
func (r *Registry) Use(ctx context.Context, u Use) (*Instance, error) {
	b, _, err := r.resolve(u.Kind, u.Name)
	if err != nil {
		return nil, err
	}
	u.Parameters = cmp.Or(u.Parameters, "{}")
	in := &Instance{binary: b, id: r.lastID.Add(1), use: u}
	in.closed, in.markClose = context.WithCancel(context.Background())
	forgotten := false
	b.update(func() {
		if forgotten = b.forgotten; !forgotten {
			b.instances[in] = struct{}{}
		}
	})
	if forgotten {
		return r.Use(ctx, u)
	}
	if err := in.establish(ctx); err != nil {
		in.Close()
		return nil, err
	}
	return in, nil
}

// establish configures a new instance in the version that serves, even if a swap or a crash comes between.
func (in *Instance) establish(ctx context.Context) error {
	b, cleared := in.binary, false
	for in.setup.Load() == nil {
		p, err := b.acquire(ctx, in)
		if err != nil {
			return err
		}
		s, err := p.configure(ctx, in)
		p.calls.Done()
		if _, died := errors.AsType[*fault](err); died && !cleared {
			err, cleared = in.tryParameters(ctx, p.program), true
		}
		if err != nil {
			return in.report(err)
		}
		b.mu.Lock()
		if b.program == p.program {
			in.setup.Store(s)
		}
		b.mu.Unlock()
	}
	return nil
}

// tryParameters finds out, in a private process, whether it is the parameters that end the plugin. They would go on
// ending it for every service.
func (in *Instance) tryParameters(ctx context.Context, program *program) error {
	p, err := in.binary.launch(ctx, program)
	if err != nil {
		return in.binary.outage(err)
	}
	defer p.dismiss()
	_, err = p.configure(ctx, in)
	if f, died := errors.AsType[*fault](err); died && f.kind != killed {
		return &Refusal{"the plugin fails whenever it is given these parameters: " + f.text}
	}
	return err
}

// report turns a fault into the outage that callers know.
func (in *Instance) report(err error) error {
	if f, died := errors.AsType[*fault](err); died && !errors.Is(err, ErrDown) {
		return in.binary.outage(f)
	}
	return err
}

// Name is the component's name.
func (in *Instance) Name() string { return in.use.Name }

// Plan is what a service asks of the host. A swap may change it.
func (in *Instance) Plan() *pb.Plan { return in.setup.Load().plan }

// Close ends the use. It takes a few seconds at most.
func (in *Instance) Close() {
	in.markClose()
	b := in.binary
	var p *process
	b.update(func() {
		if p = b.process; p != nil {
			p.calls.Add(1)
		}
		delete(b.instances, in)
		if in.setup.Load() != nil {
			b.retryAt = time.Time{} // it may be what stood in the way of a new version
		}
	})
	if p != nil {
		defer p.calls.Done()
		p.close(in)
	}
}

// prepare makes sure that p knows an instance that has been established. A refusal is an outage by now: the same
// parameters have been accepted before.
func (in *Instance) prepare(ctx context.Context, p *process) (*setup, error) {
	if in.closed.Err() != nil {
		return nil, in.binary.outage(errInstanceClosed)
	}
	s, err := p.configure(ctx, in)
	if refusal, refused := errors.AsType[*Refusal](err); refused {
		return nil, in.binary.outage(fmt.Errorf("its new process refuses the parameters of %s: %s", in.use.Name, refusal.Reason))
	}
	return s, in.report(err)
}

// join gives a process that knows the instance. The caller marks the end of its call on p.runs.
func (in *Instance) join(ctx context.Context) (*process, error) {
	p, err := in.binary.acquire(ctx, in)
	if err != nil {
		return nil, err
	}
	defer p.calls.Done()
	if _, err := in.prepare(ctx, p); err != nil {
		return nil, err
	}
	p.runs.Add(1)
	return p, nil
}

// Run runs a service until it returns. Closing stop asks it to finish, and ctx ends the call outright. The error is
// ErrDown if the process died or is not up, and otherwise the plugin's own gRPC status.
func (in *Instance) Run(ctx context.Context, run uint64, stop <-chan struct{}) error {
	p, err := in.join(ctx)
	if err != nil {
		return err
	}
	defer p.runs.Done()
	in.runs.Store(run, p)
	defer in.runs.Delete(run)

	request := &pb.RunRequest{Instance: in.id, Run: run}
	running, ended := context.WithCancel(ctx)
	var stopper sync.WaitGroup
	stopper.Go(func() {
		select {
		case <-stop:
			_, _ = p.plugin.Stop(running, request) // if it fails, so does Run
		case <-running.Done():
		}
	})
	_, err = p.plugin.Run(running, request)
	ended()
	stopper.Wait()
	return in.report(p.explain(ctx, err))
}

// Operate calls an operation in the process that has the run. Its errors are those of Run.
func (in *Instance) Operate(ctx context.Context, run uint64, operation string, input []byte) ([]byte, error) {
	var p *process
	if running, ok := in.runs.Load(run); ok {
		p = running.(*process)
	} else {
		// The run is about to begin.
		var err error
		if p, err = in.join(ctx); err != nil {
			return nil, err
		}
		defer p.runs.Done()
	}
	response, err := p.plugin.Operate(ctx, &pb.OperateRequest{Instance: in.id, Run: run, Operation: operation, Input: input})
	if status.Code(err) == codes.Unimplemented {
		return nil, status.Errorf(codes.NotFound, "%s has no operations", in.use.Name)
	}
	return response.GetOutput(), in.report(p.explain(ctx, err))
}
