package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

type (
	sendAnswer struct{ Documents, Messages int }
	getAnswer  struct {
		Documents []struct {
			ID, Body   string
			BodyBase64 []byte
			Properties obj
		}
		Receipt string
	}
)

func (a getAnswer) bodies() (texts []string) {
	for _, d := range a.Documents {
		texts = append(texts, d.Body)
	}
	return texts
}

func documentsOf(bodies ...string) obj {
	documents := []obj{}
	for _, body := range bodies {
		documents = append(documents, obj{"body": body})
	}
	return obj{"documents": documents}
}

func operation(service, name string) string { return "/services/" + service + "/operations/" + name }

func (g *gateway) send(service string, bodies ...string) sendAnswer {
	g.t.Helper()
	return ask[sendAnswer](g, "POST", operation(service, "send"), documentsOf(bodies...))
}

func (g *gateway) get(service string, wish obj) getAnswer {
	g.t.Helper()
	return ask[getAnswer](g, "POST", operation(service, "get"), wish)
}

func (g *gateway) ack(service string, got getAnswer, failed ...int) {
	g.t.Helper()
	ask[obj](g, "POST", operation(service, "ack"), obj{"receipt": got.Receipt, "failed": failed})
}

func TestSendBatches(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	plain, batched, full := rabbit.Name(), rabbit.Name(), rabbit.Name()
	rabbit.Declare(full, obj{"x-max-length": 1, "x-overflow": "reject-publish"})
	g := start(t, servicesOf(
		serviceOf(t, "five", "DOCUMENT_SEND", obj{"targetName": batched}, nil),
		serviceOf(t, "all", "DOCUMENT_SEND", obj{"targetName": batched, "batchSize": 0}, nil),
		serviceOf(t, "plain", "DOCUMENT_SEND", obj{"targetName": plain, "batchSize": 1}, nil),
		serviceOf(t, "full", "DOCUMENT_SEND", obj{"targetName": full, "batchSize": 2}, nil),
		serviceOf(t, "get", "DOCUMENT_GET", obj{"sourceName": batched, "minimumDocuments": 24}, nil)))
	equal(t, "answers", []sendAnswer{g.send("five", numbers(0, 12)...), g.send("all", numbers(12, 24)...), g.send("plain", "a", "b"), g.send("all")},
		sendAnswer{12, 3}, sendAnswer{12, 1}, sendAnswer{2, 2}, sendAnswer{})
	equal(t, "counted", []int{g.status("five").Published}, 3)
	equal(t, "plain messages", bodies(rabbit.Take(plain, 2)), "a", "b")
	equal(t, "documents", g.get("get", obj{}).bodies(), numbers(0, 24)...)

	g.send("full", "fits")
	code, text := g.call("POST", "/api/v1"+operation("full", "send"), documentsOf("a", "b"))
	equal(t, "the status for a full queue", []int{code}, http.StatusBadGateway)
	contains(t, string(text), `"documents":0`, `"document":1`)
	code, text = g.call("POST", "/api/v1"+operation("five", "send"), obj{"documents": []obj{{"body": "a"}, {"bdoy": "b"}}})
	equal(t, "the status for a misspelt key", []int{code}, http.StatusBadRequest)
	contains(t, string(text), "bdoy")
}

