package e2e

import (
	"os"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

func TestAnEditDuringAStoreOutageIsAppliedAfterIt(t *testing.T) {
	t.Parallel()
	server, rabbit := startNATS(t, nil), brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	with := func(name string) obj {
		config := servicesOf(serviceOf(t, name, "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": name}, nil))
		config["host"] = obj{"nats": obj{"url": server.url}}
		return config
	}
	g := start(t, with("before"))
	g.awaitStandby("before", false)
	server.kill()
	g.configure(with("after"))
	g.awaitLog("reloaded", 1) // or not reloaded: either way it has been read
	server.start()
	g.awaitServices("after")
	g.awaitStandby("after", false)
	rabbit.Publish(queue, "a")
	g.expectTopics(map[string]string{"after": "a"})
}

func TestASlowConstructorHoldsUpOnlyItsOwnService(t *testing.T) {
	t.Parallel()
	g := newGateway(t, nil)
	g.install("slow", puppet("v1", "puppet"))
	d := newDesk(g)
	d.listen("other", obj{})
	g.start()
	addSlow := func(name string) {
		d.listen(name, obj{"payloadConverters": component("puppet", obj{"blockOn": g.path(name)})})
		brokertest.Eventually(t, "the constructor runs", func() bool { return len(g.lines(name)) > 0 })
	}

	// Had these waited for the constructor, it would have run out of time, and its service would have been refused.
	addSlow("slow")
	g.cli("pause", "other")
	g.cli("resume", "other")
	g.cli("restart", "other")
	d.send("other", "a")
	d.expect("other", "a")
	check(t, os.Truncate(g.path("slow"), 0))
	g.awaitLog("reloaded the", 1)
	d.send("slow", "b")
	d.expect("slow", "b")

	addSlow("slower")
	began := time.Now()
	if g.stop(); time.Since(began) > 20*time.Second {
		t.Error("the shutdown has waited for the constructor's 30 seconds")
	}
}
