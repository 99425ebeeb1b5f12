package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// everyEvent keeps each update of a topic.
func everyEvent() obj {
	return obj{"topicProperties": obj{"timeSeries": true, "timeSeriesRetainedRange": "limit 100000"}}
}

// onShared puts services on one shared connection.
func onShared(connection obj, services ...obj) obj {
	for _, service := range services {
		config := service["config"].(obj)
		delete(config["application"].(obj), "amqpServerConnection")
		config["sharedConfigName"] = "broker"
	}
	shared := obj{"sharedConfigName": "broker", "sharedConfigType": "AMQP_SERVER", "config": obj{"application": obj{"amqpServerConnection": connection}}}
	return obj{"sharedConfigs": []obj{shared}, "services": services}
}

func TestEveryModeKeepsOrderAndSettlesAll(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queues, services := map[string]string{}, []obj{}
	for _, kind := range []string{"QUEUE_LISTENER", "QUEUE_POLLER"} {
		for _, mode := range []string{"AUTO_ACKNOWLEDGE", "client_acknowledge", "DUPS_OK_ACKNOWLEDGE"} {
			name, framework := kind+"-"+mode, everyEvent()
			queues[name], framework["pollIntervalMs"] = rabbit.Queue("classic"), 10
			rabbit.Publish(queues[name], numbers(0, 250)...)
			services = append(services, serviceOf(t, name, kind, obj{"sourceName": queues[name], "diffusionTopicTemplate": name, "acknowledgeMode": mode}, framework))
		}
	}
	g := start(t, servicesOf(services...))
	for name := range queues {
		g.awaitPublished(name, 250)
		equal(t, name, g.history(name), numbers(0, 250)...)
	}
	g.kill()
	for _, queue := range queues {
		equal(t, "left on the broker", []int{rabbit.Count(queue)}, 0)
	}
}

func TestAPollerTakesOneBatchAPollAndHoldsNothingBetween(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	rabbit.Publish(queue, numbers(0, 250)...)
	g := start(t, serviceOf(t, "s", "QUEUE_POLLER", obj{"sourceName": queue}, obj{"pollIntervalMs": 3600000}))
	for _, total := range []int{100, 200, 250} {
		if s := g.awaitPublished("s", total); s.Received != total {
			t.Fatalf("after a poll: %+v", s)
		}
		rabbit.AwaitCount(queue, 250-total)
		if total < 250 {
			g.cli("restart", "s")
		}
	}
	rabbit.Publish(queue, "later")
	rabbit.AwaitCount(queue, 1)
	g.expectTopics(map[string]string{queue: "249"})
}

func TestAPollThatRunsOutOfTimeReturnsItsMessages(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	answer, _ := gate(t)
	queue, process := rabbit.Queue("classic"), newEndpoint(t, answer)
	rabbit.Publish(queue, "a", "b")
	g := start(t, serviceOf(t, "s", "QUEUE_POLLER", obj{"sourceName": queue}, obj{"pollIntervalMs": 3600000, "pollTimeoutMs": 1500, "sinks": process.sinks()}))
	process.await(1)
	rabbit.AwaitCount(queue, 2)
	if s := g.awaitPaused("s"); s.Published+s.Failed+s.InFlight != 0 {
		t.Errorf("status: %+v", s)
	}
}

func TestPollsThatTimeOutDoNotWearOutAQuorumQueue(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	rabbit := brokertest.NewRabbit(t)
	queue, process := rabbit.Queue("quorum"), newEndpoint(t, whenUp(&up))
	rabbit.Publish(queue, "a")
	g := start(t, serviceOf(t, "s", "QUEUE_POLLER", obj{"sourceName": queue},
		obj{"pollIntervalMs": 1, "pollTimeoutMs": 500, "retryIntervalMs": 20, "sinks": process.sinks()}))
	process.await(100)
	up.Store(true)
	if s := g.awaitPublished("s", 1); s.Received > 3 {
		t.Errorf("the message was delivered %d times", s.Received)
	}
}

func TestConsumersShareAQueue(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	answer, open := gate(t)
	queue, process := rabbit.Queue("quorum"), newEndpoint(t, answer)
	messages, topics := keyed(200)
	rabbit.Send(queue, messages...)
	g := start(t, serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "${key}", "consumerCount": 4}, obj{"sinks": process.sinks()}))
	process.await(4)
	rabbit.AwaitCount(queue, 196) // each starts with a credit of one
	open()
	g.expectTopics(topics)
	if s := g.awaitPublished("s", 200); s.Received != 200 {
		t.Errorf("status: %+v", s)
	}
}