func TestGet(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Name()
	g := start(t, servicesOf(
		serviceOf(t, "send", "DOCUMENT_SEND", obj{"targetName": queue, "batchSize": 2}, nil),
		serviceOf(t, "get", "DOCUMENT_GET", obj{"sourceName": queue, "timeoutMs": -1}, nil),
		serviceOf(t, "forgetful", "DOCUMENT_GET", obj{"sourceName": queue, "timeoutMs": 0, "ackTimeoutMs": 100}, nil),
		serviceOf(t, "dead", "DOCUMENT_GET", obj{"sourceName": queue, "consumeFromDeadLetterQueue": true, "minimumDocuments": 1}, nil)))
	equal(t, "an empty queue", append(g.get("get", obj{"timeoutMs": 0}).bodies(), g.get("get", obj{"timeoutMs": 300}).bodies()...))

	// With no limit it waits for the minimum, and takes no more messages than that needs.
	waiting := make(chan getAnswer)
	go func() { waiting <- g.get("get", obj{}) }()
	g.send("send", numbers(0, 8)...)
	got := <-waiting
	equal(t, "documents", got.bodies(), numbers(0, 4)...)
	rabbit.AwaitCount(queue, 2)
	g.ack("get", got, 1)
	dead := g.get("dead", obj{})
	equal(t, "the dead letter", append(dead.bodies(), dead.Documents[0].ID), "1", got.Documents[1].ID)
	g.ack("dead", dead)

	// What is not acknowledged in time returns, with the same ids.
	lost := g.get("forgetful", obj{})
	equal(t, "one message", lost.bodies(), "4", "5")
	rabbit.AwaitCount(queue, 2)
	code, _ := g.call("POST", "/api/v1"+operation("forgetful", "ack"), obj{"receipt": lost.Receipt})
	equal(t, "the status of a late ack", []int{code}, http.StatusNotFound)
	got = g.get("get", obj{"minimumDocuments": 9, "timeoutMs": 300})
	equal(t, "at the timeout", append(got.bodies(), got.Documents[0].ID), "4", "5", "6", "7", lost.Documents[0].ID)

	g.kill()
	rabbit.AwaitCount(queue, 2)
	rabbit.AwaitCount(queue+".dlq", 0)
}

func TestWhatIsNeverAcknowledgedOutlivesAQuorumQueuesLimit(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("quorum")
	rabbit.Publish(queue, "a")
	g := start(t, serviceOf(t, "get", "DOCUMENT_GET", obj{"sourceName": queue, "minimumDocuments": 1}, nil))
	for range 15 {
		ask[obj](g, "POST", operation("get", "release"), obj{"receipt": g.get("get", obj{}).Receipt})
	}
	equal(t, "the dead letter", bodies(rabbit.Take(queue+".dlq", 1)), "a")
}

func TestGetLeavesWhatDoesNotFitInMemory(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	rabbit.Publish(queue, slices.Repeat([]string{strings.Repeat("x", 200<<10)}, 20)...)
	config := servicesOf(serviceOf(t, "get", "DOCUMENT_GET", obj{"sourceName": queue, "minimumDocuments": 20, "timeoutMs": -1}, nil))
	config["host"] = obj{"limits": obj{"messageBytes": 1 << 20, "inFlightBytes": 1 << 20}}
	g := start(t, config)
	for left := 20; left > 0; {
		got := g.get("get", obj{"minimumDocuments": left})
		if left -= len(got.Documents); len(got.Documents) > 7 {
			t.Fatalf("%d documents of 200 kB do not fit into 1 MiB", len(got.Documents))
		}
		g.ack("get", got)
	}
}

func TestSendAndGetOnTheCommandLine(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Name()
	g := start(t, servicesOf(
		serviceOf(t, "out", "DOCUMENT_SEND", obj{"targetName": queue}, nil),
		serviceOf(t, "in", "DOCUMENT_GET", obj{"sourceName": queue, "timeoutMs": 200}, nil)))
	if code, text := g.try(strings.NewReader("a\r\n\r\nb\nc"), "send", "out", "--lines"); code != 0 {
		t.Fatal(text)
	}
	// A get that cannot write loses nothing.
	if code, text := g.try(nil, "get", "in", "--out", g.write("file", nil)); code == 0 {
		t.Errorf("wrote into a file as if it were a folder: %s", text)
	}
	equal(t, "standard output", []string{string(must(g.command(t.Context(), "get", "in").Output()))}, "a\nb\nc\n")

	g.cli("send", "out", g.write("image", []byte{0, 0xff}))
	g.cli("get", "in", "--out", g.path("got"))
	files := must(filepath.Glob(g.path("got", "*")))
	if len(files) != 1 || string(must(os.ReadFile(files[0]))) != "\x00\xff" {
		t.Errorf("the folder has %q", files)
	}
	g.kill()
	rabbit.AwaitCount(queue, 0)
}

