package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

const threeRows = "n\n1\n2\n3\n"

// byRow splits a CSV file into the numbers in its column n.
func byRow() []obj { return append(chain("$CSV_to_JSON"), jq(".[].n | tonumber")...) }

func TestARefusedRowIsDeadLetteredAndResentAlone(t *testing.T) {
	t.Parallel()
	g, sink := newGateway(t, nil), newEndpoint(t, failingAtFirst("2", 1, http.StatusBadRequest))
	d := newDesk(g)
	d.listen("s", obj{"payloadConverters": byRow(), "sinks": sink.sinks(), "onError": "DEAD_LETTER"})
	d.send("s", threeRows)
	g.start()
	g.await("s", "done", func(s status) bool { return s.Failed == 1 && s.InFlight == 0 })
	equal(t, "requests", sink.seen(), "1", "2", "3")
	contains(t, g.deadLetters("s")[0].Reason, "part 2 of 3: ", "400")

	// What is missing is known from the letter alone.
	g.kill()
	g.start()
	g.cli("dlq", "resend", "s", "--all")
	g.awaitPublished("s", 1)
	equal(t, "the topic", g.history("s"), "1", "2", "3")
	equal(t, "requests", sink.seen(), "1", "2", "3", "2")
}

func TestEachForwardedPartHasALastingIDOfItsOwn(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var requests []string
	// Each part's first request meets an outage.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		if requests = append(requests, string(body)+" "+strings.TrimPrefix(r.Header.Get("Idempotency-Key"), "ID:AMQP_NO_PREFIX:")); len(requests)%2 == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	rabbit := brokertest.NewRabbit(t)
	files, rows := rabbit.Queue("classic"), rabbit.Queue("classic")
	rabbit.Send(files, &amqp.Message{Value: threeRows, Properties: &amqp.MessageProperties{MessageID: "file"}})
	g := start(t, servicesOf(
		serviceOf(t, "split", "QUEUE_LISTENER", obj{"sourceName": files}, obj{"payloadConverters": byRow(), "sinks": component("$AMQP", obj{"targetName": rows})}),
		sinkListener(t, "post", rows, "", component("$HTTP", obj{"url": server.URL}))))
	g.awaitPublished("post", 3)
	mu.Lock()
	defer mu.Unlock()
	equal(t, "bodies and keys", requests, "1 file/0", "1 file/0", "2 file/1", "2 file/1", "3 file/2", "3 file/2")
}
