package e2e

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// forwarder is a listener that sends every message on to a queue, which may be a template.
func forwarder(t testing.TB, name, source, target, onError string) obj {
	sink := obj{"name": "$AMQP", "parameters": obj{"sharedConfigName": "broker", "targetName": target}}
	return serviceOf(t, name, "QUEUE_LISTENER", obj{"sourceName": source, "diffusionTopicTemplate": name},
		obj{"sinks": []obj{sink}, "onError": onError, "publicationRetries": 1, "retryIntervalMs": 100})
}

// awaitOutage waits for a service to show a cause, and to have blamed no message for it.
func (g *gateway) awaitOutage(service, cause string) status {
	g.t.Helper()
	s := g.await(service, "showing "+cause, func(s status) bool { return strings.Contains(s.Error, cause) })
	if s.Failed > 0 {
		g.t.Errorf("%s has blamed messages: %+v", service, s)
	}
	return s
}

// bodiesOf gives the distinct bodies, sorted.
func bodiesOf(messages []*amqp.Message) []string {
	bodies := map[string]bool{}
	for _, m := range messages {
		text, _ := m.Value.(string)
		bodies[text+string(m.GetData())] = true
	}
	return slices.Sorted(maps.Keys(bodies))
}

func sortedNumbers(from, to int) []string { return slices.Sorted(slices.Values(numbers(from, to))) }

func TestAFullTargetQueueIsAnOutageUnderEveryPolicy(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"DISCARD", "PAUSE", "DEAD_LETTER"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			rabbit := brokertest.NewRabbit(t)
			source, target := rabbit.Queue("classic"), rabbit.Name()
			rabbit.Declare(target, obj{"x-max-length": 10, "x-overflow": "reject-publish"})
			rabbit.Publish(source, numbers(0, 100)...)
			g := start(t, onShared(obj{"connectionUrl": brokertest.URL(t)}, forwarder(t, "s", source, target, policy)))
			g.awaitOutage("s", "the queue is full")
			equal(t, "what arrived", bodiesOf(rabbit.Take(target, 100)), sortedNumbers(0, 100)...)
			equal(t, "failed, and left in the target", []int{g.awaitPublished("s", 100).Failed, rabbit.Count(target)}, 0, 0)
		})
	}
}

func TestAServiceWaitsForItsExchange(t *testing.T) {
	t.Parallel()
	rabbit, exchange := brokertest.NewRabbit(t), brokertest.Name("later")
	g := newGateway(t, servicesOf(serviceOf(t, "s", "TOPIC_LISTENER", obj{"sourceName": "k", "exchange": exchange, "diffusionTopicTemplate": "s"}, nil)))
	code, text := g.try(nil, "doctor", "-c", "sluice.json")
	equal(t, "doctor's exit code", []int{code}, 1)
	contains(t, text, `the exchange "`+exchange+`" does not exist`)

	g.start()
	equal(t, "why it waits", g.awaitOutage("s", "does not exist").PauseReasons, "DISCONNECTED")
	rabbit.DeclareExchange(exchange)
	g.awaitPaused("s")
	rabbit.Publish091(exchange, "k", amqp091.Publishing{Body: []byte("1"), ContentType: "text/plain"})
	g.awaitPublished("s", 1)
	contains(t, g.cli("doctor", "-c", "sluice.json"), "can be subscribed to")
}

func TestAHostStartsAndConsumesInAnAlarm(t *testing.T) {
	t.Parallel()
	node := brokertest.StartNode(t)
	rabbit := node.Rabbit()
	for _, queue := range []string{"plain", "forwarded", "target"} {
		rabbit.Declare(queue, nil)
	}
	g := start(t, onShared(obj{"connectionUrl": node.URL},
		numbersOnly(t, "queue", "plain", "DEAD_LETTER"),
		serviceOf(t, "subscription", "TOPIC_LISTENER", obj{"sourceName": "news", "durable": true, "diffusionTopicTemplate": "news"}, nil),
		forwarder(t, "forwarder", "forwarded", "target", "DISCARD")))
	g.awaitPaused("subscription")
	g.stop()
	rabbit.Publish("plain", numbers(0, 20)...)
	rabbit.PublishTopic("news", numbers(0, 20)...)
	rabbit.Publish("forwarded", numbers(0, 20)...)

	end := node.RaiseMemoryAlarm()
	g.start()
	g.awaitPublished("queue", 20)
	g.awaitPublished("subscription", 20)
	g.awaitOutage("forwarder", "blocks publishers")
	for _, args := range [][]string{{"doctor", "-c", "sluice.json"}, {"dlq", "ls", "queue"}} {
		code, text := g.try(nil, args...)
		equal(t, args[0]+"'s exit code", []int{code}, 1)
		contains(t, text, "memory or disk alarm")
	}

	end()
	g.awaitPublished("forwarder", 20)
	equal(t, "what was forwarded", []int{rabbit.Count("target")}, 20)
}

