package service

import (
	"context"
	"errors"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/config"
)

// pendingAssembly is a service being assembled in the background, so that a slow constructor holds up no other.
type pendingAssembly struct {
	cancel   context.CancelFunc
	done     chan struct{}
	assembly *Assembly
	err      error
}

func (as Assembler) begin(c *config.Service) *pendingAssembly {
	ctx, cancel := context.WithCancel(context.Background())
	p := &pendingAssembly{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer cancel()
		p.assembly, p.err = as.Assemble(ctx, c)
	}()
	return p
}

// take waits for the result. If ctx ends first, there will be none.
func (p *pendingAssembly) take(ctx context.Context) (*Assembly, error) {
	defer context.AfterFunc(ctx, p.cancel)()
	<-p.done
	return p.assembly, p.err
}

func (p *pendingAssembly) discard() {
	p.cancel()
	if <-p.done; p.assembly != nil {
		p.assembly.Close()
	}
}

// pendingAssemblies has those of several services.
type pendingAssemblies map[*config.Service]*pendingAssembly

func (all pendingAssemblies) discard() {
	for _, p := range all {
		p.discard()
	}
}

// beginAll assembles services side by side, and waits for them until ctx ends. Its error is config.Faults, with those of
// all that have finished by then.
func (as Assembler) beginAll(ctx context.Context, services []*config.Service) (pendingAssemblies, error) {
	all := pendingAssemblies{}
	for _, c := range services {
		all[c] = as.begin(c)
	}
	var found config.Faults
	for _, c := range services {
		p := all[c]
		select {
		case <-p.done:
		case <-ctx.Done():
		}
		if !cond.Closed(p.done) {
			continue
		}
		if faults, ok := errors.AsType[config.Faults](p.err); ok {
			found = append(found, faults...)
		} else if p.err != nil {
			found = append(found, config.Fault{Place: c.Place, Problem: as.Secrets.Redact(p.err.Error()), Remedy: "see `sluice plugins`, or run the plugin by hand"})
		}
	}
	if len(found) > 0 {
		all.discard()
		return nil, found
	}
	return all, nil
}

// AssembleAll assembles every service or none. Its error is config.Faults, with all of them, unless ctx has ended.
func (as Assembler) AssembleAll(ctx context.Context, services []*config.Service) (Assemblies, error) {
	all, err := as.beginAll(ctx, services)
	if err != nil {
		return nil, err
	} else if ctx.Err() != nil {
		all.discard()
		return nil, ctx.Err()
	}
	assemblies := Assemblies{}
	for c, p := range all {
		assemblies[c] = p.assembly
	}
	return assemblies, nil
}

// Assemblies holds the assemblies of several services.
type Assemblies map[*config.Service]*Assembly

// Close closes each.
func (assemblies Assemblies) Close() {
	for _, assembly := range assemblies {
		assembly.Close()
	}
}
