package sinks

import (
	"errors"
	"reflect"
	"testing"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

func TestAMQPConforms(t *testing.T) {
	sdktest.Conform(t, component(t, "$AMQP"), `{"targetName":"out"}`, sdktest.Text("a"))
}

func TestAMQPKeepsOrderPerTargetAndReportsPerMessage(t *testing.T) {
	sink := use(t, "$AMQP", object{"targetName": "to.${k}", "sharedConfigName": "other"})
	sink.Broker = func(s sdktest.Sent) error {
		if s.Message.Body == `{"n":2}` {
			return errors.New("rejected")
		}
		return nil
	}
	messages := numbered(5)
	for i := range messages {
		messages[i].Properties = object{"k": i % 2}
	}
	for i, outcome := range sink.Batch(messages...) {
		if (outcome.Err != nil) != (i == 2) {
			t.Errorf("message %d: %v", i, outcome.Err)
		}
	}
	got := map[string]string{}
	for _, s := range sink.Sent() {
		got[s.Target.Name] += s.Message.Body
		if s.SharedConfig != "other" || s.Target.Create || s.Target.Fixed || s.Target.Topic {
			t.Errorf("sent to %v on %q", s.Target, s.SharedConfig)
		}
	}
	if want := map[string]string{"to.0": `{"n":0}{"n":4}`, "to.1": `{"n":1}{"n":3}`}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAMQPKeepsTheBodyKindAndDropsTheUserID(t *testing.T) {
	sink := use(t, "$AMQP", object{"targetName": "out"})
	text := sdktest.Message{Body: "a", Type: sdk.String, Fields: object{"userId": []byte("u"), "subject": "s"}}
	writeAll(t, sink, text, sdktest.Binary([]byte{0, 0xff}))
	sent := sink.Sent()
	if m := sent[0].Message; m.Type != sdk.String || !reflect.DeepEqual(m.Fields, object{"subject": "s"}) || !sent[0].Target.Create {
		t.Errorf("got %v to %v", m, sent[0].Target)
	}
	if m := sent[1].Message; m.Type != sdk.Binary || m.Body != "\x00\xff" {
		t.Errorf("got %v", m)
	}
}

func TestAMQPSaysThatAPlainNameIsFixed(t *testing.T) {
	sink := use(t, "$AMQP", object{"targetName": "out", "targetType": "TOPIC"})
	writeAll(t, sink, sdktest.Text("a"))
	if target := sink.Sent()[0].Target; !target.Fixed || target.Create {
		t.Errorf("sent to %v", target)
	}
}

func TestAMQPValuesCannotShapeAnAddress(t *testing.T) {
	plain := use(t, "$AMQP", object{"targetName": "${k}"})
	for _, value := range []string{"/exchanges/amq.fanout", "topic://a", "a::b"} {
		wantError(t, plain, with("k", value), bad, "broker address")
	}
	address := use(t, "$AMQP", object{"targetName": "/exchanges/e/${k}"})
	writeAll(t, address, with("k", "a/b"))
	if got := address.Sent()[0].Target.Name; got != "/exchanges/e/a%2Fb" {
		t.Errorf("got %s", got)
	}
}