func TestEachSentDocumentIsArchivedAndTracked(t *testing.T) {
	t.Parallel()
	queue, framework := brokertest.NewRabbit(t).Name(), obj{"archive": "archive", "trackedFields": obj{"order": ".id", "region": "region"}}
	g := start(t, servicesOf(
		serviceOf(t, "plain", "DOCUMENT_SEND", obj{"targetName": queue, "batchSize": 1}, framework),
		serviceOf(t, "batched", "DOCUMENT_SEND", obj{"targetName": queue}, framework)))
	for _, name := range []string{"plain", "batched"} {
		ask[obj](g, "POST", operation(name, "send"), obj{"documents": []obj{
			{"body": `{"id":7}`}, {"body": `{"id":8}`, "id": "eighth", "properties": obj{"region": "eu"}},
		}})
		contains(t, g.cli("find", name, "order=8", "region=eu"), "PUBLISHED")
		lines := strings.Split(strings.TrimSpace(string(must(os.ReadFile(g.path("archive", name+".jsonl"))))), "\n")
		equal(t, "records", []int{len(lines)}, 2)
		contains(t, lines[1], `"key":"eighth"`)
	}
}

func TestADocumentTooLargeForAnEnvelopeTravelsAlone(t *testing.T) {
	t.Parallel()
	queue, large := brokertest.NewRabbit(t).Name(), bytes.Repeat([]byte{0xff}, 1<<20)
	config := servicesOf(
		serviceOf(t, "send", "DOCUMENT_SEND", obj{"targetName": queue}, nil),
		serviceOf(t, "get", "DOCUMENT_GET", obj{"sourceName": queue, "minimumDocuments": 4}, nil))
	config["host"] = obj{"limits": obj{"messageBytes": len(large)}}
	g := start(t, config)
	sent := ask[sendAnswer](g, "POST", operation("send", "send"), obj{"documents": []obj{{"body": "a"}, {"bodyBase64": large, "id": "large"}, {"body": "c"}, {"body": "d"}}})
	equal(t, "the answer", []sendAnswer{sent}, sendAnswer{4, 3})
	got := g.get("get", obj{})
	equal(t, "documents", got.bodies(), "a", "", "c", "d")
	if d := got.Documents[1]; d.ID != "large" || !bytes.Equal(d.BodyBase64, large) {
		t.Errorf("the large document came as %q, with %d bytes", d.ID, len(d.BodyBase64))
	}
	g.ack("get", got)
	_, text := g.call("POST", "/api/v1"+operation("send", "send"), obj{"documents": []obj{{"body": "a"}, {"bodyBase64": append(large, 0)}}})
	contains(t, string(text), `"documents":1`, `"document":1`, "messageBytes")
}

func TestAGetThatAPauseCutsShortCanBeAcknowledged(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	rabbit.Publish(queue, "a")
	g := start(t, serviceOf(t, "get", "DOCUMENT_GET", obj{"sourceName": queue, "timeoutMs": -1}, nil))
	var calls sync.WaitGroup
	calls.Go(func() {
		got := g.get("get", obj{})
		equal(t, "documents", got.bodies(), "a")
		g.ack("get", got)
	})
	g.await("get", "holding one", func(s status) bool { return s.InFlight == 1 })
	g.cli("pause", "get")
	calls.Wait()
	g.kill()
	rabbit.AwaitCount(queue, 0)
}

