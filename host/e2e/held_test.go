package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// held is the message that a service is paused on, or is waiting to try again.
type held struct {
	ID, Error      string
	Since          time.Time
	Attempts, Size int
	Message        *struct {
		Body               string
		Properties, Fields obj
	}
}

// awaitHeld waits until a service shows a held message whose body starts so.
func (g *gateway) awaitHeld(service, body string) *held {
	g.t.Helper()
	return g.await(service, "holding "+body, func(s status) bool {
		return s.Held != nil && s.Held.Message != nil && strings.HasPrefix(s.Held.Message.Body, body)
	}).Held
}

func TestTheStatusShowsTheMessageThatPausedAService(t *testing.T) {
	t.Parallel()
	rabbit, began := brokertest.NewRabbit(t), time.Now()
	queue, body := rabbit.Queue("classic"), "no number "+strings.Repeat("é", 50_000)
	rabbit.Send(queue, &amqp.Message{Value: body, Properties: &amqp.MessageProperties{MessageID: "order-7"}, ApplicationProperties: obj{"customer": "acme"}})
	g := start(t, numbersOnly(t, "s", queue, "PAUSE"))
	g.awaitPaused("s", "APPLICATION_ERROR")
	h := g.awaitHeld("s", "no number")
	contains(t, h.Error, "$Object_to_Long")
	equal[any](t, "the held message", []any{h.Size, h.Attempts, h.Since.After(began), h.Message.Body == body[:64<<10], h.Message.Properties["customer"], h.Message.Fields["messageId"]},
		len(body), 1, true, true, "acme", "order-7")
	contains(t, g.cli("status", "s"), h.ID, "$Object_to_Long", "no number é", "customer", "acme")
	if listed := ask[struct{ Services []status }](g, "GET", "/services", nil).Services[0].Held; listed == nil || listed.ID != h.ID || listed.Message != nil {
		t.Errorf("in the list of services: %+v", listed)
	}

	g.kill()
	g.start()
	equal(t, "its id after a crash", []string{g.awaitHeld("s", "no number").ID}, h.ID)
	g.cli("resume", "s", "--dead-letter", "--message", h.ID)
	rabbit.AwaitCount(queue+".dlq", 1)
	g.await("s", "active with nothing held", func(s status) bool { return s.State == "ACTIVE" && s.Held == nil })
}

func TestOnlyTheNamedMessageIsMovedAsideAndItIsNotTriedAgain(t *testing.T) {
	t.Parallel()
	rabbit, sink := brokertest.NewRabbit(t), newEndpoint(t, failingAtFirst("pay-1", 1, http.StatusBadRequest))
	queue := rabbit.Queue("classic")
	rabbit.Publish(queue, "pay-1", "pay-2")
	g := start(t, sinkListener(t, "s", queue, "", sink.sinks()))
	g.awaitPaused("s", "APPLICATION_ERROR")
	code, _ := g.call("POST", "/api/v1/services/s/resume?deadLetter=true&message=another", nil)
	equal(t, "naming another message", []any{code, g.status("s").State}, http.StatusConflict, "PAUSED")

	g.cli("resume", "s", "--dead-letter")
	g.awaitPublished("s", 1)
	equal(t, "requests", sink.seen(), "pay-1", "pay-2")

	rabbit.Publish(queue, "pay-1")
	equal(t, "failed", []int{g.awaitPublished("s", 2).Failed}, 1)
	equal(t, "requests, with an equal message", sink.seen(), "pay-1", "pay-2", "pay-1")
	contains(t, g.deadLetters("s")[0].Reason, "400")
	rabbit.AwaitCount(queue+".dlq", 1)
}

