package e2e

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// updates gives the numbers from up to to as messages for so many topics in turn, under the template "${key}". last has the
// value that each topic gets last.
func updates(from, to, topics int) (messages []amqp091.Publishing, last map[string]string) {
	last = map[string]string{}
	for n := from; n < to; n++ {
		key, value := strconv.Itoa(n%topics), strconv.Itoa(n)
		messages, last[key] = append(messages, amqp091.Publishing{Body: []byte(value), ContentType: "text/plain", Headers: amqp091.Table{"key": key, "version": n}}), value
	}
	return messages, last
}

func byKey(t testing.TB, queue string, framework obj) obj {
	return serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "${key}"}, framework)
}

// holdUnsettled takes a queue's first n messages and settles none, as a half-open connection does until the broker
// notices. drop ends that connection.
func holdUnsettled(t testing.TB, queue string, n int) (drop func()) {
	conn := must(amqp.Dial(t.Context(), brokertest.URL(t), nil))
	drop = func() { _ = conn.Close() }
	t.Cleanup(drop)
	receiver := must(must(conn.NewSession(t.Context(), nil)).NewReceiver(t.Context(), "/queues/"+queue, &amqp.ReceiverOptions{Credit: -1}))
	check(t, receiver.IssueCredit(uint32(n)))
	for range n {
		must(receiver.Receive(t.Context(), nil))
	}
	return drop
}

func TestTopicsEndOnTheirLastValueAfterTwoCrashes(t *testing.T) {
	t.Parallel()
	const total = 300
	var allowed atomic.Int32 // requests, after which there is an outage
	rabbit := brokertest.NewRabbit(t)
	sink := newEndpoint(t, func(string) (int, string) {
		if allowed.Add(-1) < 0 {
			return http.StatusServiceUnavailable, "{}"
		}
		return http.StatusOK, "{}"
	})
	queue := rabbit.Queue("quorum")
	messages, last := updates(0, total, 50)
	rabbit.Publish091("", queue, messages...)
	g := newGateway(t, byKey(t, queue, obj{"sinks": sink.sinks()}))
	// At the first crash all the rest are unsettled, and at the second only the oldest, which the queue then puts last.
	for i, requests := range []int32{100, 10} {
		allowed.Store(requests)
		g.start()
		g.awaitOutage("s", "503")
		// A busy machine may keep the consumer's credit too low for that.
		for deadline := time.Now().Add(2 * time.Second); i == 0 && rabbit.Count(queue) > 0 && time.Now().Before(deadline); {
			time.Sleep(20 * time.Millisecond)
		}
		g.kill()
	}
	allowed.Store(2 * total)
	g.start()
	brokertest.Eventually(t, "the sink has seen every update", func() bool { return len(slices.Compact(sorted(sink.seen()))) == total })
	rabbit.AwaitCount(queue, 0)
	s := g.awaitPublished("s", total-110)
	t.Logf("%d of %d were outdated", s.Outdated, s.Published)
	g.expectTopics(last)
}

func TestMessagesFromAHalfOpenConnectionReplaceNoNewerValue(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			rabbit, sink := brokertest.NewRabbit(t), newEndpoint(t, nil)
			queue := rabbit.Queue(kind)
			messages, last := updates(0, 165, 15)
			rabbit.Publish091("", queue, messages...)
			drop := holdUnsettled(t, queue, 15)
			g := start(t, byKey(t, queue, obj{"sinks": sink.sinks()}))
			g.awaitPublished("s", 150)
			drop()
			equal(t, "outdated", []int{g.awaitPublished("s", 165).Outdated}, 15)
			g.expectTopics(last)
			equal(t, "the sink", sorted(sink.seen()), sortedNumbers(0, 165)...)
		})
	}
}

func TestARedeliveryWithAnEarlierCreationTimeReplacesNoValueAfterARestart(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	created := func(key, value string, second int64) *amqp.Message {
		return &amqp.Message{Value: value, ApplicationProperties: obj{"key": key}, Properties: &amqp.MessageProperties{CreationTime: new(time.Unix(second, 0))}}
	}
	rabbit.Send(queue, created("a", "older", 1), created("b", "newer", 3), created("a", "stored", 2), created("b", "stored", 2))
	drop := holdUnsettled(t, queue, 2)
	g := start(t, byKey(t, queue, nil))
	g.awaitPublished("s", 2)
	g.stop()
	drop()
	g.start()
	equal(t, "outdated", []int{g.awaitPublished("s", 2).Outdated}, 1)
	g.expectTopics(map[string]string{"a": "stored", "b": "newer"})
}

func TestAResentLetterReplacesNoValueThatCameAfterIt(t *testing.T) {
	t.Parallel()
	rabbit, sink := brokertest.NewRabbit(t), newEndpoint(t, nil)
	queue := rabbit.Queue("classic")
	with := func(query string) obj {
		return byKey(t, queue, obj{"payloadConverters": jq(query), "onError": "DEAD_LETTER", "sinks": sink.sinks()})
	}
	messages, last := updates(0, 4, 2)
	rabbit.Publish091("", queue, messages...)
	// One topic loses its first update, and the other its last.
	g := start(t, with(`if . == 0 or . == 3 then error("not yet") end`))
	g.await("s", "done", func(s status) bool { return s.Failed == 2 && s.Published == 2 })
	g.stop()
	g.configure(with("."))
	g.start()
	g.cli("dlq", "resend", "s", "--all")
	equal(t, "outdated", []int{g.awaitPublished("s", 2).Outdated}, 1)
	g.expectTopics(last)
	equal(t, "the sink", sink.seen(), "1", "2", "0", "3")
}

func TestOrderByKeepsTheGreatestWhateverTheOrderOfArrival(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	messages, last := updates(0, 1020, 50) // as text, 999 would be the greatest
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(messages), func(i, j int) { messages[i], messages[j] = messages[j], messages[i] })
	rabbit.Publish091("", queue, messages...)
	g := start(t, serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "${key}", "consumerCount": 4},
		obj{"topicProperties": obj{"orderBy": "version"}}))
	g.awaitPublished("s", len(messages))
	g.expectTopics(last)

	g.stop()
	g.start()
	late, _ := updates(0, 50, 50)
	newer, _ := updates(2000, 2001, 50)
	rabbit.Publish091("", queue, append(late, newer...)...)
	equal(t, "outdated after a restart", []int{g.awaitPublished("s", 51).Outdated}, 50)
	last["0"] = "2000"
	g.expectTopics(last)

	rabbit.Send(queue, &amqp.Message{Value: "no version", ApplicationProperties: obj{"key": "0"}})
	contains(t, g.awaitPaused("s", "APPLICATION_ERROR").Error, `"version"`, "orderBy")
}
