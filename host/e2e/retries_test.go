package e2e

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// failingAtFirst gives an answer that is code for the first n requests with a body, and success for all others.
func failingAtFirst(bad string, n int32, code int) func(string) (int, string) {
	var requests atomic.Int32
	return func(body string) (int, string) {
		if body == bad && requests.Add(1) <= n {
			return code, "{}"
		}
		return http.StatusOK, "{}"
	}
}

// sinkListener is a listener with a topic of its own name, and these sinks. An empty onError leaves the default.
func sinkListener(t testing.TB, name, queue, onError string, sinks []obj) obj {
	framework := obj{"sinks": sinks}
	if onError != "" {
		framework["onError"] = onError
	}
	return serviceOf(t, name, "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": name}, framework)
}

func sorted(texts []string) []string { return slices.Sorted(slices.Values(texts)) }

// Each fails more often than a message that may be at fault is tried.
func TestTimeoutsAtASinkBlameNoMessage(t *testing.T) {
	t.Parallel()
	const failures = 7
	rabbit, endpoints, services := brokertest.NewRabbit(t), map[string]*endpoint{}, []obj{}
	for _, policy := range []string{"PAUSE", "DEAD_LETTER"} {
		for fault, code := range map[string]int{"504": http.StatusGatewayTimeout, "408": http.StatusRequestTimeout, "hang": 0} {
			name, queue, answer := fault+"-"+policy, rabbit.Queue("classic"), failingAtFirst("25", failures, code)
			endpoints[name] = newEndpoint(t, func(body string) (int, string) {
				if code, text := answer(body); code != 0 {
					return code, text
				}
				<-t.Context().Done()
				return http.StatusOK, "{}"
			})
			sinks := endpoints[name].sinks()
			if fault == "hang" {
				sinks[0]["parameters"].(obj)["timeoutMs"] = 500
			}
			rabbit.Publish(queue, numbers(0, 50)...)
			services = append(services, sinkListener(t, name, queue, policy, sinks))
		}
	}
	g := start(t, servicesOf(services...))
	for name, sink := range endpoints {
		if s := g.awaitPublished(name, 50); s.Failed != 0 || s.Received != 50 || s.State != "ACTIVE" {
			t.Errorf("%s: %+v", name, s)
		}
		equal(t, name, slices.Compact(sorted(sink.seen())), sortedNumbers(0, 50)...)
	}
}

func TestA500IsTriedSixTimesBeforeItCounts(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	endpoints := map[string]*endpoint{
		"recovers": newEndpoint(t, failingAtFirst("b", 5, http.StatusInternalServerError)),
		"fails":    newEndpoint(t, failingAtFirst("b", 1000, http.StatusInternalServerError)),
	}
	var services []obj
	for name, sink := range endpoints {
		queue := rabbit.Queue("classic")
		rabbit.Publish(queue, "a", "b", "c")
		services = append(services, sinkListener(t, name, queue, "DEAD_LETTER", sink.sinks()))
	}
	g := start(t, servicesOf(services...))
	equal(t, "failed", []int{g.awaitPublished("recovers", 3).Failed, g.awaitPublished("fails", 2).Failed}, 0, 1)
	for name, sink := range endpoints {
		equal(t, name, sink.seen(), "a", "b", "b", "b", "b", "b", "b", "c")
	}
	letter := g.deadLetters("fails")[0]
	contains(t, letter.Reason, "500")
	equal(t, "attempts", []int{letter.Attempts}, 6)
}

