//go:build long

package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// disk is a real file system that a test can fill. It is a tmpfs in a namespace of its own, so it needs Linux but not root.
type disk struct {
	t   *testing.T
	dir string
}

func newDisk(t *testing.T, size string) disk {
	dir := t.TempDir()
	keeper := exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size="$0" none "$1" && echo && exec cat`, size, dir)
	keeper.Stderr = os.Stderr
	input, output := must(keeper.StdinPipe()), must(keeper.StdoutPipe())
	err := keeper.Start()
	if err == nil {
		t.Cleanup(func() { _, _ = input.Close(), keeper.Wait() })
		_, err = bufio.NewReader(output).ReadByte()
	}
	if err != nil {
		t.Fatalf("a file system of the test's own needs Linux with user namespaces: %v", err)
	}
	return disk{t, fmt.Sprintf("/proc/%d/root%s", keeper.Process.Pid, dir)}
}

func (d disk) holdDataOf(g *gateway) {
	data := filepath.Join(d.dir, "data")
	if err := errors.Join(os.Mkdir(data, 0o700), os.Symlink(data, g.path("data"))); err != nil {
		d.t.Fatal(err)
	}
}

// fill takes every last byte, as another program would.
func (d disk) fill() (free func()) {
	file := must(os.Create(filepath.Join(d.dir, "filler")))
	defer file.Close()
	var err error
	for zeros := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(zeros)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatal(err)
	}
	return func() { _ = os.Remove(file.Name()) } // if it stays, the test fails for that
}

func TestChaosOfASmallDiskThatFillsUp(t *testing.T) {
	node := brokertest.StartNode(t)
	rabbit, disk := node.Rabbit(), newDisk(t, "220m") // the copies of the plugins take nearly half
	queue := rabbit.Queue("classic")
	g := newGateway(t, serviceOf(t, "s", "QUEUE_LISTENER",
		obj{"amqpServerConnection": obj{"connectionUrl": node.URL}, "sourceName": queue, "diffusionTopicTemplate": "series"},
		obj{"topicProperties": obj{"timeSeries": true, "timeSeriesRetainedRange": "limit 100"}}))
	disk.holdDataOf(g)
	g.start()
	var want []string
	for round := range 3 {
		free := disk.fill()
		for range 2 {
			want = append(want, strconv.Itoa(len(want)))
			rabbit.Publish(queue, want[len(want)-1])
		}
		g.await("s", "held", func(s status) bool { return strings.Contains(s.Error, "the disk is full") })
		if code, text := g.call("GET", "/readyz", nil); code != 503 {
			t.Errorf("/readyz answers %d: %s", code, text)
		}
		equal(t, "the topics that can be read meanwhile", []int{len(g.topics())}, min(round, 1))
		free()
		g.awaitPublished("s", len(want))
	}
	g.kill()
	g.start()
	equal(t, "the events", g.history("series"), want...)
}
