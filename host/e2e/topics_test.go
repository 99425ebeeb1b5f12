package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"testing"

	"github.com/Azure/go-amqp"
	"github.com/coder/websocket"
	"github.com/nats-io/nats.go"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// byProperties gives a listener for each set of topic properties, named like its topic, and the queue of each.
func byProperties(t testing.TB, rabbit *brokertest.Rabbit, properties map[string]obj) (config obj, queues map[string]string) {
	var services []obj
	queues = map[string]string{}
	for name, p := range properties {
		queues[name] = rabbit.Queue("classic")
		services = append(services, serviceOf(t, name, "QUEUE_LISTENER", obj{"sourceName": queues[name], "diffusionTopicTemplate": name}, obj{"topicProperties": p}))
	}
	return servicesOf(services...), queues
}

func TestTopicTypesAndRanges(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	config, queues := byProperties(t, rabbit, map[string]obj{
		"STRING": {"topicType": "STRING"}, "JSON": {"topicType": "json"}, "INT64": {"topicType": "INT64"}, "DOUBLE": {"topicType": "DOUBLE"}, "BINARY": {"topicType": "BINARY"},
		"series":   {"timeSeries": true, "timeSeriesRetainedRange": "LAST 1h limit 3", "timeSeriesSubscriptionRange": "limit 2"},
		"fleeting": {"dontRetainValue": true},
	})
	g := start(t, config)
	fleeting := g.subscribe("fleeting")
	for name, queue := range queues {
		rabbit.Publish(queue, numbers(8, 13)...)
		g.awaitPublished(name, 5)
	}
	fleeting.expect(numbers(8, 13)...)
	var got []string
	for _, e := range g.pages("/topics?limit=2&selector=" + url.QueryEscape("*.*")) {
		got = append(got, fmt.Sprint(e.Path, " ", e.Type, " ", string(e.Value)))
	}
	equal(t, "topics", got, `BINARY BINARY "MTI="`, "DOUBLE DOUBLE 12", "INT64 INT64 12", "JSON JSON 12", `STRING STRING "12"`, `series STRING "12"`)
	equal(t, "history", g.history("series"), "10", "11", "12")
	contains(t, g.cli("history", "series"), "10", "11", "12")
	g.subscribe("series").expect("11", "12")
}

func TestPersistencePolicies(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	config, queues := byProperties(t, rabbit, map[string]obj{
		"service": {"persistencePolicy": "SERVICE"}, "session": {"persistencePolicy": "SESSION"}, "server": {"persistencePolicy": "SERVER"}, "full": {},
	})
	g := start(t, config)
	for _, queue := range queues {
		rabbit.Publish(queue, "v")
	}
	g.expectTopics(map[string]string{"service": "v", "session": "v", "server": "v", "full": "v"})
	notices := g.subscribe("#service////full")
	g.cli("pause", "service")
	equal(t, "removed", []string{notices.next("removed").Path}, "service")
	for _, name := range []string{"session", "server", "full"} {
		g.cli("pause", name)
	}
	equal(t, "stale", []string{notices.next("stale").Path}, "full")
	g.expectTopics(map[string]string{"session": "v", "server": "v", "full": "v"})
	g.cli("resume", "full")
	equal(t, "live", []string{notices.next("live").Path}, "full")
	g.stop()
	g.start()
	g.expectTopics(map[string]string{"full": "v"})
}

func TestSubscribers(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue, natsAddress := rabbit.Queue("classic"), freeAddress(t)
	config := servicesOf(serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "${path}"}, everyEvent()))
	config["host"] = obj{"nats": obj{"listen": natsAddress, "password": "readers-only"}}
	g := start(t, config)
	publish := func(path string, values ...string) {
		for _, value := range values {
			rabbit.Send(queue, &amqp.Message{Value: value, ApplicationProperties: obj{"path": path}})
		}
	}
	for _, path := range []string{"a", "a/b", "a/b/c", "a/x", "b"} {
		publish(path, "0")
	}
	g.awaitPublished("s", 5)
	for selector, want := range map[string][]string{
		">a/b": {"a/b"}, "a/b/": {"a/b/c"}, "a/b//": {"a/b", "a/b/c"}, "?a/.*": {"a/b", "a/x"}, "*a/.*": {"a/b", "a/b/c", "a/x"}, "#b////?a/[x]": {"a/x", "b"},
	} {
		paths := map[string]bool{}
		for _, e := range g.pages("/topics?selector=" + url.QueryEscape(selector)) {
			paths[e.Path] = true
		}
		equal(t, selector, slices.Sorted(maps.Keys(paths)), want...)
	}

	socket, _, err := websocket.Dial(t.Context(), g.url+"/api/v1/subscribe?selector=b", &websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {"Bearer " + token}}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.CloseNow() }()
	reader := must(nats.Connect("nats://"+natsAddress, nats.UserInfo("reader", "readers-only")))
	defer reader.Close()
	live := must(reader.SubscribeSync("sluice.sluice.live.>"))
	if err := reader.Flush(); err != nil {
		t.Fatal(err)
	}
	first := g.subscribe("b")
	last := first.next("")
	first.close()

	publish("b", "1", "2")
	g.awaitPublished("s", 7)
	g.subscribe("b", "Last-Event-ID", last.id).expect("1", "2")
	for _, want := range []string{"0", "1", "2"} {
		var e event
		if _, text, err := socket.Read(t.Context()); err != nil || json.Unmarshal(text, &e) != nil || e.text() != want {
			t.Fatalf("WebSocket: got %s, %v; want %s", text, err, want)
		}
	}
	if m, err := live.NextMsg(brokertest.Patience); err != nil || string(m.Data) != "1" {
		t.Errorf("NATS: got %v, %v", m, err)
	}
}

func freeAddress(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func TestATopicKeepsItsTypeUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	typed := func(topicType string) obj {
		return serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "t"}, obj{"topicProperties": obj{"topicType": topicType}})
	}
	g := start(t, typed("STRING"))
	rabbit.Publish(queue, "1")
	g.awaitPublished("s", 1)
	g.configure(typed("INT64"))
	g.awaitLog("reloaded the", 1)
	g.awaitLog("running", 2)
	rabbit.Publish(queue, "2")
	contains(t, g.awaitPaused("s", "APPLICATION_ERROR").Error, "has the type STRING", "--remove")
	g.cli("topics", "t", "--remove")
	g.cli("resume", "s")
	g.expectTopics(map[string]string{"t": "2"})
}
