package plugin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"

	"github.com/sluice-gateway/sluice/proto/pb"
	"github.com/sluice-gateway/sluice/sdk"
)

// The test binary is also the plugin. A script sets roleEnv to the version that it is to play.
const (
	roleEnv = "TEST_PLUGIN_VERSION"
	// hostEnv makes it a host that uses the plugin in the directory named, and waits to be killed.
	hostEnv = "TEST_HOST_DIR"
)

func TestMain(m *testing.M) {
	switch {
	case os.Getenv(pb.CookieKey) != "":
		servePlugin(os.Getenv(roleEnv))
	case os.Getenv(hostEnv) != "":
		serveHost(os.Getenv(hostEnv))
	default:
		goleak.VerifyTestMain(m)
	}
}

type puppetParameters struct {
	Suffix string `json:"suffix"`
	Exit   bool   `json:"exit"`
}

func servePlugin(version string) {
	sdk.Version = version
	fmt.Println("a line before the handshake")
	puppet := sdk.NewConverter("puppet", func(_ context.Context, p puppetParameters) (sdk.Func, error) {
		if p.Exit {
			os.Exit(7)
		}
		if p.Suffix == "no" || version == "picky" {
			return nil, errors.New("that suffix will not do")
		}
		return func(ctx context.Context, m *sdk.Message) error {
			err := obey(ctx, m)
			m.Body = append(m.Body, p.Suffix...)
			return err
		}, nil
	})
	if version == "other" {
		sdk.Serve(sdk.Convert("other", obey))
		return
	}
	sdk.Serve(puppet, sdk.Write("drain", obey), sdk.NewService("IDLE", func(context.Context, struct{}) (idle, error) { return idle{}, nil }))
}

// held is what the plugin has leaked.
var held sync.Map

// obey does what the body says.
func obey(_ context.Context, m *sdk.Message) error {
	verb, argument, _ := strings.Cut(string(m.Body[:min(len(m.Body), 1000)]), " ")
	switch verb {
	case "exit":
		os.Exit(3)
	case "suicide":
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	case "hang":
		select {}
	case "panic":
		panic("as told")
	case "slow":
		time.Sleep(400 * time.Millisecond)
	case "await": // announces itself, and waits for a file
		_ = os.WriteFile(argument+"."+strconv.Itoa(os.Getpid()), nil, 0o600)
		for _, err := os.Stat(argument); err != nil; _, err = os.Stat(argument) {
			time.Sleep(5 * time.Millisecond)
		}
	case "flood":
		fmt.Println(strings.Repeat("x", 1<<20))
		sdk.Log().Warn("structured\nforged", "key", "value")
		fmt.Fprint(os.Stderr, strings.Repeat("noise\n", 20_000))
	case "hold": // keeps that many MiB for good
		held.Store(new(bytes.Repeat([]byte{1}, must(strconv.Atoi(argument))<<20)), nil)
	case "untyped":
		m.Type = 0
	case "version":
		m.Body = []byte(sdk.Version + " " + argument)
	case "memorylimit":
		m.Body = strconv.AppendInt(nil, debug.SetMemoryLimit(-1), 10)
	case "pid":
		m.Body = strconv.AppendInt(nil, int64(os.Getpid()), 10)
	case "env":
		m.Body = []byte(os.Getenv(argument))
	case "property":
		m.Body = []byte(m.Lookup(argument).Format())
	case "set":
		m.SetProperty(argument, "set")
	case "spawn":
		command := exec.Command("sleep", "60")
		if err := command.Start(); err != nil {
			return err
		}
		m.Body = fmt.Appendf(nil, "%d %d", os.Getpid(), command.Process.Pid)
	}
	return nil
}

type idle struct{}

func (idle) Plan() *sdk.Plan { return &sdk.Plan{TopicTemplate: sdk.Version} }

func (idle) Run(ctx context.Context, _ *sdk.Host) error {
	<-ctx.Done()
	return nil
}

func (idle) Operate(_ context.Context, _ *sdk.Host, operation string, _ json.RawMessage) (json.RawMessage, error) {
	if operation == "busy" {
		return nil, sdk.Passing(errors.New("busy"))
	}
	return []byte(sdk.Version), nil
}