func TestSubscriptions(t *testing.T) {
	t.Parallel()
	rabbit, key := brokertest.NewRabbit(t), brokertest.Name("news")
	polled := everyEvent()
	polled["pollIntervalMs"] = 20
	config := servicesOf(
		serviceOf(t, "durable", "TOPIC_LISTENER", obj{"sourceName": key, "diffusionTopicTemplate": "durable", "durable": true}, everyEvent()),
		serviceOf(t, "passing", "TOPIC_LISTENER", obj{"sourceName": key, "diffusionTopicTemplate": "passing"}, everyEvent()),
		serviceOf(t, "polled", "TOPIC_POLLER", obj{"sourceName": key, "diffusionTopicTemplate": "polled", "durable": true, "maxBatchSize": 2}, polled))
	config["id"] = brokertest.Name("gateway")
	g := start(t, config)
	var all, whileUp []string
	publish := func(up bool, values ...string) {
		rabbit.PublishTopic(key, values...)
		if all = append(all, values...); up {
			whileUp = append(whileUp, values...)
		}
	}
	expect := func() {
		t.Helper()
		g.expectTopics(map[string]string{"durable": all[len(all)-1], "passing": whileUp[len(whileUp)-1], "polled": all[len(all)-1]})
		for name, want := range map[string][]string{"durable": all, "passing": whileUp, "polled": all} {
			g.awaitPublished(name, 0)
			equal(t, name, g.history(name), want...)
		}
	}
	publish(true, "1", "2", "3")
	expect()

	g.cli("pause", "durable")
	g.cli("pause", "passing")
	publish(true, "paused")
	g.cli("resume", "durable")
	g.cli("resume", "passing")
	expect()

	for _, end := range []func(){g.stop, g.kill} {
		end()
		publish(false, "while", "it was", "down")
		g.start()
		publish(true, fmt.Sprint(len(all)))
		expect()
	}

	for _, name := range []string{"durable", "polled"} {
		g.cli("pause", name)
		contains(t, g.cli("service", "rm", name, "--unsubscribe"), "unsubscribed")
	}
	rabbit.PublishTopic(key, "unsubscribed")
	g.cli("resume", "durable")
	rabbit.PublishTopic(key, "again")
	brokertest.Eventually(t, "the new subscription works", func() bool { return g.topics()["durable"] == "again" })
	equal(t, "durable", g.history("durable"), append(all, "again")...)
}

func TestSelectors(t *testing.T) {
	t.Parallel()
	rabbit, key := brokertest.NewRabbit(t), brokertest.Name("colors")
	queue, others, selector := rabbit.Queue("classic"), rabbit.Name(), "color = 'red' AND n BETWEEN 2 AND 5"
	g := start(t, servicesOf(
		serviceOf(t, "topic", "TOPIC_LISTENER", obj{"sourceName": key, "diffusionTopicTemplate": "topic", "messageSelector": selector, "subscriptionName": key}, everyEvent()),
		serviceOf(t, "queue", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "queue", "messageSelector": selector, "unmatchedQueue": others}, everyEvent()),
		serviceOf(t, "unsafe", "QUEUE_LISTENER", obj{"sourceName": queue, "messageSelector": selector}, nil)))
	contains(t, g.awaitPaused("unsafe", "APPLICATION_ERROR").Error, "unmatchedQueue")

	var messages []amqp091.Publishing
	for n := range 8 {
		messages = append(messages, amqp091.Publishing{Body: fmt.Append(nil, n), Headers: amqp091.Table{"color": []string{"red", "blue"}[n%2], "n": n}})
	}
	rabbit.Publish091("amq.topic", key, messages...)
	rabbit.Publish091("", queue, messages...)
	for _, name := range []string{"topic", "queue"} {
		g.await(name, "done", func(s status) bool { return s.Skipped == 6 && s.Published == 2 })
		equal(t, name, g.history(name), "2", "4")
	}
	equal(t, "unmatched", bodies(rabbit.Take(others, 6)), "0", "1", "3", "5", "6", "7")
}

// bodies gives each message's string or data.
func bodies(messages []*amqp.Message) (texts []string) {
	for _, m := range messages {
		text, _ := m.Value.(string)
		texts = append(texts, text+string(m.GetData()))
	}
	return texts
}

func TestNoLocalHidesWhatTheSameConnectionSent(t *testing.T) {
	t.Parallel()
	rabbit, key := brokertest.NewRabbit(t), brokertest.Name("chat")
	config := onShared(obj{"connectionUrl": brokertest.URL(t)},
		serviceOf(t, "send", "DOCUMENT_SEND", obj{"targetName": key, "queueType": "PUBLISH_SUBSCRIBE", "batchSize": 1}, nil),
		serviceOf(t, "all", "TOPIC_LISTENER", obj{"sourceName": key, "diffusionTopicTemplate": "all"}, everyEvent()),
		serviceOf(t, "others", "TOPIC_LISTENER", obj{"sourceName": key, "diffusionTopicTemplate": "others", "noLocal": true}, everyEvent()))
	config["id"] = key
	g := start(t, config)
	g.send("send", "mine")
	rabbit.PublishTopic(key, "theirs")
	g.expectTopics(map[string]string{"all": "theirs", "others": "theirs"})
	equal(t, "all", g.history("all"), "mine", "theirs")
	equal(t, "others", g.history("others"), "theirs")
}

func TestTwoHundredServicesShareAConnection(t *testing.T) {
	t.Parallel()
	rabbit, want := brokertest.NewRabbit(t), map[string]string{}
	var services []obj
	for _, name := range numbers(0, 200) {
		queue := rabbit.Name()
		services, want[queue] = append(services, serviceOf(t, name, "QUEUE_LISTENER", obj{"sourceName": queue}, nil)), name
	}
	g := start(t, onShared(obj{"connectionUrl": brokertest.URL(t)}, services...))
	for queue, name := range want {
		rabbit.Publish(queue, name)
	}
	g.expectTopics(want)
	if text := g.cli("status"); strings.Contains(text, "PAUSED") {
		t.Error(text)
	}
	g.stop()
}