// The host is connected to the first node. The second holds the classic queues, and leads the quorum queue.
func TestANodeThatIsDownIsAnOutageThatEndsByItself(t *testing.T) {
	t.Parallel()
	nodes := brokertest.StartCluster(t)
	rabbit, second := nodes[0].Rabbit(), nodes[1].Rabbit()
	for _, queue := range []string{"to-fixed", "to-named", "to-dlq"} {
		rabbit.Declare(queue, nil)
	}
	for _, queue := range []string{"classic", "sluice.gw.subscription", "fixed", "named", "to-dlq.dlq"} {
		second.Declare(queue, nil)
	}
	second.Declare("quorum", obj{"x-queue-type": "quorum"})
	second.Send("fixed", &amqp.Message{Value: "0", Header: &amqp.MessageHeader{Durable: true}})
	config := onShared(obj{"connectionUrl": brokertest.Failover(nodes[0].URL, nodes[1].URL, nodes[2].URL), "maxRetryIntervalMs": 200},
		numbersOnly(t, "classic", "classic", "DISCARD"), numbersOnly(t, "quorum", "quorum", "DISCARD"),
		numbersOnly(t, "dlq", "to-dlq", "DEAD_LETTER"),
		serviceOf(t, "subscription", "TOPIC_LISTENER", obj{"sourceName": "news", "durable": true, "diffusionTopicTemplate": "news"}, nil),
		forwarder(t, "fixed", "to-fixed", "fixed", "DISCARD"), forwarder(t, "named", "to-named", "${to}", "DISCARD"))
	config["id"] = "gw"
	g := start(t, config)
	g.awaitPaused("subscription")

	for i, outage := range []struct{ begin, end func() }{{nodes[1].Stop, nodes[1].Start}, {nodes[1].Kill, nodes[1].Boot}} {
		outage.begin()
		n := numbers(i+1, i+2)[0]
		rabbit.Send("to-fixed", &amqp.Message{Value: n, Header: &amqp.MessageHeader{Durable: true}})
		rabbit.Send("to-named", &amqp.Message{Value: n, Header: &amqp.MessageHeader{Durable: true}, ApplicationProperties: obj{"to": "named"}})
		rabbit.Publish("to-dlq", "bad")
		rabbit.Publish("quorum", n)
		g.awaitPublished("quorum", i+1)
		for _, service := range []string{"classic", "subscription"} {
			equal(t, "why "+service+" waits", g.awaitOutage(service, "node is down").PauseReasons, "DISCONNECTED")
		}
		g.awaitOutage("fixed", "node is down")
		g.awaitOutage("named", "node is down")
		g.await("dlq", "held", func(s status) bool { return strings.Contains(s.Error, "node is down") })

		outage.end()
		g.awaitPaused("classic")
		g.awaitPaused("subscription")
		rabbit.Publish("classic", n)
		rabbit.PublishTopic("news", n)
		for _, service := range []string{"classic", "subscription", "fixed", "named"} {
			g.awaitPublished(service, i+1)
		}
		rabbit.AwaitCount("to-dlq.dlq", i+1)
	}
	// These are taken only now, since a node that is killed forgets the latest acknowledgements.
	equal(t, "what reached the named queue", bodiesOf(rabbit.Take("named", 2)), "1", "2")
	equal(t, "what reached the fixed queue", bodiesOf(rabbit.Take("fixed", 3)), "0", "1", "2")

	nodes[0].Stop()
	nodes[2].Rabbit().Publish("quorum", "3")
	g.await("quorum", "on another node", func(status) bool { return slices.Contains(g.history("quorum"), "3") })
}
