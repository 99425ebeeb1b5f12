package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"reflect"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

func TestRepliesReachRhea(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	process := newEndpoint(t, func(body string) (int, string) { return http.StatusOK, `{"got":` + body + `}` })
	queues, services := map[string]string{}, []obj{}
	for name, framework := range map[string]obj{
		"default": nil,
		"jq":      {"payloadConverters": append(chain("$MessageToJSONConverter"), jq(`if .body == "fail" then error("no stock") else .body + "!" end`)...)},
		"http":    {"payloadConverters": chain("$TextMessageToJSONConverter"), "sinks": process.sinks()},
		"exec":    {"payloadConverters": chain("$TextMessageToStringConverter"), "sinks": []obj{{"name": "$Exec", "parameters": obj{"command": []string{"tr", "a-z", "A-Z"}}}}},
	} {
		queues[name] = rabbit.Queue("classic")
		services = append(services, serviceOf(t, name, "QUEUE_TRIGGER", obj{"sourceName": queues[name], "reply": true, "replyErrors": true, "maxConcurrentExecutions": 1}, framework))
	}
	g, back := start(t, servicesOf(services...)), "/queues/"+rabbit.Queue("classic")
	request := func(service string, messages ...brokertest.Message) []brokertest.Message {
		for i := range messages {
			messages[i].ReplyTo = back
		}
		return brokertest.RheaRequest(t, brokertest.URL(t), "/queues/"+queues[service], messages, back, len(messages))
	}

	ids := []brokertest.ID{{Type: "uuid", Value: "0f8fad5b-d9cb-469f-a165-70867728950e"}, {Type: "ulong", Value: "42"}, {Type: "binary", Value: "0aff"}, {Type: "string", Value: "c"}}
	messages := []brokertest.Message{{Value: "fail", MessageID: ids[1]}}
	for _, id := range ids {
		messages = append(messages, brokertest.Message{Value: "hi", CorrelationID: id, MessageID: brokertest.ID{Type: "string", Value: "m"}})
	}
	replies := request("jq", messages...)
	contains(t, string(replies[0].Data), `{"error":"`, "no stock")
	equal(t, "without a correlation id", []brokertest.ID{replies[0].CorrelationID}, ids[1])
	for i, reply := range replies[1:] {
		if reply.Value != "hi!" || reply.CorrelationID != ids[i] || reply.MessageID.Type != "uuid" || reply.MessageID == replies[0].MessageID {
			t.Errorf("the reply for %v: %+v", ids[i], reply)
		}
	}
	if s := g.awaitPublished("jq", 4); s.Failed != 1 || rabbit.Count(queues["jq"]+".dlq") > 0 {
		t.Errorf("an answered failure: %+v", s)
	}

	var seen struct {
		Body                              string
		ApplicationProperties, Properties obj
	}
	reply := request("default", brokertest.Message{Data: []byte{0xe9}, ContentType: "text/plain; charset=ISO-8859-1", Subject: "s", Properties: obj{"a": "b"}})[0]
	if err := json.Unmarshal(reply.Data, &seen); err != nil || seen.Body != "é" || seen.ApplicationProperties["a"] != "b" || seen.Properties["subject"] != "s" {
		t.Errorf("the default chain gave %s", reply.Data)
	}
	equal(t, "results", []any{string(request("http", brokertest.Message{Value: "7"})[0].Data), request("exec", brokertest.Message{Value: "loud"})[0].Value}, `{"got":7}`, "LOUD")
}

