package e2e

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

func gzipped(content []byte) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	must(writer.Write(content))
	return must(&packed, writer.Close()).Bytes()
}

func TestEveryStandardConverter(t *testing.T) {
	t.Parallel()
	text := func(body string) *amqp.Message { return &amqp.Message{Value: body} }
	data := func(body string) *amqp.Message { return amqp.NewMessage([]byte(body)) }
	// A case's name starts with its converter's. What it wants is a value, or after "!" a part of the error.
	cases := map[string]struct {
		parameters obj
		message    *amqp.Message
		want       string
	}{
		"$Avro_to_JSON":                  {obj{"schemaFile": "order.avsc"}, data("\x0e"), `{"id":7}`},
		"$BytesMessageToBinaryConverter": {nil, data("\xff\x00"), "/wA="},
		"$BytesMessageToJSONConverter":   {nil, data(`{"a":1}`), `{"a":1}`},
		"$CSV_to_JSON":                   {obj{"separator": ";"}, data("\ufeffa;b\r\n\r\n\"1;\"\"\";é\r\n"), `[{"a":"1;\"","b":"é"}]`},
		"$CSV_to_JSON semicolons":        {nil, text("a;b\r\n1;2\r\n"), "!separator"},
		"$Decompress":                    {nil, data(string(gzipped([]byte("abc")))), "YWJj"},
		"$Decompress bomb":               {nil, data(string(gzipped(make([]byte, 2<<20)))), "!host.limits.decompressedBytes"},
		"$JQ":                            {obj{"query": ".a + 1"}, text(`{"a":1}`), "2"},
		"$JSON_to_String":                {nil, &amqp.Message{Value: []any{"a"}}, `["a"]`},
		"$MapMessageToJSONConverter":     {nil, &amqp.Message{Value: obj{"a": int64(1)}}, `{"a":1}`},
		"$MessageToJSONConverter":        {nil, &amqp.Message{Value: "a", ApplicationProperties: obj{"k": true}}, `{"body":"a","applicationProperties":{"k":true},"properties":{"deliveryCount":0,"durable":false}}`},
		"$Object_to_BINARY":              {nil, text("abc"), "YWJj"},
		"$Object_to_Double":              {nil, text("1.5"), "1.5"},
		"$Object_to_JSON":                {nil, text("[1]"), "[1]"},
		"$Object_to_Long":                {nil, text("9007199254740993"), "9007199254740993"},
		"$Object_to_String":              {nil, data("é"), "é"},
		"$Protobuf_to_JSON":              {obj{"schemaFile": "order.proto"}, data("\x08\x07"), `{"id":7}`},
		"$TextMessageToJSONConverter":    {nil, text(`{"a":[]}`), `{"a":[]}`},
		"$TextMessageToStringConverter":  {nil, text("é"), "é"},
		"$XML_to_JSON":                   {nil, text(`<a n="1">b</a>`), `{"a":{"#text":"b","@n":"1"}}`},
		"$XML_to_JSON deep":              {nil, text(strings.Repeat("<a>", 100000)), "!host.limits.nestingDepth"},
	}
	rabbit, topics := brokertest.NewRabbit(t), map[string]string{}
	var services []obj
	for name, c := range cases {
		queue, converter := rabbit.Queue("classic"), obj{"name": strings.Fields(name)[0]}
		if c.parameters != nil {
			converter["parameters"] = c.parameters
		}
		rabbit.Send(queue, c.message)
		services = append(services, serviceOf(t, name[1:], "QUEUE_LISTENER",
			obj{"sourceName": queue, "diffusionTopicTemplate": name[1:]}, obj{"payloadConverters": []obj{converter}}))
		if c.want[0] != '!' {
			topics[name[1:]] = c.want
		}
	}
	config := onShared(obj{"connectionUrl": brokertest.URL(t)}, services...)
	config["host"] = obj{"limits": obj{"decompressedBytes": 1 << 20}}
	g := newGateway(t, config)
	g.write("order.avsc", []byte(`{"type":"record","name":"Order","fields":[{"name":"id","type":"int"}]}`))
	g.write("order.proto", []byte(`syntax = "proto3"; message Order { int32 id = 1; }`))
	g.start()
	g.expectTopics(topics)
	for name, c := range cases {
		if cause, fails := strings.CutPrefix(c.want, "!"); fails {
			contains(t, g.awaitPaused(name[1:], "APPLICATION_ERROR").Error, cause)
		}
	}
	type described struct{ Components []struct{ Kind, Name string } }
	for _, plugin := range ask[struct{ Plugins []described }](g, "GET", "/plugins", nil).Plugins {
		for _, c := range plugin.Components {
			if _, tested := cases[c.Name]; c.Kind == "converter" && !tested {
				t.Errorf("%s has no case among %v", c.Name, slices.Sorted(maps.Keys(cases)))
			}
		}
	}
}

// mosquitto is a real server, with a TCP and a WebSocket address.
type mosquitto struct{ tcp, webSocket string }

