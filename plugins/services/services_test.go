package services

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

var (
	queueListener  = sdk.NewService("QUEUE_LISTENER", feed{}.configure)
	topicPoller    = sdk.NewService("TOPIC_POLLER", feed{topic: true, poll: true}.configure)
	documentSend   = sdk.NewService("DOCUMENT_SEND", newSender).Operation("send", "")
	documentListen = sdk.NewService("DOCUMENT_LISTEN", newListener)
	queueTrigger   = sdk.NewService("QUEUE_TRIGGER", newTrigger)
)

func TestConformance(t *testing.T) {
	for _, component := range []*sdk.Component{queueListener, documentListen, queueTrigger} {
		sdktest.Conform(t, component, `{"sourceName":"q"}`, sdktest.Text("a"))
	}
}

func TestRefusedParameters(t *testing.T) {
	for _, c := range []struct {
		component        *sdk.Component
		parameters, want string
	}{
		{topicPoller, `{"sourceName":"t","consumerCount":2}`, "one consumer"},
		{queueListener, `{"sourceName":"q","unmatchedQueue":"q"}`, "round for ever"},
		{documentListen, `{"sourceName":"q","exclusiveConsumer":true,"maxConcurrentExecutions":2}`, "exactly 1"},
		{documentListen, `{"sourceName":"t","queueType":"PUBLISH_SUBSCRIBE","consumeFromDeadLetterQueue":true}`, "subscriptionName"},
		{queueTrigger, `{"sourceName":"q","replyTo":"q"}`, "come back"},
	} {
		if _, err := sdktest.Configure(t, c.component, c.parameters, nil); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.parameters, err, c.want)
		}
	}
}

func TestAListenerTriesSevenTimesByDefault(t *testing.T) {
	var got []int64
	sdktest.New(t, sdk.NewService("L", func(ctx context.Context, p listenParameters) (*listener, error) {
		got = p.DelaysMs
		return newListener(ctx, p)
	}), `{"sourceName":"q"}`)
	if want := []int64{1000, 2000, 3000, 5000, 8000, 24000}; !reflect.DeepEqual(got, want) {
		t.Errorf("delays: got %v, want %v", got, want)
	}
}

func TestSendSaysWhichDocumentsWereNotAccepted(t *testing.T) {
	in := sdktest.New(t, documentSend, `{"targetName":"q","batchSize":2}`)
	in.Broker = func(s sdktest.Sent) error {
		if strings.Contains(s.Message.Body, `"body":"c"`) {
			return errors.New("the queue is full")
		}
		return nil
	}
	output, err := in.Start().Operate("send", `{"documents":[{"body":"a"},{"body":"b"},{"body":"c"},{"body":"d"},{"body":"e"}]}`)
	var got sent
	if err := errors.Join(err, json.Unmarshal([]byte(output), &got)); err != nil {
		t.Fatal(err)
	}
	want := sent{3, 2, []unsent{{2, "the queue is full"}, {3, "the queue is full"}}, "the broker did not accept 2 of 5 documents: the queue is full"}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestRepliesFollowTheResult(t *testing.T) {
	for _, c := range []struct {
		result sdktest.Message
		body   string
		kind   sdk.Type
	}{
		{sdktest.Text("plain"), "plain", sdk.String},
		{sdktest.JSON(`"quoted"`), "quoted", sdk.String},
		{sdktest.JSON(`null`), "null", sdk.JSON},
		{sdktest.JSON(`{"body":1,"applicationProperties":{}}`), `{"body":1,"applicationProperties":{}}`, sdk.JSON},
		{sdktest.JSON(`{"Body":{"n":9007199254740993}}`), `{"n":9007199254740993}`, sdk.JSON},
		{sdktest.JSON(`{"ApplicationProperties":{"a":1}}`), "", sdk.Binary},
		{sdktest.Binary([]byte{0xff}), "\xff", sdk.Binary},
	} {
		in := sdktest.New(t, queueTrigger, `{"sourceName":"q","reply":true}`)
		in.Pipeline = func(sdktest.Message) ([]sdktest.Message, error) { return []sdktest.Message{c.result}, nil }
		in.Start().Deliver(sdktest.Message{Fields: map[string]any{"replyTo": "back", "messageId": uint64(7)}})
		sent := in.Sent()
		if len(sent) != 1 {
			t.Fatalf("%s: %d replies", c.result.Body, len(sent))
		}
		if m := sent[0].Message; m.Body != c.body || m.Type != c.kind || m.Fields["correlationId"] != uint64(7) || sent[0].Target.Name != "back" || sent[0].Target.Create || sent[0].Target.Fixed {
			t.Errorf("%s: got %v to %v", c.result.Body, m, sent[0].Target)
		}
	}
}

func TestATriggerSettlesOnlyAfterItsLastReply(t *testing.T) {
	in := sdktest.New(t, queueTrigger, `{"sourceName":"q","reply":true,"replyTo":"back"}`)
	in.Pipeline = func(m sdktest.Message) ([]sdktest.Message, error) {
		return []sdktest.Message{sdktest.Text("first"), m}, nil
	}
	in.Broker = func(s sdktest.Sent) error {
		if s.Message.Body == "refused" {
			return errors.New("the message is too large")
		}
		return nil
	}
	fates := in.Start().Deliver(sdktest.Text("taken"), sdktest.Text("refused"))
	if fates[0].Err != nil || fates[0].Released || fates[1].Err == nil || fates[1].Answered || len(in.Sent()) != 3 || !in.Sent()[0].Target.Fixed {
		t.Errorf("got %+v after %d replies", fates, len(in.Sent()))
	}
}

func TestARequestWithNowhereToReplyFails(t *testing.T) {
	in := sdktest.New(t, queueTrigger, `{"sourceName":"q","reply":true,"replyErrors":true}`)
	in.Pipeline = func(m sdktest.Message) ([]sdktest.Message, error) {
		return nil, map[string]error{"bad": errors.New("no stock")}[m.Body]
	}
	fates := in.Start().Deliver(sdktest.Text("good"), sdktest.Text("bad"))
	for i, want := range []string{errNoReplyTo.Error(), "no stock\n" + errNoReplyTo.Error()} {
		if f := fates[i]; f.Err == nil || f.Err.Error() != want || f.Answered {
			t.Errorf("got %+v, want %q", f, want)
		}
	}
}