func TestAResultMapsOntoItsReply(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue, replies := rabbit.Name(), rabbit.Name()
	start(t, serviceOf(t, "s", "QUEUE_TRIGGER", obj{"sourceName": queue, "reply": true, "replyTo": replies, "durable": true}, obj{"payloadConverters": jq(`{
		Body: {n: 1}, ApplicationProperties: {big: 9007199254740993, ok: true},
		Properties: {MessageId: "m", CorrelationId: "c", ContentType: "application/x+json", ContentEncoding: "identity", To: "to", ReplyTo: "back", Subject: "s",
			GroupId: "s1", GroupSequence: 3, ReplyToGroupId: "r", UserId: ("guest" | @base64), CreationTime: "2030-01-02T03:04:05Z", AbsoluteExpiryTime: "2040-01-02T03:04:05Z"}}`)}))
	rabbit.Publish(queue, "{}")
	rabbit.AwaitCount(replies, 1)
	reply := rabbit.Take(replies, 1)[0]
	p := reply.Properties
	got := []any{string(reply.GetData()), reply.ApplicationProperties, reply.Header.Durable, reply.Header.Priority, p.MessageID, p.CorrelationID, *p.ContentType, *p.ContentEncoding,
		*p.To, *p.ReplyTo, *p.Subject, *p.GroupID, *p.GroupSequence, *p.ReplyToGroupID, string(p.UserID), p.CreationTime.UTC().Year(), p.AbsoluteExpiryTime.UTC().Year()}
	want := []any{`{"n":1}`, obj{"big": int64(9007199254740993), "ok": true}, true, uint8(4), "m", "c", "application/x+json", "identity",
		"to", "back", "s", "s1", uint32(3), "r", "guest", 2030, 2040}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestATriggerRunsTenAtOnceAndSettlesAfterTheReply(t *testing.T) {
	t.Parallel()
	answer, open := gate(t)
	rabbit, process := brokertest.NewRabbit(t), newEndpoint(t, answer)
	queue, replies := rabbit.Queue("classic"), rabbit.Name()
	rabbit.Publish(queue, numbers(0, 25)...)
	g := start(t, serviceOf(t, "s", "QUEUE_TRIGGER", obj{"sourceName": queue, "reply": true, "replyTo": replies}, obj{"sinks": process.sinks()}))
	process.await(10)
	rabbit.AwaitCount(queue, 15)
	equal(t, "at once", []int{process.mostAtOnce()}, 10)
	g.kill()
	rabbit.AwaitCount(queue, 25)
	open()
	g.start()
	rabbit.AwaitCount(replies, 25)
}

func TestARemovedTriggerAnswersWhatItHasBegun(t *testing.T) {
	t.Parallel()
	answer, open := gate(t)
	rabbit, process := brokertest.NewRabbit(t), newEndpoint(t, answer)
	queue, replies := rabbit.Queue("classic"), rabbit.Queue("classic")
	rabbit.Publish(queue, numbers(0, 25)...)
	g := start(t, serviceOf(t, "s", "QUEUE_TRIGGER", obj{"sourceName": queue, "reply": true, "replyTo": replies}, obj{"sinks": process.sinks()}))
	process.await(10)
	g.configure(serviceOf(t, "other", "QUEUE_LISTENER", obj{"sourceName": rabbit.Name()}, nil))
	g.awaitLog("reloaded the", 1)
	open()
	g.stop()
	rabbit.AwaitCount(replies, 10)
	rabbit.AwaitCount(queue, 15)
}

func TestWhatATriggerCannotAnswerIsDeadLettered(t *testing.T) {
	t.Parallel()
	rabbit, process := brokertest.NewRabbit(t), newEndpoint(t, refusing("bad"))
	queue, missing := rabbit.Queue("classic"), rabbit.Name()
	g := start(t, servicesOf(
		serviceOf(t, "mismatch", "QUEUE_TRIGGER", obj{"sourceName": queue, "reply": true, "durable": false}, nil),
		serviceOf(t, "s", "QUEUE_TRIGGER", obj{"sourceName": queue, "reply": true, "maxConcurrentExecutions": 1},
			obj{"payloadConverters": chain("$TextMessageToStringConverter"), "sinks": process.sinks()})))
	contains(t, g.awaitPaused("mismatch", "APPLICATION_ERROR").Error, "durable")
	rabbit.Send(queue, &amqp.Message{Value: "bad"}, &amqp.Message{Value: "no address"}, &amqp.Message{Value: "gone", Properties: &amqp.MessageProperties{ReplyTo: &missing}})
	g.await("s", "done", func(s status) bool { return s.Failed == 3 })
	contains(t, fmt.Sprint(g.deadLetters("s")), "422", "no reply-to", missing)
	equal(t, "processed", process.seen(), "bad", "no address", "gone")
	equal(t, "the queue to reply to", []int{rabbit.Count(missing)}, -1)
}

func TestARequestThatCannotBeDecodedIsAnswered(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue, back := rabbit.Queue("classic"), rabbit.Queue("classic")
	config := servicesOf(serviceOf(t, "s", "QUEUE_TRIGGER", obj{"sourceName": queue, "replyErrors": true, "maxConcurrentExecutions": 1}, nil))
	config["host"] = obj{"limits": obj{"messageBytes": 1024}}
	g := start(t, config)
	var deep any = true
	for range 201 {
		deep = []any{deep}
	}
	rabbit.Send(queue,
		&amqp.Message{Value: deep, Properties: &amqp.MessageProperties{ReplyTo: &back, CorrelationID: "deep"}},
		&amqp.Message{Data: [][]byte{make([]byte, 1025)}, Properties: &amqp.MessageProperties{ReplyTo: &back, MessageID: "large"}},
		&amqp.Message{Value: deep})
	replies := rabbit.Take(back, 2)
	equal(t, "correlation ids", []any{replies[0].Properties.CorrelationID, replies[1].Properties.CorrelationID}, "deep", "large")
	contains(t, fmt.Sprint(bodies(replies)), "200 deep", "messageBytes")
	g.await("s", "done", func(s status) bool { return s.Failed == 3 })
	equal(t, "dead letters", []int{len(g.deadLetters("s"))}, 1)
}

// The process takes three times as long as the lock lasts, as 90 seconds do beside Service Bus's shortest usual lock.
func TestASlowProcessOnServiceBusRunsOnce(t *testing.T) {
	t.Parallel()
	peer := brokertest.NewPeer(t, brokertest.PeerOptions{Username: "key", Password: "c2VjcmV0", LockMs: int(lockTime.Milliseconds())})
	process := newEndpoint(t, func(body string) (int, string) {
		if body == "slow" {
			time.Sleep(3 * *lockTime)
		}
		return refusing("bad")(body)
	})
	peer.Publish("q", brokertest.Texts("slow", "bad", "next")...)
	sinks := []obj{{"name": "$HTTP", "parameters": obj{"url": process.url, "timeoutMs": 4 * lockTime.Milliseconds()}}}
	start(t, serviceOf(t, "s", "DOCUMENT_LISTEN",
		obj{"sourceName": "q", "redeliveryDelaysMs": []int{}, "amqpServerConnection": obj{"connectionUrl": peer.ConnectionString}}, obj{"sinks": sinks}))
	time.Sleep(2 * *lockTime) // so that what follows fits into the usual patience, whatever the lock
	peer.Await("renewed", 2)
	time.Sleep(*lockTime)
	peer.Await("accepted", 2)
	equal(t, "processed", process.seen(), "slow", "bad", "next")
	equal(t, "expired locks", []int{len(peer.Events("expired"))}, 0)
	contains(t, peer.Await("rejected", 1)[0].Info["DeadLetterErrorDescription"], "422")
}

var lockTime = flag.Duration("lock", 2*time.Second, "how long the scripted Service Bus locks a message; 30s gives a 90-second process")
