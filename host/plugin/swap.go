package plugin

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A refused file is tried again now and then, because the cause may lie outside it: a module that is installed later,
// or a machine that was too busy.
const (
	firstRetry = 2 * time.Second
	lastRetry  = 5 * time.Minute
)

// loader is what a binary knows of its file.
type loader struct {
	seen, tried file
	loading     chan struct{} // closed when the attempt under way ends; nil if there is none
	retrying    bool          // that attempt is not the first at this file
	retryAt     time.Time
	retryDelay  time.Duration
}

// notice starts to load f if it is new or due for another try. Unless the matter is urgent and nothing is serving that
// could be disturbed, the file must have stayed the same for one scan. It gives the channel of a first attempt.
func (b *binary) notice(f file, urgent bool) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	settled := f == b.seen || urgent && len(b.instances) == 0
	b.seen, b.removed = f, false
	due := f != b.tried || b.refused != nil && !urgent && time.Now().After(b.retryAt)
	if b.loading == nil && settled && due {
		done := make(chan struct{})
		if !b.registry.spawn(func() { b.load(f, done) }) {
			return nil
		}
		if b.retrying = f == b.tried; !b.retrying {
			b.retryDelay = firstRetry
		}
		b.tried, b.loading = f, done
	}
	if b.retrying {
		return nil
	}
	return b.loading
}

// abandon notes that the file has gone, and tells whether the binary may be forgotten.
func (b *binary) abandon() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.removed = true
	if b.forgotten = len(b.instances) == 0 && b.loading == nil; b.forgotten {
		b.wake()
	}
	return b.forgotten
}

// load puts f in service, or records why not.
func (b *binary) load(f file, done chan struct{}) {
	b.swapping.Lock()
	defer b.swapping.Unlock()
	before := b.snapshot()
	var users []*Instance
	err := runnable(b.path, f)
	if err == nil {
		users, err = b.adoptFile(f)
		if err != nil && before.program == nil {
			b.adoptLastServing(f)
		}
	}
	b.conclude(before, users, err, func() {
		b.loading = nil
		close(done)
	})
}

// conclude makes known which version serves now. err is why it is not the file, and finish runs as that is recorded.
func (b *binary) conclude(before state, users []*Instance, err error, finish func()) {
	serving := b.snapshot().program
	if err != nil && serving != nil {
		err = fmt.Errorf("the new file is refused, and version %s goes on serving: %w", serving.description.Version, err)
	}
	b.update(func() {
		b.refused = err
		b.retryAt, b.retryDelay = time.Now().Add(b.retryDelay), min(2*b.retryDelay, lastRetry)
		finish()
	})

	switch {
	case err == nil && before.program != nil:
		b.log.Info("swapped the plugin", "from", before.program.description.Version, "to", serving.description.Version)
	case err != nil && b.registry.ctx.Err() == nil && (before.refused == nil || before.refused.Error() != err.Error()):
		b.log.Warn("cannot load the plugin", "path", b.path, "error", err)
	}
	for _, in := range users {
		if in.use.OnSwap != nil {
			in.use.OnSwap()
		}
	}
	if serving != before.program {
		b.registry.changed()
	}
}

func runnable(path string, f file) error {
	if err := guarded(filepath.Dir(path), filepath.Dir(f.target), f.target); err != nil {
		return err
	}
	if unix.Access(f.target, unix.X_OK) != nil {
		return errors.New("it is not executable; run chmod +x on it")
	}
	return nil
}

func (b *binary) adoptFile(f file) ([]*Instance, error) {
	candidate := &program{path: b.path, file: f}
	if b.registry.options.DataDir != "" {
		if err := candidate.keep(b.registry.copiesOf(b.path)); err != nil {
			b.log.Warn("cannot keep a copy of the plugin, so it runs in place and has no fallback if it is replaced", "error", err)
		}
	}
	if now, err := inspect(b.path); err != nil || now != f {
		candidate.discard()
		return nil, errors.New("it is still being written")
	}
	first := b.snapshot().program == nil
	users, err := b.adopt(candidate)
	if err != nil {
		candidate.discard()
		return nil, err
	}
	if first {
		b.beginProbation(candidate)
	} else {
		b.promote(candidate)
	}
	return users, nil
}

// adopt starts a program, configures every instance in it, and only then sends new calls there. The old process ends
// with its last call. It gives the instances that have moved.
func (b *binary) adopt(candidate *program) ([]*Instance, error) {
	p, err := b.launch(b.registry.ctx, candidate)
	if err != nil {
		return nil, err
	}
	for {
		b.mu.Lock()
		users := slices.DeleteFunc(slices.Collect(maps.Keys(b.instances)), func(in *Instance) bool { return in.setup.Load() == nil })
		missing := slices.IndexFunc(users, func(in *Instance) bool { return p.setupOf(in) == nil })
		if missing < 0 {
			b.switchTo(p, users)
			b.mu.Unlock()
			p.closeEach(func(in *Instance) bool { return in.closed.Err() != nil })
			return users, nil
		}
		b.mu.Unlock()
		in := users[missing]
		if _, err := p.configure(b.registry.ctx, in); err != nil {
			p.retire()
			return nil, fmt.Errorf("it cannot take over the %s %q of service %q: %w", in.use.Kind.Name(), in.use.Name, in.use.Setting.GetService(), err)
		}
	}
}

// switchTo is called with b.mu held.
func (b *binary) switchTo(p *process, users []*Instance) {
	if b.process != nil {
		b.process.retire()
	}
	if b.program != nil {
		b.lastSwap = time.Now()
	}
	b.program, b.process, b.down = p.program, p, nil
	for _, in := range users {
		in.setup.Store(p.setupOf(in))
	}
	b.wake()
}
