package brokertest

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// bootPatience is how long a node may take to start on a busy machine.
const bootPatience = 5 * time.Minute

// Node is a RabbitMQ node that belongs to one test, which may therefore stop it or raise alarms on it.
type Node struct {
	// URL has credentials.
	URL string

	t   testing.TB
	dir string // as examples/broker.sh describes it
}

// StartNode runs a broker for the length of a test. That takes a few seconds.
func StartNode(t testing.TB) *Node {
	t.Helper()
	return startNodes(t, "run")[0]
}

// StartCluster runs three clustered nodes for the length of a test.
func StartCluster(t testing.TB) []*Node {
	t.Helper()
	return startNodes(t, "cluster")
}

// startNodes has examples/broker.sh run a command that ends with its input, and so at the latest with this process.
func startNodes(t testing.TB, verb string) (nodes []*Node) {
	t.Helper()
	script := filepath.Join(packageDir(), "../../../examples/broker.sh")
	cmd := exec.CommandContext(context.Background(), script, verb, "sh", "-c", `echo "$SLUICE_AMQP_NODES" && exec cat`)
	cmd.Env, cmd.Stderr = append(os.Environ(), "SLUICE_AMQP_URL="), os.Stderr
	stdin, err := cmd.StdinPipe()
	check(t, err)
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = stdin.Close()
		check(t, cmd.Wait())
	})
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatalf("%s started no broker: %v", script, err)
	}
	dirs, err := filepath.Glob(filepath.Join(strings.TrimSpace(line), "*"))
	check(t, err)
	for _, dir := range dirs {
		n := &Node{t: t, dir: dir}
		n.URL = string(bytes.TrimSpace(n.read("url")))
		nodes = append(nodes, n)
	}
	return nodes
}

// Failover joins URLs into one that tries them in order.
func Failover(urls ...string) string { return "failover:(" + strings.Join(urls, ",") + ")" }

func (n *Node) read(file string) []byte {
	n.t.Helper()
	content, err := os.ReadFile(filepath.Join(n.dir, file))
	check(n.t, err)
	return content
}

// Log gives all that the node has logged.
func (n *Node) Log() []byte { return n.read("log") }

// Rabbit connects until the test ends or the node stops. A queue that it declares has its home or leader on this node.
func (n *Node) Rabbit() *Rabbit {
	n.t.Helper()
	return connect(n.t, n.URL)
}

func (n *Node) eval(format string, args ...any) {
	n.t.Helper()
	ctl(n.t, filepath.Join(n.dir, "eval"), fmt.Sprintf(format, args...))
}

// Stop shuts RabbitMQ down in good order, and leaves its Erlang VM running for a quick Start.
func (n *Node) Stop() {
	n.t.Helper()
	n.eval("ok = rabbit:stop().")
}

// Kill ends the node as a crash would.
func (n *Node) Kill() {
	n.t.Helper()
	pid, err := strconv.Atoi(string(bytes.TrimSpace(n.read("pid"))))
	check(n.t, err)
	check(n.t, os.Remove(filepath.Join(n.dir, "pid")))
	check(n.t, syscall.Kill(pid, syscall.SIGKILL))
}

// Start undoes Stop.
func (n *Node) Start() {
	n.t.Helper()
	n.eval("ok = rabbit:start().")
}

// Boot undoes Kill.
func (n *Node) Boot() {
	n.t.Helper()
	boots := func() int { return bytes.Count(n.Log(), []byte("Server startup complete")) }
	before, server := boots(), exec.CommandContext(context.Background(), filepath.Join(n.dir, "server"))
	check(n.t, server.Start())
	go func() { _ = server.Wait() }() // It ends by being killed.
	n.t.Cleanup(func() { _ = server.Process.Kill() })
	for deadline := time.Now().Add(bootPatience); boots() == before; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			log := n.Log()
			n.t.Fatalf("the node did not start:\n%s", log[max(len(log)-3000, 0):])
		}
	}
}

// RaiseMemoryAlarm makes the whole cluster block publishers until the function that it gives is called.
func (n *Node) RaiseMemoryAlarm() (end func()) {
	n.t.Helper()
	n.eval("vm_memory_monitor:set_vm_memory_high_watermark(0).")
	return func() { n.eval("vm_memory_monitor:set_vm_memory_high_watermark(0.6).") }
}

// RaiseDiskAlarm is like RaiseMemoryAlarm.
func (n *Node) RaiseDiskAlarm() (end func()) {
	n.t.Helper()
	n.eval("rabbit_disk_monitor:set_disk_free_limit(%d).", int64(1)<<60)
	return func() { n.eval("rabbit_disk_monitor:set_disk_free_limit(50000000).") }
}
