package e2e

import (
	"bufio"
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// numbers gives the texts of from, from+1 and so on up to but not including to.
func numbers(from, to int) (texts []string) {
	for n := from; n < to; n++ {
		texts = append(texts, strconv.Itoa(n))
	}
	return texts
}

// keyed gives n messages that each have a topic of their own under the template "${key}", and those topics' values.
func keyed(n int) (messages []*amqp.Message, topics map[string]string) {
	topics = map[string]string{}
	for _, number := range numbers(0, n) {
		messages = append(messages, &amqp.Message{Value: number, ApplicationProperties: obj{"key": number}})
		topics[number] = number
	}
	return messages, topics
}

func TestAQueueBecomesLiveTopics(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	g := start(t, serviceOf(t, "prices", "QUEUE_LISTENER",
		obj{"sourceName": queue, "diffusionTopicTemplate": "prices/${symbol}"},
		obj{"payloadConverters": chain("$BytesMessageToJSONConverter")}))
	price := func(symbol, body string) *amqp.Message {
		return &amqp.Message{Data: [][]byte{[]byte(body)}, ApplicationProperties: obj{"symbol": symbol}}
	}
	rabbit.Send(queue, price("ACME", `{"bid":1}`))
	g.expectTopics(map[string]string{"prices/ACME": `{"bid":1}`})

	updates := g.subscribe("?prices/.*")
	rabbit.Send(queue, price("ACME", `{"bid":9007199254740993}`), price("Zürich", `[]`))
	updates.expect(`{"bid":1}`, `{"bid":9007199254740993}`, `[]`)
	if s := g.awaitPublished("prices", 3); s.State != "ACTIVE" || s.Received != 3 || s.Failed != 0 {
		t.Errorf("status: %+v", s)
	}
	contains(t, g.cli("status"), "prices", "ACTIVE")
	contains(t, g.cli("topics"), "prices/Zürich", "9007199254740993")

	sub := g.command(t.Context(), "sub", "prices/ACME")
	lines := bufio.NewReader(must(sub.StdoutPipe()))
	if err := sub.Start(); err != nil {
		t.Fatal(err)
	}
	contains(t, must(lines.ReadString('\n')), "prices/ACME", "9007199254740993")

	for _, path := range []string{"services", "topics", "subscribe"} {
		if code, _ := do(must(http.NewRequest(http.MethodGet, g.url+"/api/v1/"+path, nil))); code != http.StatusUnauthorized {
			t.Errorf("%s without the token: %d", path, code)
		}
	}

	g.stop()
	g.start()
	g.expectTopics(map[string]string{"prices/ACME": `{"bid":9007199254740993}`, "prices/Zürich": `[]`})
	if n := rabbit.Count(queue); n != 0 {
		t.Errorf("%d messages are still on the broker", n)
	}
}

func TestABadMessagePausesAndStaysOnTheBroker(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	rabbit.Publish(queue, append(numbers(0, 50), "{broken", "51")...)
	g := start(t, serviceOf(t, "s", "QUEUE_LISTENER",
		obj{"sourceName": queue, "diffusionTopicTemplate": "t"}, obj{"payloadConverters": chain("$BytesMessageToJSONConverter")}))

	s := g.awaitPaused("s", "APPLICATION_ERROR")
	contains(t, s.Error, "$BytesMessageToJSONConverter", "JSON", "--dead-letter")
	if s.Published != 50 || s.Failed != 1 {
		t.Errorf("status: %+v", s)
	}
	if strings.Contains(g.log(), "disconnected") {
		t.Error("the bad message was taken for an outage")
	}
	g.expectTopics(map[string]string{"t": "49"})
	rabbit.AwaitCount(queue, 2)

	g.stop()
	g.start()
	if s := g.awaitPaused("s", "APPLICATION_ERROR"); s.Received != 0 {
		t.Errorf("a restart of the host used up a delivery attempt: %+v", s)
	}
	g.cli("resume", "s", "--dead-letter")
	g.expectTopics(map[string]string{"t": "51"})
	rabbit.AwaitCount(queue+".dlq", 1)
}

func TestTheServiceFollowsTheBroker(t *testing.T) {
	t.Parallel()
	rabbit, proxy := brokertest.NewRabbit(t), brokertest.NewProxy(t, brokertest.URL(t))
	queue := rabbit.Queue("classic")
	proxy.Cut()
	g := start(t, serviceOf(t, "s", "QUEUE_LISTENER", obj{
		"sourceName": queue, "diffusionTopicTemplate": "t", "amqpServerConnection": obj{"connectionUrl": proxy.URL, "maxRetryIntervalMs": 100},
	}, nil))
	for _, value := range []string{"down at the start", "lost later"} {
		if s := g.awaitPaused("s", "DISCONNECTED"); s.State != "PAUSED" || s.Error == "" {
			t.Errorf("status: %+v", s)
		}
		rabbit.Publish(queue, value)
		proxy.Restore()
		g.expectTopics(map[string]string{"t": value})
		g.awaitPaused("s")
		proxy.Cut()
	}
}

func TestNothingIsLostWhenTheHostEnds(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGKILL} {
		t.Run(fmt.Sprint(signal), func(t *testing.T) {
			t.Parallel()
			rabbit := brokertest.NewRabbit(t)
			queue := rabbit.Queue("classic")
			// Each topic has a run of three updates, so most commits hold some that are never written.
			messages, _ := keyed(3000)
			want := map[string]string{}
			for i, m := range messages {
				key := strconv.Itoa(i / 3)
				m.ApplicationProperties["key"], want[key] = key, m.Value.(string)
			}
			rabbit.Send(queue, messages...)
			g := start(t, serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "${key}"}, nil))
			plugins := g.plugins()
			g.await("s", "under way", func(s status) bool { return s.Published > 0 })

			if g.signal(signal); g.wait() != 0 && signal != syscall.SIGKILL {
				t.Fatal(g.state)
			}
			for _, plugin := range plugins {
				brokertest.Eventually(t, plugin.Path+" has ended", func() bool { return !plugin.Running || !alive(plugin.PID) })
			}
			g.start()
			g.expectTopics(want)
			if signal == syscall.SIGKILL {
				return
			}
			// A drain repeats nothing: in a store that began empty, the sequences count the updates.
			sequences := map[uint64]bool{}
			for _, e := range g.pages("/topics?selector=%3F.*") {
				sequences[e.Sequence] = true
			}
			if last := slices.Max(slices.Collect(maps.Keys(sequences))); last > uint64(len(messages))+10 {
				t.Errorf("%d messages took %d updates", len(messages), last)
			}
		})
	}
}

// alive counts a process that has ended and not been reaped as gone.
func alive(pid int) bool {
	state, err := exec.Command("ps", "-o", "stat=", "-p", strconv.Itoa(pid)).Output()
	return err == nil && !strings.HasPrefix(strings.TrimSpace(string(state)), "Z")
}
