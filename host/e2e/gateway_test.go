package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

const token = "e2e-admin-token-0123456789"

// obj is a JSON object.
type obj = map[string]any

// serviceOf gives a service's configuration. Unless application has a connection, it gets one to the real broker.
func serviceOf(t testing.TB, name, kind string, application, framework obj) obj {
	if application["amqpServerConnection"] == nil {
		application["amqpServerConnection"] = obj{"connectionUrl": brokertest.URL(t), "maxRetryIntervalMs": 200}
	}
	config := obj{"application": application}
	if framework != nil {
		config["framework"] = framework
	}
	return obj{"serviceName": name, "serviceType": kind, "config": config}
}

func servicesOf(services ...obj) obj { return obj{"services": services} }

// chain gives a list of converters that take no parameters.
func chain(names ...string) (list []obj) {
	for _, name := range names {
		list = append(list, obj{"name": name})
	}
	return list
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// gateway is a `sluice run` with a directory of its own, which outlives its restarts.
type gateway struct {
	t    testing.TB
	dir  string   // holds sluice.json, the log, data/ and plugins/
	file string   // the configuration to run
	bin  string   // holds the binaries to run
	env  []string // in addition to the test's
	args []string // in addition to the usual

	url     string
	process *os.Process
	exited  chan struct{}
	state   *os.ProcessState
}

// newGateway prepares a gateway and does not start it.
func newGateway(t testing.TB, config obj) *gateway {
	g := &gateway{t: t, dir: t.TempDir(), file: "sluice.json", bin: bin}
	if err := os.Mkdir(g.path("plugins"), 0o755); err != nil {
		t.Fatal(err)
	}
	g.configure(config)
	t.Cleanup(func() {
		if g.running() {
			g.kill()
		}
		if log := g.log(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "\npanic: ") || t.Failed() {
			t.Errorf("the host's log:\n%s", log[max(len(log)-6000, 0):])
		}
	})
	return g
}

// start runs a gateway and waits until it is ready.
func start(t testing.TB, config obj) *gateway {
	g := newGateway(t, config)
	g.start()
	return g
}

func (g *gateway) path(names ...string) string {
	return filepath.Join(append([]string{g.dir}, names...)...)
}

// write makes a file in the gateway's directory, and gives its path.
func (g *gateway) write(name string, content []byte) string {
	if err := os.WriteFile(g.path(name), content, 0o644); err != nil {
		g.t.Fatal(err)
	}
	return g.path(name)
}

func (g *gateway) configure(config obj) {
	g.write("sluice.json", must(json.MarshalIndent(config, "", "  ")))
}

func (g *gateway) log() string {
	text, _ := os.ReadFile(g.path("log"))
	return string(text)
}

func (g *gateway) command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, filepath.Join(g.bin, "sluice"), args...)
	command.Dir = g.dir
	command.Env = append(append(os.Environ(), "SLUICE_TOKEN="+token, "SLUICE_DATA_DIR="+g.path("data"), "GORACE=atexit_sleep_ms=0"), g.env...)
	return command
}

// launch starts the process and does not wait for it.
func (g *gateway) launch() {
	_ = os.Remove(g.path("data", "url"))
	log := must(os.OpenFile(g.path("log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644))
	defer log.Close()
	args := []string{"run", "-c", g.file, "--listen", "127.0.0.1:0", "--data-dir", g.path("data"), "--plugin-dir", g.path("plugins")}
	command := g.command(context.Background(), append(args, g.args...)...)
	command.Stdout, command.Stderr = log, log
	if err := command.Start(); err != nil {
		g.t.Fatal(err)
	}
	exited := make(chan struct{})
	g.process, g.exited = command.Process, exited
	go func() {
		_ = command.Wait()
		g.state = command.ProcessState
		close(exited)
	}()
}

func (g *gateway) start() {
	g.t.Helper()
	g.launch()
	brokertest.Eventually(g.t, "the host is ready", func() bool {
		if !g.running() {
			g.t.Fatalf("the host has ended: %v", g.state)
		}
		url, _ := os.ReadFile(g.path("data", "url"))
		if g.url = strings.TrimSpace(string(url)); g.url == "" {
			return false
		}
		code, _ := g.call("GET", "/readyz", nil)
		return code == 200
	})
}

func (g *gateway) running() bool {
	select {
	case <-g.exited:
		return false
	default:
		return g.process != nil
	}
}

func (g *gateway) signal(s syscall.Signal) {
	if err := g.process.Signal(s); err != nil && !errors.Is(err, os.ErrProcessDone) {
		g.t.Fatal(err)
	}
}

// wait gives the exit code.
func (g *gateway) wait() int {
	g.t.Helper()
	select {
	case <-g.exited:
	case <-time.After(brokertest.Patience):
		g.t.Fatal("the host does not end")
	}
	return g.state.ExitCode()
}

// stop expects a clean exit on SIGTERM.
func (g *gateway) stop() {
	g.t.Helper()
	if g.signal(syscall.SIGTERM); g.wait() != 0 {
		g.t.Fatalf("after SIGTERM: %v", g.state)
	}
}

func (g *gateway) kill() {
	g.signal(syscall.SIGKILL)
	g.wait()
}

// try runs a verb of the CLI, and gives its exit code and all that it printed.
func (g *gateway) try(stdin io.Reader, args ...string) (int, string) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*brokertest.Patience)
	defer cancel()
	command, output := g.command(ctx, args...), &bytes.Buffer{}
	command.Stdin, command.Stdout, command.Stderr = stdin, output, output
	_ = command.Run()
	return command.ProcessState.ExitCode(), output.String()
}

// cli runs a verb that has to succeed.
func (g *gateway) cli(args ...string) string {
	g.t.Helper()
	code, output := g.try(nil, args...)
	if code != 0 {
		g.t.Fatalf("sluice %s: exit %d\n%s", strings.Join(args, " "), code, output)
	}
	return output
}

// contains fails the test unless text has every one of parts.
func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}