func TestListenRetriesOnlyTheFailingDocument(t *testing.T) {
	t.Parallel()
	rabbit, process, undertaker := brokertest.NewRabbit(t), newEndpoint(t, refusing("bad")), newEndpoint(t, refusing("bad"))
	queue := rabbit.Queue("quorum")
	dead := serviceOf(t, "dead", "DOCUMENT_LISTEN", obj{"sourceName": queue, "consumeFromDeadLetterQueue": true, "redeliveryDelaysMs": []int{}}, obj{"sinks": undertaker.sinks()})
	dead["config"].(obj)["state"] = "PAUSED"
	g := start(t, servicesOf(dead,
		serviceOf(t, "send", "DOCUMENT_SEND", obj{"targetName": queue, "batchSize": 3}, nil),
		serviceOf(t, "listen", "DOCUMENT_LISTEN", obj{"sourceName": queue, "exclusiveConsumer": true, "redeliveryDelaysMs": []int{1, 2, 3, 5, 8, 24}}, obj{"sinks": process.sinks()})))
	g.send("send", "a", "bad", "c", "d")
	g.awaitPublished("listen", 3)
	equal(t, "attempts", process.seen(), slices.Concat([]string{"a"}, slices.Repeat([]string{"bad"}, 7), []string{"c", "d"})...)
	letters := g.deadLetters("listen")
	if len(letters) != 1 || letters[0].Attempts != 7 {
		t.Fatalf("dead letters: %+v", letters)
	}
	contains(t, g.cli("dlq", "show", "listen", letters[0].ID), "bad", "422")

	// A dead letter that fails again goes to the end of its queue.
	rabbit.Publish(queue+".dlq", "behind")
	g.cli("resume", "dead")
	equal(t, "dead letters tried", undertaker.await(3)[:3], "bad", "behind", "bad")
	g.stop()
	equal(t, "what is left", bodies(rabbit.Take(queue+".dlq", 1)), "bad")
	rabbit.AwaitCount(queue+".dlq", 0)
}

func TestListenReservesNoMoreThanItRuns(t *testing.T) {
	t.Parallel()
	for limit, running := range map[int]int{1: 1, 3: 3, 0: 30} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			t.Parallel()
			answer, open := gate(t)
			rabbit, process := brokertest.NewRabbit(t), newEndpoint(t, answer)
			queue := rabbit.Queue("classic")
			g := start(t, serviceOf(t, "s", "DOCUMENT_LISTEN", obj{"sourceName": queue, "maxConcurrentExecutions": limit}, obj{"sinks": process.sinks()}))
			rabbit.Publish(queue, numbers(0, 30)...)
			process.await(running)
			rabbit.AwaitCount(queue, 30-running)
			open()
			g.awaitPublished("s", 30)
			equal(t, "at once, and in all", []int{process.mostAtOnce(), len(process.seen())}, running, 30)
			if limit == 1 {
				equal(t, "order", process.seen(), numbers(0, 30)...)
			}
		})
	}
}

func TestAnUnboundedListenerTriesUntilItSucceeds(t *testing.T) {
	t.Parallel()
	var attempts atomic.Int32
	key := brokertest.Name("orders")
	process := newEndpoint(t, func(string) (int, string) {
		if attempts.Add(1) < 12 {
			return http.StatusInternalServerError, "{}"
		}
		return http.StatusOK, "{}"
	})
	config := servicesOf(
		serviceOf(t, "send", "DOCUMENT_SEND", obj{"targetName": key, "queueType": "PUBLISH_SUBSCRIBE"}, nil),
		serviceOf(t, "get", "DOCUMENT_GET", obj{"sourceName": key, "queueType": "PUBLISH_SUBSCRIBE", "minimumDocuments": 1}, nil),
		serviceOf(t, "listen", "DOCUMENT_LISTEN", obj{"sourceName": key, "queueType": "PUBLISH_SUBSCRIBE", "maxConcurrentExecutions": -1, "redeliveryDelaysMs": []int{1}}, obj{"sinks": process.sinks()}))
	config["id"] = key
	g := start(t, config)
	g.send("send", "a")
	if s := g.awaitPublished("listen", 1); s.Failed != 0 || attempts.Load() != 12 {
		t.Errorf("after %d attempts: %+v", attempts.Load(), s)
	}
	equal(t, "the other subscriber", g.get("get", obj{}).bodies(), "a")
}
