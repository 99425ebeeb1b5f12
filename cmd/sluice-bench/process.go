package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// A process is a program that a trial runs.
type process struct {
	cmd    *exec.Cmd
	log    string
	term   context.CancelFunc
	done   chan struct{}
	killed atomic.Bool
}

// spawn starts a program that is not part of the contender. If it ends unasked, the trial fails.
func (t *trial) spawn(program string, args ...string) (*process, error) {
	log, err := os.CreateTemp(t.dir, "log")
	if err != nil {
		return nil, err
	}
	defer log.Close()

	ctx, term := context.WithCancel(context.Background())
	p := &process{cmd: exec.CommandContext(ctx, program, args...), log: log.Name(), term: term, done: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.cmd.Env = append(os.Environ(), "SLUICE_TOKEN="+token)
	p.cmd.Cancel = func() error { return p.cmd.Process.Signal(syscall.SIGTERM) }
	p.cmd.WaitDelay = patience
	if err := p.cmd.Start(); err != nil {
		term()
		return nil, err
	}
	go func() {
		defer close(p.done)
		_ = p.cmd.Wait() // ProcessState says the same.
		if ctx.Err() == nil && !p.killed.Load() {
			t.fail(fmt.Errorf("%s ended with %v:\n%s", filepath.Base(program), p.cmd.ProcessState, p.tail()))
		}
	}()
	t.cleanup(func() error { p.stop(); return nil })
	return p, nil
}

// start is spawn for a program whose CPU and memory count as the contender's.
func (t *trial) start(program string, args ...string) (*process, error) {
	t.started = time.Now()
	p, err := t.spawn(program, args...)
	if err == nil {
		t.processes = append(t.processes, p)
	}
	return p, err
}

func (t *trial) startRole(role string, args ...string) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return t.start(self, append([]string{role}, args...)...)
}

// besideUs resolves a path against the directory of this binary, where make puts Sluice's too.
func besideUs(path string) (string, error) {
	self, err := os.Executable()
	return filepath.Join(filepath.Dir(self), path), err
}

func (p *process) stop() {
	p.term()
	<-p.done
}

func (p *process) kill() {
	p.killed.Store(true)
	_ = p.cmd.Process.Kill() // it fails only if the process has ended
	<-p.done
}

func (p *process) tail() []byte {
	text, _ := os.ReadFile(p.log)
	return text[max(0, len(text)-2000):]
}

// freeAddress finds a loopback address for a program that cannot pick its own and tell us.
func freeAddress() (*net.TCPAddr, error) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	defer l.Close()
	return l.Addr().(*net.TCPAddr), nil
}

type usage struct {
	cpu  float64 // seconds
	peak float64 // resident bytes
}

func (u *usage) add(other usage) {
	u.cpu += other.cpu
	u.peak += other.peak
}

// usageOf adds up a process and its descendants, the CPU of finished ones included. It is zero without Linux's /proc.
func usageOf(root int) usage {
	const ticksPerSecond = 100
	all, _ := procfs.AllProcs()
	var stats []procfs.ProcStat
	for _, p := range all {
		if stat, err := p.Stat(); err == nil {
			stats = append(stats, stat)
		}
	}
	var total usage
	for family := []int{root}; root != 0 && len(family) > 0; family = family[1:] {
		for _, stat := range stats {
			switch family[0] {
			case stat.PPID:
				family = append(family, stat.PID)
			case stat.PID:
				total.add(usage{stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticksPerSecond, peakOf(stat.PID)})
			}
		}
	}
	return total
}

func peakOf(pid int) float64 {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	status, _ := p.NewStatus()
	return float64(status.VmHWM)
}
