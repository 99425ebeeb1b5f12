package plugin

import (
	"fmt"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// A host that starts has no uses yet to hold a changed file to. So the version that served in its last run is kept until
// the services have had time to ask for their components.
const probation = 30 * time.Second

// lastServing gives the version that served in the host's last run, unless that is f.
func (b *binary) lastServing(f file) *program {
	if b.registry.options.DataDir == "" {
		return nil
	}
	return promoted(b.registry.copiesOf(b.path), b.path, f)
}

// adoptLastServing lets the old version outlast a restart of the host, too.
func (b *binary) adoptLastServing(broken file) {
	if kept := b.lastServing(broken); kept != nil {
		if _, err := b.adopt(kept); err != nil {
			b.log.Warn("the plugin's last version does not start either", "error", err)
		}
	}
}

// beginProbation promotes the first program of this run of the host: at once, unless it has a predecessor.
func (b *binary) beginProbation(p *program) {
	if b.previous = b.lastServing(p.file); b.previous == nil {
		b.promote(p)
		return
	}
	b.registry.spawn(func() {
		select {
		case <-time.After(probation):
		case <-b.registry.ctx.Done():
			return
		}
		b.swapping.Lock()
		defer b.swapping.Unlock()
		if b.previous != nil {
			b.promote(p)
		}
	})
}

// promote makes p the only version that is kept.
func (b *binary) promote(p *program) {
	b.previous = nil
	if err := p.promote(); err != nil {
		b.log.Warn("cannot mark the plugin's copy for the next start", "error", err)
	}
}

// revert ends a probation in favour of the previous version, if that has a component which no other has. It tells
// whether the binary has the component now.
func (b *binary) revert(kind pb.Kind, name string) bool {
	b.swapping.Lock()
	defer b.swapping.Unlock()
	before, previous := b.snapshot(), b.previous
	if previous == nil {
		return before.program.component(kind, name) != nil // another use may just have had it reverted
	}
	if previous.description == nil {
		p, err := b.launch(b.registry.ctx, previous)
		if err != nil {
			return false
		}
		p.retire()
	}
	if previous.component(kind, name) == nil {
		return false
	}
	users, err := b.adopt(previous)
	if err != nil {
		b.log.Warn("cannot go back to the plugin's last version", "error", err)
		return false
	}
	b.previous = nil
	b.conclude(before, users, fmt.Errorf("it lacks the %s %q, which is in use", kind.Name(), name), func() {})
	return true
}
