package e2e

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

func TestABackupUnderLoadRestores(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	busy, idle := rabbit.Queue("classic"), rabbit.Queue("classic")
	// Each message writes two topics, so a backup with the second and without the first is inconsistent.
	counter := serviceOf(t, "counter", "QUEUE_LISTENER", obj{"sourceName": busy, "diffusionTopicTemplate": "unused"}, obj{
		"payloadConverters": jq(`settopic("series"), settopic("each/\(.)")`),
		"topicProperties":   obj{"timeSeries": true, "timeSeriesRetainedRange": "limit 100000"},
	})
	source := start(t, counter)
	ask[obj](source, "PUT", "/services/added", serviceOf(t, "added", "QUEUE_LISTENER", obj{"sourceName": idle, "diffusionTopicTemplate": "plain"}, nil))
	rabbit.Publish(idle, "kept")
	source.awaitPublished("added", 1)
	source.cli("pause", "added")
	rabbit.Publish(busy, numbers(0, 100)...)
	source.awaitPublished("counter", 100)

	file, done, sent := source.path("backup"), make(chan string), 100
	go func() {
		_, said := source.try(nil, "backup", file)
		done <- said
	}()
	for said := ""; said == ""; sent += 20 {
		rabbit.Publish(busy, numbers(sent, sent+20)...)
		select {
		case said = <-done:
			contains(t, said, "saved", "2 state records")
		default:
		}
	}
	if mode := must(os.Stat(file)).Mode(); mode != 0o600 {
		t.Errorf("the backup has the mode %v", mode)
	}
	rabbit.Publish(busy, strconv.Itoa(sent))
	source.awaitPublished("counter", sent+1)
	lateCursor := source.subscribe("series").next("").id

	saved := must(os.ReadFile(file))
	restored := func(t *testing.T, config obj) *gateway {
		g := newGateway(t, config)
		code, said := g.try(bytes.NewReader(saved[:len(saved)-100]), "restore", "-", "-c", g.file)
		if contains(t, said, "cut short"); code == 0 {
			t.Fatal("half a backup was restored")
		}
		_, said = g.try(bytes.NewReader(saved), "restore", "-", "-c", g.file)
		contains(t, said, "restored")
		g.start()
		if code, said := g.try(nil, "restore", file, "-c", g.file); code == 0 {
			t.Fatalf("a restore went over a gateway's data: %s", said)
		}
		g.awaitPaused("added", "REQUESTED")
		series, topics := g.history("series"), g.topics()
		equal(t, "the series", series, numbers(0, max(len(series), 100))...)
		if each := len(topics) - 2; topics["plain"] != "kept" || each > len(series) || each < len(series)-1 || topics[fmt.Sprint("each/", each-1)] == "" {
			t.Errorf("%d events, %d other topics, and the plain one is %q", len(series), each, topics["plain"])
		}
		g.subscribe("series", "Last-Event-ID", lateCursor).next("") // a cursor from after the backup skips nothing
		g.cli("resume", "added")
		rabbit.Publish(idle, "new")
		g.awaitPublished("added", 1)
		g.cli("pause", "added")
		return g
	}
	t.Run("embedded", func(t *testing.T) { restored(t, obj{"services": []obj{}}).stop() })
	t.Run("a cluster, and back", func(t *testing.T) {
		g := restored(t, obj{"host": obj{"nats": obj{"url": startNATS(t, nil).url}}, "services": []obj{}})
		again, err := g.command(t.Context(), "backup", "-").Output()
		check(t, err)
		back := newGateway(t, obj{"services": []obj{}})
		back.cli("restore", back.write("backup", again))
		back.start()
		equal(t, "the series", back.history("series"), g.history("series")...)
		back.expectTopics(g.topics())
	})
}
