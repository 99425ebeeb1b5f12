package e2e

import (
	"bufio"
	"encoding/json"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

type deadLetter struct {
	ID, Reason string
	Attempts   int
	Tracked    map[string]string
}

func (g *gateway) deadLetters(service string) []deadLetter {
	g.t.Helper()
	return ask[struct{ DeadLetters []deadLetter }](g, "GET", "/services/"+service+"/dead-letters", nil).DeadLetters
}

func TestFindMendAndResendAnOrder(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	with := func(query string) obj {
		return serviceOf(t, "orders", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "${customer}"}, obj{
			"payloadConverters": jq(query), "onError": "DEAD_LETTER", "archive": "archive", "trackedFields": obj{"order": ".id", "customer": "customer"},
		})
	}
	g := start(t, with(".total + 1"))
	for customer, body := range map[string]string{"a": `{"id":4710,"total":1}`, "b": `{"id":4711,"total":"2"}`, "c": `{"id":4712,"total":"3"}`, "d": `{"id":4713,"total":"4"}`} {
		rabbit.Send(queue, &amqp.Message{Value: body, ApplicationProperties: obj{"customer": customer}})
	}
	g.await("orders", "done", func(s status) bool { return s.Failed == 3 && s.Published == 1 })
	contains(t, g.cli("find", "orders", "order=4710"), "PUBLISHED")
	contains(t, g.cli("find", "orders", "order=4711"), "DEAD_LETTERED")
	if listed := g.cli("dlq", "ls", "orders", "--field", "customer=c"); !strings.Contains(listed, "4712") || strings.Contains(listed, "4711") {
		t.Errorf("by a tracked field: %s", listed)
	}

	mended := g.write("mended.json", must(json.Marshal(with(".total | tonumber + 1"))))
	letters := g.deadLetters("orders")
	if code, text := g.try(nil, "try", "-c", "sluice.json", "--dead-letter", "orders/"+letters[0].ID); code != 1 {
		t.Errorf("the old chain: %s", text)
	}
	contains(t, g.cli("try", "-c", mended, "--dead-letter", "orders/"+letters[0].ID), "$JQ", letters[0].Tracked["order"])
	rabbit.AwaitCount(queue+".dlq", 3)

	g.configure(with(".total | tonumber + 1"))
	brokertest.Eventually(t, "the file is reloaded", func() bool { return strings.Contains(g.log(), "reloaded") })
	g.cli("dlq", "resend", "orders", "--field", "order=4711")
	g.expectTopics(map[string]string{"a": "2", "b": "3"})
	g.cli("dlq", "delete", "orders", "--field", "order=4712")
	g.cli("dlq", "resend", "orders", "--all")
	g.expectTopics(map[string]string{"a": "2", "b": "3", "d": "5"})
	rabbit.AwaitCount(queue+".dlq", 0)
}

func TestAnInterruptedResendLosesNothing(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	messages, topics := keyed(2000)
	rabbit.Send(queue, messages...)
	g := start(t, serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "${missing}"}, obj{"onError": "DEAD_LETTER"}))
	g.await("s", "done", func(s status) bool { return s.Failed == 2000 && s.InFlight == 0 })
	g.cli("pause", "s")

	response := must(http.DefaultClient.Do(g.request("POST", "/api/v1/services/s/dead-letters/resend", obj{"all": true})))
	defer response.Body.Close()
	contains(t, must(bufio.NewReader(response.Body).ReadString('\n')), `"total":2000`)
	g.kill()

	g.configure(serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "${key}"}, nil))
	g.start()
	g.cli("resume", "s")
	g.cli("dlq", "resend", "s", "--all")
	g.expectTopics(topics)
}

func TestAResendReachesOnlyItsOwnSubscription(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	rabbit, key := brokertest.NewRabbit(t), brokertest.Name("news")
	process := newEndpoint(t, func(body string) (int, string) {
		if mended.Load() {
			return http.StatusOK, "{}"
		}
		return refusing(body)(body)
	})
	config := servicesOf(
		serviceOf(t, "failing", "TOPIC_LISTENER", obj{"sourceName": key}, obj{"onError": "DEAD_LETTER", "sinks": process.sinks()}),
		serviceOf(t, "other", "TOPIC_LISTENER", obj{"sourceName": key, "diffusionTopicTemplate": "other"}, everyEvent()))
	config["id"] = key
	g := start(t, config)
	rabbit.PublishTopic(key, "first")
	g.await("failing", "done", func(s status) bool { return s.Failed == 1 })
	mended.Store(true)
	g.cli("dlq", "resend", "failing", "--all")
	rabbit.PublishTopic(key, "second")
	equal(t, "processed", process.await(3), "first", "first", "second")
	g.awaitPublished("other", 2)
	equal(t, "the other subscriber", g.history("other"), "first", "second")
}