func TestNoRequestIsMadeDuringARetryAfter(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"QUEUE_LISTENER", "QUEUE_TRIGGER"} {
		t.Run(kind, func(t *testing.T) {
			var mu sync.Mutex
			var times []time.Time
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				if times = append(times, time.Now()); len(times) == 1 {
					w.Header().Set("Retry-After", "2")
					w.WriteHeader(http.StatusTooManyRequests)
				}
			}))
			defer server.Close()
			rabbit := brokertest.NewRabbit(t)
			queue := rabbit.Queue("classic")
			rabbit.Publish(queue, "0")
			g := start(t, serviceOf(t, "s", kind, obj{"sourceName": queue}, obj{"sinks": component("$HTTP", obj{"url": server.URL})}))
			// A trigger starts on these at once, so they come only when the sink knows of the wait.
			g.await("s", "waiting or done", func(s status) bool { return strings.Contains(s.Error, "429") || s.Published == 1 })
			rabbit.Publish(queue, numbers(1, 10)...)
			equal(t, "failed", []int{g.awaitPublished("s", 10).Failed}, 0)
			mu.Lock()
			defer mu.Unlock()
			if wait := times[1].Sub(times[0]); wait < 2*time.Second || len(times) != 11 {
				t.Errorf("the second of %d requests came after %v", len(times), wait)
			}
		})
	}
}

func TestOverlappedRequestsThatSucceededAreNotRepeated(t *testing.T) {
	t.Parallel()
	rabbit, sink := brokertest.NewRabbit(t), newEndpoint(t, failingAtFirst("200", 8, http.StatusServiceUnavailable))
	queue := rabbit.Queue("classic")
	rabbit.Publish(queue, numbers(0, 400)...)
	g := start(t, sinkListener(t, "s", queue, "", component("$HTTP", obj{"url": sink.url, "overlap": 4})))
	g.awaitPublished("s", 400)
	equal(t, "requests", sorted(sink.seen()), sorted(append(numbers(0, 400), slices.Repeat([]string{"200"}, 8)...))...)
}

// The nine refusals take five seconds, and the queue is full for as long.
func TestAReplyIsHeldThroughAnOutage(t *testing.T) {
	t.Parallel()
	peer := brokertest.NewPeer(t, brokertest.PeerOptions{
		Username: "key", Password: "c2VjcmV0", Outcomes: map[string][]string{"replies": slices.Repeat([]string{"reject com.microsoft:server-busy"}, 9)},
	})
	rabbit, busy, full := brokertest.NewRabbit(t), newEndpoint(t, nil), newEndpoint(t, func(body string) (int, string) { return http.StatusOK, `"` + body + `"` })
	queue, replies := rabbit.Queue("classic"), rabbit.Name()
	rabbit.Declare(replies, obj{"x-max-length": 5, "x-overflow": "reject-publish"})
	rabbit.Publish(queue, numbers(0, 20)...)
	g := start(t, servicesOf(
		serviceOf(t, "busy", "QUEUE_TRIGGER",
			obj{"sourceName": "q", "reply": true, "replyTo": "replies", "amqpServerConnection": obj{"connectionUrl": peer.ConnectionString}}, obj{"sinks": busy.sinks()}),
		serviceOf(t, "full", "QUEUE_TRIGGER", obj{"sourceName": queue, "reply": true, "replyTo": replies},
			obj{"payloadConverters": chain("$TextMessageToStringConverter"), "sinks": full.sinks()})))
	g.awaitOutage("full", "the queue is full")

	peer.Publish("q", brokertest.Texts("request")...)
	g.awaitOutage("busy", "server-busy")
	failed := g.awaitPublished("busy", 1).Failed
	equal(t, "failed, processed, replies", []int{failed, len(busy.seen()), peer.Count("replies")}, 0, 1, 1)

	g.awaitOutage("full", "the queue is full")
	equal(t, "replies", bodiesOf(rabbit.Take(replies, 20)), sortedNumbers(0, 20)...)
	equal(t, "failed, and further replies", []int{g.awaitPublished("full", 20).Failed, rabbit.Count(replies)}, 0, 0)
	equal(t, "processed", sorted(full.seen()), sortedNumbers(0, 20)...)
}

func TestARefusedAttachIsRetried(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Name()
	rabbit.Declare(queue, nil)
	g := start(t, serviceOf(t, "s", "QUEUE_TRIGGER", obj{"sourceName": queue, "durable": false, "reply": true}, nil))
	if s := g.awaitPaused("s", "APPLICATION_ERROR"); s.Held != nil || !strings.Contains(s.Error, "durable") {
		t.Errorf("status: %+v", s)
	}
	rabbit.Delete(queue)
	g.awaitPaused("s")
}
