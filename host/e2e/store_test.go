package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

func TestADamagedStoreIsRefusedAndSalvaged(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	config := serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "series"},
		obj{"topicProperties": obj{"timeSeries": true, "timeSeriesRetainedRange": "limit 1000"}})
	var bodies []string
	for i := range 1000 {
		bodies = append(bodies, strconv.Itoa(i)+strings.Repeat(".", 300))
	}
	rabbit.Publish(queue, bodies...)
	g := start(t, config)
	g.awaitPublished("s", len(bodies))
	g.stop()
	g.start() // which moves them from the log into a table
	g.kill()

	table := must(filepath.Glob(g.path("data", "store", "*.sst")))[0]
	content := must(os.ReadFile(table))
	clear(content[len(content)/2:][:512])
	must(0, os.WriteFile(table, content, 0o600))
	g.launch()
	if g.wait() != 1 {
		t.Fatal(g.state)
	}
	contains(t, g.log(), "is damaged", filepath.Base(table), "sluice restore", "--salvage")

	restored := newGateway(t, config)
	contains(t, g.cli("backup", restored.path("saved"), "--salvage", "--data-dir", g.path("data")), `"series"`)
	restored.cli("restore", restored.path("saved"), "--data-dir", restored.path("data"))
	restored.start()
	got := restored.history("series")
	if len(got) < 950 || got[0] != bodies[0] || got[len(got)-1] != bodies[999] || slices.Equal(got, bodies) {
		t.Errorf("%d events were saved", len(got))
	}
}

func TestATopicForEachOrderStaysWithinTheLimitByExpiring(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	config := servicesOf(serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "orders/${messageKey}"},
		obj{"topicProperties": obj{"expireAfterMs": 300}}))
	config["host"] = obj{"limits": obj{"topics": 1}}
	g := start(t, config)
	events := g.subscribe("?orders//")
	for _, order := range []string{"first", "second"} {
		rabbit.Publish(queue, order)
		events.expect(order)
		events.next("removed")
	}
	g.expectTopics(map[string]string{})
}