func serveHost(dir string) {
	ctx := context.Background()
	r, err := Open(ctx, Options{Dirs: []string{dir}})
	if err != nil {
		panic(err)
	}
	in, err := r.Use(ctx, Use{Kind: pb.Kind_KIND_CONVERTER, Name: "puppet"})
	if err != nil {
		panic(err)
	}
	outcomes, err := Groups([]*Instance{in})[0].Call(ctx, batchOf("spawn"))
	if err != nil {
		panic(err)
	}
	fmt.Println(string(outcomes[0].Messages[0].Body), r.sockets.path)
	time.Sleep(time.Minute)
}

// rig is a registry over a directory of its own.
type rig struct {
	*Registry
	t       *testing.T
	options Options
	path    string // of the first plugin
	log     lockedBuffer
}

type lockedBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *lockedBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *lockedBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t}
	dir := t.TempDir()
	r.path = filepath.Join(dir, "sluice-plugin-test")
	r.options = Options{Dirs: []string{dir}, DataDir: filepath.Join(t.TempDir(), strings.Repeat("long", 40)), Log: hclog.New(&hclog.LoggerOptions{Output: &r.log})}
	r.install(r.path, script("v1"))
	return r
}

func script(version string) string {
	return fmt.Sprintf("#!/bin/sh\n%s=%s exec '%s'\n", roleEnv, version, must(os.Executable()))
}

// install writes in place, as cp does.
func (r *rig) install(path, content string) {
	r.t.Helper()
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) open() *rig {
	r.t.Helper()
	var err error
	if r.Registry, err = Open(r.t.Context(), r.options); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(r.Close)
	return r
}

func (r *rig) use(u Use) *Instance {
	r.t.Helper()
	in, err := r.Use(r.t.Context(), u)
	if err != nil {
		r.t.Fatal(err)
	}
	return in
}

func converter(name, parameters string) Use {
	return Use{Kind: pb.Kind_KIND_CONVERTER, Name: name, Parameters: parameters}
}

func (r *rig) stage(u Use) *Group { return Groups([]*Instance{r.use(u)})[0] }
func (r *rig) puppet() *Group     { return r.stage(converter("puppet", "")) }
func (r *rig) status() Binary     { return r.Binaries()[0] }

// signal sends a signal to the shared process, and gives its id.
func (r *rig) signal(signal syscall.Signal) int {
	r.t.Helper()
	pid := r.status().PID
	if pid == 0 || syscall.Kill(pid, signal) != nil {
		r.t.Fatal("the plugin is not running")
	}
	return pid
}

func batchOf(bodies ...string) Batch {
	var b Batch
	for _, body := range bodies {
		b.Messages = append(b.Messages, &pb.Message{Body: []byte(body), Type: pb.Type_TYPE_STRING})
	}
	return b
}

// through takes all bodies through a stage, as the pipeline does. A failure shows as "!" and its reason.
func (r *rig) through(s *Group, bodies ...string) []string {
	var results []string
	for len(results) < len(bodies) {
		outcomes, err := s.Call(r.t.Context(), batchOf(bodies[len(results):]...))
		if err != nil {
			r.t.Errorf("an outage: %v", err)
			return append(results, make([]string, len(bodies)-len(results))...)
		}
		for _, outcome := range outcomes {
			switch {
			case outcome.Failure != nil:
				results = append(results, "!"+outcome.Failure.Reason)
			case len(outcome.Messages) == 0:
				results = append(results, "")
			default:
				results = append(results, string(outcome.Messages[0].Body))
			}
		}
	}
	return results
}

// expect compares with the beginnings of the results.
func (r *rig) expect(got []string, want ...string) {
	r.t.Helper()
	for i := range want {
		if !strings.HasPrefix(got[i], want[i]) || want[i] == "" && got[i] != "" {
			r.t.Errorf("result %d: want %q, got %q", i, want[i], got[i])
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until " + what)
		}
	}
}

// gone counts a zombie as gone: in a container nobody may reap it.
func gone(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) != nil || bytes.Contains(stat, []byte(") Z "))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("want an error with %q, got %v", text, err)
	}
}