func startMosquitto(g *gateway) mosquitto {
	m := mosquitto{lastingAddress(), lastingAddress()}
	port := func(address string) string { return address[strings.LastIndex(address, ":")+1:] }
	config := g.write("mosquitto.conf", fmt.Appendf(nil,
		"user %s\nallow_anonymous true\nlistener %s 127.0.0.1\nlistener %s 127.0.0.1\nsocket_domain ipv4\nprotocol websockets\n",
		must(user.Current()).Username, port(m.tcp), port(m.webSocket)))
	server := exec.CommandContext(g.t.Context(), cmp.Or(os.Getenv("SLUICE_MOSQUITTO"), "mosquitto"), "-c", config)
	server.Stderr = must(os.Create(g.path("mosquitto.log")))
	if err := server.Start(); err != nil {
		g.t.Fatalf("this test needs a Mosquitto with WebSocket, on PATH or in SLUICE_MOSQUITTO: %v", err)
	}
	g.t.Cleanup(func() { _, _ = server.Wait(), server.Stderr.(io.Closer).Close() })
	brokertest.Eventually(g.t, "Mosquitto runs", func() bool {
		return slices.ContainsFunc(g.lines("mosquitto.log"), func(line string) bool { return strings.HasSuffix(line, " running") })
	})
	return m
}

// follow subscribes to every topic, and gives a function that waits for the next n messages, each as its topic, body
// and retain flag.
func (m mosquitto) follow(t *testing.T) (next func(n int) []string) {
	conn := must(net.Dial("tcp", m.tcp))
	t.Cleanup(func() { conn.Close() })
	received := make(chan string, 1000)
	client := paho.NewClient(paho.ClientConfig{Conn: conn, OnPublishReceived: []func(paho.PublishReceived) (bool, error){
		func(p paho.PublishReceived) (bool, error) {
			received <- fmt.Sprintf("%s %s %v", p.Packet.Topic, p.Packet.Payload, p.Packet.Retain)
			return true, nil
		},
	}})
	must(client.Connect(t.Context(), &paho.Connect{CleanStart: true, KeepAlive: 60}))
	must(client.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "#", QoS: 1, RetainAsPublished: true}}}))
	return func(n int) (messages []string) {
		t.Helper()
		for timeout := time.After(brokertest.Patience); len(messages) < n; {
			select {
			case message := <-received:
				messages = append(messages, message)
			case <-timeout:
				t.Fatalf("Mosquitto gave only %v", messages)
			}
		}
		return messages
	}
}

func formatted(format string, texts []string) (all []string) {
	for _, text := range texts {
		all = append(all, fmt.Sprintf(format, text))
	}
	return all
}

func TestEverySinkGetsEachMessageOnceThroughAnMQTTOutage(t *testing.T) {
	t.Parallel()
	g := newGateway(t, nil)
	d, server, web := newDesk(g), startMosquitto(g), newEndpoint(t, nil)
	next, proxy, onward := server.follow(t), brokertest.NewProxy(t, "mqtt://"+server.tcp), d.Name()
	d.listen("s", obj{"publicationRetries": 1, "retryIntervalMs": 50, "sinks": slices.Concat(
		component("$File", obj{"path": "out/lines.jsonl", "bodyOnly": true}),
		component("$AMQP", obj{"targetName": onward}),
		component("$MQTT", obj{"url": proxy.URL, "topic": "site/${topic}"}),
		component("$Exec", obj{"command": []string{"sh", "-c", "{ cat; echo; } >>executed"}, "dir": "."}),
		web.sinks())})
	g.start()
	d.send("s", numbers(0, 10)...)
	g.awaitPublished("s", 10)

	proxy.Cut()
	d.send("s", numbers(10, 20)...)
	contains(t, g.awaitPaused("s", "DISCONNECTED").Error, "$MQTT")
	equal(t, "a later sink during the outage", web.seen(), numbers(0, 10)...)
	proxy.Restore()

	all := numbers(0, 20)
	d.expect("s", all...)
	g.awaitPaused("s")
	equal(t, "$File", g.lines("out/lines.jsonl"), formatted("%q", all)...)
	d.AwaitCount(onward, len(all))
	equal(t, "$AMQP", bodies(d.Take(onward, len(all))), all...)
	equal(t, "$MQTT", next(len(all)), formatted("site/s %s true", all)...)
	equal(t, "$Exec", g.lines("executed"), all...)
	equal(t, "$HTTP", web.seen(), all...)
}

func TestTheDiffusionBlockPublishesOverWebSocket(t *testing.T) {
	t.Parallel()
	g := newGateway(t, nil)
	d, server := newDesk(g), startMosquitto(g)
	next := server.follow(t)
	d.listen("kept", obj{})
	d.listen("fleeting", obj{})["config"].(obj)["framework"].(obj)["topicProperties"] = obj{"dontRetainValue": true}
	config := servicesOf(d.services...)
	config["diffusion"] = obj{"url": "ws://" + server.webSocket, "principal": "admin", "password": "the-diffusion-password", "reconnectIntervalMs": 5000}
	g.configure(config)
	g.start()
	d.send("kept", numbers(0, 50)...)
	equal(t, "retained", next(50), formatted("kept %s true", numbers(0, 50))...)
	d.expect("kept", numbers(0, 50)...)
	d.send("fleeting", "a")
	equal(t, "not retained", next(1), "fleeting a false")
	contains(t, strings.Join(g.lines("mosquitto.log"), "\n"), "u'admin'")
}
