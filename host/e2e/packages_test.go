package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

func run(t testing.TB, dir string, command ...string) {
	t.Helper()
	c := exec.Command(command[0], command[1:]...)
	c.Dir = dir
	if output, err := c.CombinedOutput(); err != nil {
		t.Fatalf("%q: %v\n%s", command, err, output)
	}
}

// It packages what is committed, since that is what a clone gets.
func TestPackagesRunTheMainJobOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	clone := filepath.Join(dir, "clone")
	run(t, dir, "git", "clone", "--quiet", "--depth=1", "file://"+checkout, clone)
	run(t, clone, "make", "dist", "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH, "VERSION=v0.0.0-test")
	run(t, clone, "make", "install", "PREFIX="+filepath.Join(dir, "installed"))
	archive := must(filepath.Glob(filepath.Join(clone, "dist", "*.tar.gz")))[0]
	contains(t, string(must(os.ReadFile(filepath.Join(clone, "dist", "SHA256SUMS")))), fmt.Sprintf("%x", sha256.Sum256(must(os.ReadFile(archive)))))
	run(t, dir, "tar", "-xzf", archive)
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}

	rabbit := brokertest.NewRabbit(t)
	unpacked := strings.TrimSuffix(filepath.Base(archive), ".tar.gz")
	for _, place := range []string{unpacked, "installed/bin"} {
		queue := rabbit.Queue("classic")
		g := newGateway(t, serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "t"}, obj{"payloadConverters": chain("$BytesMessageToJSONConverter")}))
		g.bin = filepath.Join(dir, place)
		g.start()
		rabbit.Publish(queue, `{"a":1}`)
		g.expectTopics(map[string]string{"t": `{"a":1}`})
		if g.stop(); place == unpacked {
			contains(t, g.cli("version"), "v0.0.0-test")
		}
	}
}

func TestTheExampleConfigurationsRun(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	example := func(name string, queues ...string) *gateway {
		g := newGateway(t, nil)
		g.file = g.write(name, must(os.ReadFile(filepath.Join(checkout, "examples/configs", name))))
		t.Cleanup(func() {
			for _, queue := range queues {
				rabbit.Delete(queue)
			}
		})
		g.start()
		return g
	}
	send := func(g *gateway, service, lines string) {
		if code, text := g.try(strings.NewReader(lines), "send", service, "--lines"); code != 0 {
			t.Fatal(text)
		}
	}

	g := example("queue-listener.yaml", "prices")
	rabbit.Publish091("", "prices", amqp091.Publishing{Body: []byte("1.5"), Headers: amqp091.Table{"symbol": "TEA"}})
	g.expectTopics(map[string]string{"prices/TEA": "1.5"})
	g.stop()

	g = example("topic-poller.yaml", "sluice.sluice.alerts")
	rabbit.Publish091("amq.topic", "alerts", amqp091.Publishing{Body: []byte("fire"), Priority: 9}, amqp091.Publishing{Body: []byte("drizzle"), Priority: 1})
	g.expectTopics(map[string]string{"alerts": "fire"})
	g.stop()

	send(example("document-send.yaml", "documents"), "outbox", "one\ntwo\nthree\n")
	contains(t, example("document-get.yaml").cli("get", "inbox"), "one\ntwo\nthree\n")

	g = example("document-listen.yaml", "orders")
	send(g, "place-order", `{"id":4711,"total":12}`)
	g.awaitPublished("orders", 1)
	contains(t, g.cli("find", "orders", "order=4711")+string(must(os.ReadFile(g.path("sluice-data", "orders.jsonl")))), "PUBLISHED", `"withTax":15`)

	g = example("queue-trigger.yaml", "quotes", "quotes.replies")
	send(g, "ask", `{"items":3}`)
	contains(t, g.cli("get", "answers"), `{"price":60}`)
}
