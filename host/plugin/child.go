package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// outputWait is how long the output of a dead plugin may take to end. Only a descendant that has left the process
// group can hold it open.
const outputWait = 500 * time.Millisecond

var handshakeLine = regexp.MustCompile(`^\d+\|\d+\|`)

// child is a plugin as the operating system sees it. It is go-plugin's runner, in place of the standard one, which
// shares standard input, has no process group, and can be blocked for good by a plugin's output.
type child struct {
	executable string
	name       string // what ps shows: the file that the operator knows, not its copy
	env        []string
	output     *output

	pid       int
	socket    string        // where it listens, from its handshake
	handshake chan string   // gets the handshake line, and is closed when the output ends
	stopped   chan struct{} // signalled when a signal has stopped it
	exited    chan struct{} // closed once status is set and the output is in the log
	status    syscall.WaitStatus

	mu    sync.Mutex
	alive bool // pid is ours to signal
	ended bool // kill has been called
}

func newChild(executable, name string, output *output) *child {
	return &child{
		executable: executable, name: name, output: output,
		handshake: make(chan string, 1), stopped: make(chan struct{}, 1), exited: make(chan struct{}),
	}
}

// Start implements runner.Runner, as do the other exported methods.
func (c *child) Start(context.Context) error {
	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the thread that forked ends, so that thread is kept for this child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if err := c.run(started); err != nil {
			started <- err
		}
	}()
	return <-started
}

// run returns an error if the child could not be started. Otherwise it closes started, and returns when it has ended.
func (c *child) run(started chan<- error) error {
	nothing, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer nothing.Close()
	var stdout, stderr, lifeline pipe
	for _, p := range []*pipe{&stdout, &stderr, &lifeline} {
		if p.r, p.w, err = os.Pipe(); err != nil {
			return err
		}
		defer p.close()
	}
	if err := c.fork(nothing, stdout.w, stderr.w, lifeline.r); err != nil {
		return err
	}
	tieGroup(lifeline.r, c.pid)
	_, _, _ = stdout.w.Close(), stderr.w.Close(), lifeline.r.Close()
	close(started)

	var readers sync.WaitGroup
	readers.Go(func() { c.readStdout(stdout.r) })
	readers.Go(func() { readLines(stderr.r, c.output.line) })
	c.reap()
	deadline := time.Now().Add(outputWait)
	_, _ = stdout.r.SetReadDeadline(deadline), stderr.r.SetReadDeadline(deadline)
	readers.Wait()
	close(c.exited)
	return nil
}

type pipe struct{ r, w *os.File }

func (p *pipe) close() { _, _ = p.r.Close(), p.w.Close() }

func (c *child) fork(files ...*os.File) (err error) {
	attributes := &syscall.ProcAttr{Env: c.env, Sys: processAttributes()}
	for _, f := range files {
		attributes.Files = append(attributes.Files, f.Fd())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return context.Canceled
	}
	c.pid, err = syscall.ForkExec(c.executable, []string{c.name}, attributes)
	switch {
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("it is not a program for %s/%s, or it is incomplete: %w", runtime.GOOS, runtime.GOARCH, err)
	case errors.Is(err, syscall.ENOENT):
		return fmt.Errorf("it, or the interpreter that it names, is missing: %w", err)
	}
	c.alive = err == nil
	return err
}

// readStdout logs all but the handshake, so a plugin may print before it.
func (c *child) readStdout(stdout io.Reader) {
	defer close(c.handshake)
	greeted := false
	readLines(stdout, func(line []byte) {
		if !greeted && handshakeLine.Match(line) {
			greeted = true
			c.handshake <- string(line)
		} else {
			c.output.line(line)
		}
	})
}

// reap waits for the end of the child, and then kills whatever it has started.
func (c *child) reap() {
	for {
		_, err := syscall.Wait4(c.pid, &c.status, syscall.WUNTRACED, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if err != nil || c.status.Exited() || c.status.Signaled() {
			break
		}
		select {
		case c.stopped <- struct{}{}:
		default:
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = syscall.Kill(-c.pid, syscall.SIGKILL) // mostly the group is empty
	c.alive = false
}

func (c *child) signal(signal syscall.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	if c.alive {
		// The second call reaches a plugin that has left its group. Either may find it gone.
		_, _ = syscall.Kill(-c.pid, signal), syscall.Kill(c.pid, signal)
	}
}

func (c *child) kill() { c.signal(syscall.SIGKILL) }

// death describes how the child ended. It may be called once exited is closed.
func (c *child) death() *fault {
	f := &fault{kind: crashed, text: "it exited with status " + strconv.Itoa(c.status.ExitStatus())}
	if c.status.Signaled() {
		f.text = fmt.Sprintf("it ended on the signal %q", c.status.Signal())
		switch c.status.Signal() {
		case syscall.SIGKILL, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP:
			f.kind = killed
			return f
		default:
		}
	}
	if words := c.output.lastWords(); words != "" {
		f.text += ", after printing " + strconv.Quote(words)
	}
	return f
}

func (c *child) Stdout() io.ReadCloser { return io.NopCloser(&greeting{line: c.handshake}) }

// greeting is standard output as go-plugin sees it: the handshake, and nothing else.
type greeting struct {
	line <-chan string
	text io.Reader
}

func (g *greeting) Read(p []byte) (int, error) {
	if g.text == nil {
		g.text = strings.NewReader(<-g.line)
	}
	return g.text.Read(p)
}

func (*child) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (*child) Diagnose(context.Context) string { return "" }
func (c *child) Name() string                  { return c.name }

func (c *child) ID() string { return strconv.Itoa(c.pid) }

func (c *child) Wait(context.Context) error {
	<-c.exited
	return nil
}

func (c *child) Kill(context.Context) error {
	c.kill()
	return nil
}

// PluginToHost admits only a Unix socket: a port would be open to every user of the machine.
func (c *child) PluginToHost(network, address string) (string, string, error) {
	if network != "unix" {
		return "", "", fmt.Errorf("it listens on %s, and must listen on a Unix socket in PLUGIN_UNIX_SOCKET_DIR", network)
	}
	c.socket = address
	return network, address, nil
}

func (*child) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