func TestEveryBadDocumentOfAnEnvelopeIsMovedAside(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	sink := newEndpoint(t, func(body string) (int, string) { return refusing("bad" + strings.TrimPrefix(body, "bad"))(body) })
	g := start(t, servicesOf(
		serviceOf(t, "send", "DOCUMENT_SEND", obj{"targetName": queue}, nil),
		serviceOf(t, "s", "DOCUMENT_LISTEN", obj{"sourceName": queue, "redeliveryDelaysMs": []int{}}, obj{"onError": "PAUSE", "sinks": sink.sinks()})))
	documents := []string{"1", "badA", "2", "badB", "3"}
	equal(t, "envelopes", []int{g.send("send", documents...).Messages}, 1)
	g.awaitPaused("s", "APPLICATION_ERROR")
	g.awaitHeld("s", "badA")
	g.cli("resume", "s", "--dead-letter")
	if s := g.awaitPublished("s", 3); s.Failed != 2 || s.State != "ACTIVE" {
		t.Errorf("status: %+v", s)
	}
	equal(t, "requests", sink.seen(), documents...)
	rabbit.AwaitCount(queue+".dlq", 2)
	equal(t, "dead letters", bodiesOf(rabbit.Take(queue+".dlq", 2)), "badA", "badB")
}

func TestStaticModeLetsAMessageBeMovedAside(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	rabbit.Publish(queue, "1", "bad", "2")
	config := servicesOf(numbersOnly(t, "s", queue, "PAUSE"))
	config["global"] = obj{"framework": obj{"mode": "STATIC"}}
	g := start(t, config)
	g.awaitPaused("s", "APPLICATION_ERROR")
	g.cli("resume", "s", "--dead-letter")
	g.awaitPublished("s", 2)
	equal(t, "the topic", g.history("s"), "1", "2")
	equal(t, "dead letters", bodies(rabbit.Take(queue+".dlq", 1)), "bad")
}

func TestAMessageThatAlwaysTimesOutIsMovedAsideDuringItsOutage(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queues, endpoints, services := map[string]string{}, map[string]*endpoint{}, []obj{}
	for _, kind := range []string{"QUEUE_LISTENER", "QUEUE_POLLER", "QUEUE_TRIGGER", "DOCUMENT_LISTEN"} {
		var attempts atomic.Int32
		queues[kind], endpoints[kind] = rabbit.Queue("classic"), newEndpoint(t, func(body string) (int, string) {
			if body != "slow" {
				return http.StatusOK, "{}"
			}
			if attempts.Add(1) > 2 {
				<-t.Context().Done()
			}
			return http.StatusGatewayTimeout, "{}"
		})
		rabbit.Publish(queues[kind], "a", "slow", "b")
		sinks := component("$HTTP", obj{"url": endpoints[kind].url, "timeoutMs": 200_000}) // the operator does not wait for that
		services = append(services, serviceOf(t, kind, kind, obj{"sourceName": queues[kind]},
			obj{"payloadConverters": chain("$TextMessageToStringConverter"), "sinks": sinks, "onError": "DISCARD"}))
	}
	g := start(t, servicesOf(services...))
	for name, queue := range queues {
		brokertest.Eventually(t, "the third attempt hangs", func() bool { return strings.Count(strings.Join(endpoints[name].seen(), " "), "slow") == 3 })
		h := g.awaitHeld(name, "slow")
		contains(t, h.Error, "504")
		equal(t, "attempts, and failed messages", []int{h.Attempts, g.status(name).Failed}, 2, 0)
		if code, text := g.try(nil, "resume", name, "--dead-letter", "--message", "another"); code == 0 || !strings.Contains(text, "another") {
			t.Errorf("naming another message: exit %d\n%s", code, text)
		}

		g.cli("resume", name, "--dead-letter", "--message", h.ID)
		if s := g.awaitPublished(name, 2); s.Failed != 1 || s.Held != nil || s.Error != "" || s.State != "ACTIVE" {
			t.Errorf("status: %+v", s)
		}
		equal(t, name, sorted(endpoints[name].seen()), "a", "b", "slow", "slow", "slow")
		letter := rabbit.Take(queue+".dlq", 1)
		equal(t, "dead letters", bodies(letter), "slow")
		contains(t, letter[0].Annotations["x-sluice-reason"].(string), "moved aside", "504")
	}
}
