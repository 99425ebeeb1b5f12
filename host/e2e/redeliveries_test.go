package e2e

import (
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// expectCountsAddUp checks that each received message is counted in one place.
func expectCountsAddUp(t testing.TB, s status) {
	t.Helper()
	if s.Received != s.Published+s.Failed+s.Skipped+s.InFlight+s.Returned {
		t.Errorf("the counts do not add up: %+v", s)
	}
}

// A quorum queue drops a message that has returned 20 times.
func TestInterruptionsDuringAnOutageLoseNothing(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	rabbit, proxy := brokertest.NewRabbit(t), brokertest.NewProxy(t, brokertest.URL(t))
	queues, delivered, services := map[string]string{}, map[string]chan string{}, []obj{}
	for _, kind := range []string{"QUEUE_LISTENER", "QUEUE_TRIGGER", "DOCUMENT_LISTEN"} {
		accepted := make(chan string, 1000)
		sink := newEndpoint(t, func(body string) (int, string) {
			code, text := whenUp(&up)(body)
			if code == http.StatusOK {
				accepted <- body
			}
			return code, text
		})
		queues[kind], delivered[kind] = rabbit.Queue("quorum"), accepted
		rabbit.Publish(queues[kind], numbers(0, 10)...)
		services = append(services, serviceOf(t, kind, kind, obj{"sourceName": queues[kind]},
			obj{"payloadConverters": chain("$TextMessageToStringConverter"), "sinks": sink.sinks()}))
	}
	g := start(t, onShared(obj{"connectionUrl": proxy.URL, "maxRetryIntervalMs": 200}, services...))

	for i := range 25 {
		for name, queue := range queues {
			g.await(name, "holding a message, or left with none", func(s status) bool {
				return s.State == "ACTIVE" && s.InFlight > 0 && s.Error != "" || rabbit.Count(queue+".dlq") >= 10
			})
		}
		switch {
		case i%10 == 4:
			g.kill()
			g.start()
		case i%10 == 9:
			g.stop()
			g.start()
		case i%2 == 0:
			proxy.Cut()
			for name := range queues {
				g.awaitPaused(name, "DISCONNECTED")
			}
			proxy.Restore()
		default:
			for name := range queues {
				ask[status](g, "POST", "/services/"+name+"/restart", nil)
			}
		}
	}

	up.Store(true)
	for name, queue := range queues {
		letters := 0
		g.await(name, "done", func(s status) bool {
			letters = max(rabbit.Count(queue+".dlq"), 0)
			return s.InFlight == 0 && len(delivered[name])+letters >= 10
		})
		t.Logf("%s: %d delivered, %d dead-lettered", name, len(delivered[name]), letters)
		if letters == 0 {
			t.Fatalf("%s: no message came near the limit", name)
		}
		dead := rabbit.Take(queue+".dlq", letters)
		contains(t, dead[0].Annotations["x-sluice-reason"].(string), "delivered 16 times and never acknowledged")
		safe := bodies(dead)
		for len(delivered[name]) > 0 {
			safe = append(safe, <-delivered[name])
		}
		equal(t, name, slices.Compact(sorted(safe)), numbers(0, 10)...)
	}
	contains(t, g.log(), "never acknowledged")
}

func TestAPauseOrAStopRepeatsNothingAtAnOutputThatHasIt(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	rabbit, first := brokertest.NewRabbit(t), newEndpoint(t, nil)
	second := newEndpoint(t, func(body string) (int, string) {
		if body == "50" {
			return whenUp(&up)(body)
		}
		return http.StatusOK, "{}"
	})
	g := newGateway(t, nil)
	d := newDesk(g)
	d.listen("s", obj{"sinks": append(first.sinks(), second.sinks()...)})
	rabbit.Publish(d.queues["s"], numbers(0, 100)...)
	g.start()
	g.awaitOutage("s", "503")

	g.cli("pause", "s")
	expectCountsAddUp(t, g.await("s", "rid of its messages", func(s status) bool { return s.InFlight == 0 && s.Returned > 0 }))
	g.cli("resume", "s")
	g.await("s", "holding it again", func(s status) bool { return s.Redelivered > 0 && s.Held != nil })
	g.stop()
	up.Store(true)
	g.start()
	g.awaitPublished("s", 50)
	equal(t, "the topic", g.history("s"), numbers(0, 100)...)
	equal(t, "the first sink", first.seen(), numbers(0, 100)...)
	equal(t, "the second sink", slices.Compact(second.seen()), numbers(0, 100)...)
}

func TestMovingOneAsideRepeatsNothingAndTheCountsAddUp(t *testing.T) {
	t.Parallel()
	g, sink := newGateway(t, nil), newEndpoint(t, refusing("500"))
	d := newDesk(g)
	d.listen("s", obj{"sinks": sink.sinks()})
	d.send("s", numbers(0, 1001)...)
	g.start()
	g.awaitPaused("s", "APPLICATION_ERROR")
	paused := g.await("s", "rid of its messages", func(s status) bool { return s.InFlight == 0 })
	expectCountsAddUp(t, paused)
	equal(t, "published and failed at the pause", []int{paused.Published, paused.Failed}, 500, 1)

	g.cli("resume", "s", "--dead-letter")
	s := g.awaitPublished("s", 1000)
	equal(t, "received, published, failed, skipped, returned and redelivered",
		[]int{s.Received, s.Published, s.Failed, s.Skipped, s.Returned, s.Redelivered}, 1001, 1000, 1, 0, 0, paused.Returned+1)
	equal(t, "the topic", g.history("s"), numbers(0, 1001)...)
	equal(t, "the sink", sink.seen(), numbers(0, 1001)...)
	equal(t, "dead letters", bodies(d.Take(d.queues["s"]+".dlq", 1)), "500")
}

func TestAMessageThatIsSettledUnprocessedCountsAsSkipped(t *testing.T) {
	t.Parallel()
	g := newGateway(t, nil)
	g.install("fetcher", puppet("v1", "FETCHER"))
	d := newDesk(g)
	d.add("s", "FETCHER", obj{})
	d.send("s", "a", "unprocessed", "b")
	g.start()
	s := g.await("s", "done", func(s status) bool { return s.Received == 3 && s.InFlight == 0 })
	equal(t, "published and skipped", []int{s.Published, s.Skipped}, 2, 1)
	equal(t, "the topic", g.history("s"), "a v1", "b v1")
}

func TestAnOversizeMessageFailsOnlyTheServiceThatItIsMeantFor(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue, others := rabbit.Queue("classic"), rabbit.Name()
	config := servicesOf(serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "messageSelector": "color = 'red'", "unmatchedQueue": others}, nil))
	config["host"] = obj{"limits": obj{"messageBytes": 1024}}
	oversize := func(color string) *amqp.Message {
		return &amqp.Message{Data: [][]byte{make([]byte, 200_000)}, ApplicationProperties: obj{"color": color}}
	}
	rabbit.Send(queue, oversize("blue"), oversize("red"))
	s := start(t, config).awaitPaused("s", "APPLICATION_ERROR")
	contains(t, s.Error, "messageBytes")
	rabbit.AwaitCount(others, 1)
	moved := rabbit.Take(others, 1)[0]
	equal(t, "the unmatched message", []any{moved.ApplicationProperties["color"], len(moved.GetData())}, "blue", 200_000)
	rabbit.AwaitCount(queue, 1)
}
