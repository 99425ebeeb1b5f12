package sinks

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

type object = map[string]any

func component(t testing.TB, name string) *sdk.Component {
	t.Helper()
	description, err := sdk.NewServer(nil, All()...).Describe(t.Context(), nil)
	check(t, err)
	for i, c := range description.Components {
		if c.Name == name {
			return All()[i]
		}
	}
	t.Fatalf("no sink %s", name)
	return nil
}

func asJSON(v any) string {
	text, _ := json.Marshal(v)
	return string(text)
}

func use(t testing.TB, name string, parameters object) *sdktest.Instance {
	t.Helper()
	return sdktest.New(t, component(t, name), asJSON(parameters))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func numbered(n int) []sdktest.Message {
	messages := make([]sdktest.Message, n)
	for i := range messages {
		messages[i] = sdktest.Message{Body: fmt.Sprintf(`{"n":%d}`, i), Type: sdk.JSON, Topic: "a/b"}
	}
	return messages
}

func with(name string, value any) sdktest.Message {
	return sdktest.Message{Body: "x", Type: sdk.String, Properties: object{name: value}}
}

func writeAll(t testing.TB, sink *sdktest.Instance, messages ...sdktest.Message) {
	t.Helper()
	for i, outcome := range sink.Batch(messages...) {
		if outcome.Err != nil {
			t.Errorf("message %d: %v", i, outcome.Err)
		}
	}
}

type kind string

const (
	bad       kind = "bad"
	uncertain kind = "uncertain"
	passing   kind = "passing"
)

func kindOf(err error) kind {
	switch {
	case err == nil:
		return "none"
	case sdk.IsPassing(err):
		return passing
	case sdk.IsUncertain(err):
		return uncertain
	}
	return bad
}

func wantError(t testing.TB, sink *sdktest.Instance, m sdktest.Message, want kind, text string) {
	t.Helper()
	_, err := sink.Call(m)
	if kindOf(err) != want || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("got %v (%s), want %q (%s) and no secret", err, kindOf(err), text, want)
	}
}

func TestParametersAreRefusedWithoutTheirSecrets(t *testing.T) {
	for _, c := range []struct{ sink, parameters, want string }{
		{"$MQTT", `{"url":"http://localhost"}`, "scheme"},
		{"$MQTT", `{"url":"mqtt://me:s3cret@localhost"}`, "username and password"},
		{"$MQTT", `{"url":"mqtt://me:s3cret@local host"}`, "mqtt://HOST"},
		{"$MQTT", `{"url":"mqtt://localhost","topic":"a/#"}`, "wildcard"},
		{"$MQTT", `{"url":"mqtt://localhost","tls":{"serverName":"a"}}`, "without TLS"},
		{"$HTTP", `{"url":"http://${host}/s3cret"}`, "only in the path"},
		{"$HTTP", `{"url":"http://localhost${rest}"}`, "only in the path"},
		{"$HTTP", `{"url":"http://localhost/s3cret/${a"}`, "unfinished"},
		{"$HTTP", `{"url":"http://localhost/","headers":{"A":"s3cret\n"}}`, "does not allow"},
		{"$HTTP", `{"url":"http://localhost/","headers":{"host":"${a}"}}`, "Host"},
		{"$AMQP", `{"targetName":"a","exchange":"b"}`, "TOPIC"},
		{"$Exec", `{"command":["echo hello"]}`, "program alone"},
		{"$File", `{"path":""}`, "empty"},
	} {
		_, err := sdktest.Configure(t, component(t, c.sink), c.parameters, nil)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s %s: got %v, want %q", c.sink, c.parameters, err, c.want)
		}
	}
}
