package e2e

import (
	"slices"
	"sync/atomic"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// numbersOnly is a listener that keeps every event, and for which anything but an integer is bad.
func numbersOnly(t testing.TB, name, queue, onError string) obj {
	framework := everyEvent()
	framework["topicProperties"].(obj)["topicType"] = "INT64"
	framework["onError"] = onError
	return serviceOf(t, name, "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": name}, framework)
}

func TestDeadLetterAndDiscard(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queues := map[string]string{"DEAD_LETTER": rabbit.Queue("classic"), "DISCARD": rabbit.Queue("classic")}
	var services []obj
	for policy, queue := range queues {
		rabbit.Send(queue, &amqp.Message{Value: "1"},
			&amqp.Message{Value: "bad", Header: &amqp.MessageHeader{TTL: 3600e9}, ApplicationProperties: obj{"order": int32(7)}},
			&amqp.Message{Value: "2"})
		services = append(services, numbersOnly(t, policy, queue, policy))
	}
	g := start(t, servicesOf(services...))
	for policy := range queues {
		if s := g.awaitPublished(policy, 2); s.Failed != 1 || s.State != "ACTIVE" {
			t.Errorf("status: %+v", s)
		}
		equal(t, policy, g.history(policy), "1", "2")
	}
	letter := rabbit.Take(queues["DEAD_LETTER"]+".dlq", 1)[0]
	if letter.Value != "bad" || letter.ApplicationProperties["order"] != int32(7) || !letter.Header.Durable || letter.Header.TTL != 0 {
		t.Errorf("the dead letter: %+v with %+v", letter, letter.Header)
	}
	contains(t, letter.Annotations["x-sluice-reason"].(string), "$Object_to_Long")
	equal(t, "the discarding service's dead letter queue", []int{rabbit.Count(queues["DISCARD"] + ".dlq")}, -1)
}

func TestThirtyResumesOnAQuorumQueueLoseNothing(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("quorum")
	rabbit.Publish(queue, slices.Concat(numbers(0, 20), []string{"bad"}, numbers(20, 40), []string{"bad"}, numbers(40, 60))...)
	g := start(t, numbersOnly(t, "s", queue, "PAUSE"))
	// The queue may put a message that has returned twice behind the others, so the good ones can be done early.
	for i, done := 0, false; !done; i++ {
		g.await("s", "paused or done", func(s status) bool {
			done = rabbit.Count(queue+".dlq") == 2
			return s.State == "PAUSED" || done
		})
		if i > 32 {
			t.Fatal("the bad messages are never dead-lettered")
		}
		ask[status](g, "POST", "/services/s/"+[]string{"resume", "restart"}[i%2], nil)
	}
	g.awaitPublished("s", 60)
	equal(t, "published", g.history("s"), numbers(0, 60)...)
	equal(t, "dead letters", bodies(rabbit.Take(queue+".dlq", 2)), "bad", "bad")
}

func TestPauseReasonsStackAndLast(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	rabbit.Publish(queue, "bad")
	idle := numbersOnly(t, "idle", rabbit.Queue("classic"), "PAUSE")
	idle["config"].(obj)["state"] = "paused"
	g := start(t, servicesOf(numbersOnly(t, "s", queue, "PAUSE"), idle))
	g.awaitPaused("s", "APPLICATION_ERROR")
	g.cli("pause", "s")
	g.kill()
	g.start()
	g.awaitPaused("s", "REQUESTED", "APPLICATION_ERROR")
	g.cli("restart", "s")
	g.awaitPaused("s", "REQUESTED")
	g.cli("resume", "s")
	g.awaitPaused("s", "APPLICATION_ERROR")

	g.awaitPaused("idle", "REQUESTED")
	g.cli("resume", "idle")
	g.awaitPaused("idle")
	if code, text := g.try(nil, "resume", "idle", "--dead-letter"); code == 0 {
		t.Errorf("there was nothing to dead-letter: %s", text)
	}

	// A change to the service clears its error.
	g.configure(servicesOf(serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "text"}, nil)))
	g.expectTopics(map[string]string{"text": "bad"})
}

func TestASinksOutageHoldsMessagesAndRepeatsNoOtherSink(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	rabbit, first := brokertest.NewRabbit(t), newEndpoint(t, nil)
	second := newEndpoint(t, whenUp(&up))
	queue := rabbit.Queue("quorum")
	rabbit.Publish(queue, numbers(0, 20)...)
	g := start(t, serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "publishTopics": false},
		obj{"sinks": append(first.sinks(), second.sinks()...), "publicationRetries": 2, "retryIntervalMs": 20}))
	contains(t, g.awaitPaused("s", "DISCONNECTED").Error, "503")
	second.await(25) // more attempts than the queue allows deliveries
	rabbit.AwaitCount(queue, 19)
	up.Store(true)
	if s := g.awaitPublished("s", 20); s.Received != 20 || s.Failed != 0 || s.State != "ACTIVE" {
		t.Errorf("status: %+v", s)
	}
	g.expectTopics(map[string]string{})
	equal(t, "the first sink", first.seen(), numbers(0, 20)...)
	equal(t, "the second sink", slices.Compact(second.seen()), numbers(0, 20)...)
}

func TestTheOriginalStaysUntilItsDeadLetterIsAccepted(t *testing.T) {
	t.Parallel()
	peer := brokertest.NewPeer(t, brokertest.PeerOptions{Outcomes: map[string][]string{"q.dlq": slices.Repeat([]string{"release"}, 5)}})
	peer.Publish("q", brokertest.Texts("bad")...)
	service := numbersOnly(t, "s", "q", "DEAD_LETTER")
	service["config"].(obj)["application"].(obj)["amqpServerConnection"] = obj{"connectionUrl": peer.URL}
	g := start(t, service)
	peer.Await("accepted", 1)
	equal(t, "the queue and its dead letters", []int{peer.Count("q"), peer.Count("q.dlq")}, 0, 1)
	contains(t, g.log(), "cannot be dead-lettered")
}

func TestSkippedAndSplitMessagesKeepOrder(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue, framework := rabbit.Queue("classic"), everyEvent()
	framework["payloadConverters"] = jq("select(. % 4 != 0) | ., -.")
	rabbit.Publish(queue, numbers(0, 1000)...)
	g := start(t, serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "t"}, framework))
	if s := g.awaitPublished("s", 750); s.Skipped != 250 {
		t.Errorf("status: %+v", s)
	}
	var want []string
	for n, text := range numbers(0, 1000) {
		if n%4 != 0 {
			want = append(want, text, "-"+text)
		}
	}
	equal(t, "events", g.history("t"), want...)
}
