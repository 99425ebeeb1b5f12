package config

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func loadText(name, text string) (*Config, Faults) {
	return load([]byte(text), &origin{name: name, dir: "/etc/sluice"})
}

func mustLoad(t *testing.T, text string) *Config {
	t.Helper()
	c, faults := loadText("c.yaml", text)
	if faults != nil {
		t.Fatal(faults)
	}
	return c
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

// wantFaults takes one piece of text for each fault, in order.
func wantFaults(t *testing.T, faults Faults, want ...string) {
	t.Helper()
	if len(faults) != len(want) {
		t.Fatalf("want %d faults, got:\n%v", len(want), faults)
	}
	for i, fault := range faults {
		if !strings.Contains(fault.String(), want[i]) || fault.Remedy == "" {
			t.Errorf("got  %s\nwant %s, and a remedy", fault, want[i])
		}
	}
}

func parameters(t *testing.T, c Component, schema string) string {
	t.Helper()
	text, _, faults := c.Parameters(schema)
	if faults != nil {
		t.Fatal(faults)
	}
	return text
}

// bare is a bare service in YAML; its arguments are the insides of the two blocks, in flow style.
func bare(framework, application string) string {
	return "serviceName: s\nserviceType: T\nconfig:\n  framework: {" + framework + "}\n" +
		"  application: {amqpServerConnection: {connectionUrl: 'amqp://localhost'}, " + application + "}\n"
}

const open = `{"type":"object"}`

func TestAdapterFile(t *testing.T) {
	c, faults := Load("testdata/adapter.json")
	wantFaults(t, faults)
	equal(t, c.ID, "harbour")
	equal(t, c.Static, true)
	equal(t, c.Shared[0].Connection, broker.Config{URL: "amqp://localhost:5672", InitialRetry: 5 * time.Millisecond, MaxRetry: 5 * time.Second})
	equal(t, c.Secrets, []string{"crane-pass", "diffusion-pass"})

	listener, poller := c.Services[0], c.Services[1]
	equal(t, listener.SharedConfig, "quay")
	equal(t, listener.Converters, nil)
	equal(t, listener.Topic, store.Properties{})
	equal(t, listener.PublicationRetries, 5)
	equal(t, []time.Duration{listener.RetryInterval, listener.PollInterval, listener.PollTimeout}, []time.Duration{5 * time.Second, 30 * time.Second, 5 * time.Minute})
	equal(t, parameters(t, listener.Type, open), `{"diffusionTopicTemplate":"ships/${JMSDestination}","sourceName":"arrivals"}`)
	equal(t, listener.TopicSinks[0].Name, "$MQTT")
	equal(t, parameters(t, listener.TopicSinks[0], open), `{"password":"diffusion-pass","url":"ws://localhost:8080/diffusion","username":"control"}`)

	equal(t, poller.Paused, true)
	equal(t, *poller.Connection.MaxRetries, 0)
	equal(t, poller.PublicationRetries, 0)
	equal(t, poller.Topic.Persistence, store.Session)
	equal(t, poller.Converters[0].Name, "$TextMessageToStringConverter")
	equal(t, poller.FinalConverters[0].Name, "$Object_to_Long")
	equal(t, poller.Secrets, []string{"crane-pass"})
}

func TestBareService(t *testing.T) {
	c := mustLoad(t, bare("onError: dead_letter, archive: log, trackedFields: [customer, .order.id]", "deadLetterQueue: failed"))
	s := c.Services[0]
	equal(t, c.ID, "sluice")
	equal(t, s.OnError, pb.ErrorPolicy_ERROR_POLICY_DEAD_LETTER)
	equal(t, s.DeadLetterQueue, "failed")
	equal(t, s.TrackedFields, map[string]string{"customer": "customer", "order.id": ".order.id"})
	equal(t, parameters(t, *s.Archive, open), `{"bodyOnly":true,"path":"/etc/sluice/log/s.jsonl"}`)
	equal(t, parameters(t, s.Type, ""), `{}`)

	s = mustLoad(t, bare("trackedFields: {order.no: .id, Who: customer}", "")).Services[0]
	equal(t, s.TrackedFields, map[string]string{"order.no": ".id", "Who": "customer"})
}

func TestHost(t *testing.T) {
	equal(t, Default().Host.Limits, Limits{16 << 20, 64 << 20, 256 << 20, 1_000_000, 1024, 200, 30 * time.Second, 5 * time.Minute, 1 << 30})
	c := mustLoad(t, `
host:
  dataDir: data
  pluginDirs: [plugins, /opt/plugins]
  log: {format: JSON}
  limits: {inFlightBytes: 9007199254740993}
  nats: {listen: "127.0.0.1:4222", password: readers}
  subscribers: [{selector: "?a//", allowedOrigins: ["https://Example.com/"]}]
  clients: [{token: 0123, services: [orders]}]
`)
	h := c.Host
	equal(t, h.DataDir, "/etc/sluice/data")
	equal(t, h.PluginDirs, []string{"/etc/sluice/plugins", "/opt/plugins"})
	equal(t, h.Log, Log{Level: "info", JSON: true})
	equal(t, h.Limits.InFlightBytes, 9007199254740993)
	equal(t, h.Limits.MessageBytes, 16<<20)
	equal(t, []string{h.NATS.Password, h.NATS.ListenPassword}, []string{"", "readers"})
	equal(t, h.Subscribers[0].AllowedOrigins, []string{"https://example.com"})
	equal(t, h.Clients, []Client{{Token: "0123", Services: []string{"orders"}}})
	equal(t, c.Secrets, []string{"0123", "readers"})
	equal(t, h.Fingerprint() == Default().Host.Fingerprint(), false)
}

func TestNATSKeysMustApply(t *testing.T) {
	_, faults := loadText("c.yaml", "host: {nats: {url: 'nats://localhost', listen: ':4222', maxStoreBytes: 1}}")
	wantFaults(t, faults, "host.nats.listen: ", "host.nats.maxStoreBytes: ")
	_, faults = loadText("c.yaml", "host: {nats: {token: abcd, replicas: 3, republish: true}}")
	wantFaults(t, faults, "host.nats.token: ", "host.nats.replicas: ", "host.nats.republish: ")
}

func TestEveryFaultAtOnce(t *testing.T) {
	c, faults := loadText("c.yaml", `host:
  listen: 8085
  limits: {topics: 0, messageBytes: 16MiB}
  nats: {listen: ":4222"}
  subscribers: [{token: "", selector: a}, {selector: "?("}]
sharedConfigs:
  - {sharedConfigName: main, sharedConfigType: AMQP_SERVER, config: {application: {amqpServerConnection: {connectionURL: x}}}}
services:
  - serviceName: a/b
    serviceType: T
    config:
      sharedConfigName: mian
      state: PASUED
      framework:
        topicProperties: {timeSeriesRetainedRange: soon}
        payloadConverters: [{parameters: {}}, plain]
        trackedFields: [".a["]
  - {serviceName: two, serviceType: T, config: {}}
  - serviceName: two
    config: {sharedConfigName: main, application: {amqpServerConnection: {connectionUrl: "http://localhost"}}}
  - 7
servcies: []
`)
	wantFaults(t, faults,
		"c.yaml:2: host.listen: this is not an address",
		"c.yaml:3: host.limits.messageBytes: this value is of the wrong type; write a whole number",
		"c.yaml:3: host.limits.topics: the number is too small; use 1 or more",
		"c.yaml:4: host.nats.listen: NATS clients need a password",
		"c.yaml:5: host.subscribers[0].token: the text is empty",
		"c.yaml:5: host.subscribers[1].selector: ",
		`c.yaml:7: sharedConfigs[0].config.application.amqpServerConnection.connectionURL: unknown key; did you mean "connectionUrl"?`,
		"c.yaml:9: services[0].serviceName: the name cannot be used",
		`c.yaml:12: services[0].config.sharedConfigName: there is no shared configuration "mian"; did you mean "main"?`,
		`c.yaml:13: services[0].config.state: "PASUED" is not an allowed value; did you mean "PAUSED"?`,
		"c.yaml:15: services[0].config.framework.topicProperties.timeSeriesRetainedRange: ",
		"c.yaml:16: services[0].config.framework.payloadConverters[1]: this value is of the wrong type",
		`c.yaml:16: services[0].config.framework.payloadConverters[0]: "name" is missing`,
		"c.yaml:17: services[0].config.framework.trackedFields[0]: ",
		"c.yaml:18: services[1].config: the service has no connection",
		`c.yaml:19: services[2]: "serviceType" is missing`,
		"c.yaml:19: services[2].serviceName: the name is already used on line 18",
		"c.yaml:20: services[2].config.sharedConfigName: the service has both",
		"c.yaml:20: services[2].config.application.amqpServerConnection.connectionUrl: ",
		"c.yaml:21: services[3]: this value is of the wrong type",
		`c.yaml:22: servcies: unknown key; did you mean "services"?`,
	)
	equal(t, len(c.Services), 2)
}

func TestServiceNames(t *testing.T) {
	for name, safe := range map[string]bool{
		"orders-1.eu": true, "Aufträge 注文": true,
		"..": false, "a/b": false, `a\b`: false, "a\nb": false, " a": false, "${x}": false, strings.Repeat("a", 129): false,
	} {
		_, faults := loadText("c.yaml", strings.Replace(bare("", ""), ": s\n", ": "+string(encode(name))+"\n", 1))
		if (faults == nil) != safe {
			t.Errorf("%q: %v", name, faults)
		}
	}
}

func TestFingerprintFollowsMeaning(t *testing.T) {
	of := func(text string) string { return mustLoad(t, text).Services[0].Fingerprint }
	t.Setenv("QUEUE", "a")
	first := of(bare("", "sourceName: $QUEUE"))
	equal(t, of("description: new\n\n"+bare("pollIntervalMs: 30000", "sourceName: a")), first)
	equal(t, of(bare("pollIntervalMs: 1", "sourceName: a")) == first, false)
	t.Setenv("QUEUE", "b")
	equal(t, of(bare("", "sourceName: $QUEUE")) == first, false)
}

func TestAPIKeepsToItsLeave(t *testing.T) {
	t.Setenv("KEY", "a-long-value")
	strict, lenient := Default(), mustLoad(t, "host: {api: {allowMachineAccess: true, allowSecretReferences: true}}")
	for document, want := range map[string]string{
		bare("archive: /tmp/a", ""):                                     "allowMachineAccess",
		bare("", "sourceName: $KEY"):                                    "allowSecretReferences",
		bare("sinks: [{name: x, parameters: {a: ['${env:KEY}']}}]", ""): "allowSecretReferences",
	} {
		_, faults := strict.ParseService([]byte(document))
		wantFaults(t, faults, want)
		s, faults := lenient.ParseService([]byte(document))
		wantFaults(t, faults)
		equal(t, s.FromAPI, true)
		equal(t, strings.Contains(string(s.Document), "a-long-value"), false)
		stored, faults := lenient.ParseService(s.Document)
		wantFaults(t, faults)
		equal(t, stored.Fingerprint, s.Fingerprint)
	}

	s, _ := strict.ParseService([]byte(bare("", "schema: /absent")))
	_, _, faults := s.Type.Parameters(`{"properties":{"schema":{"type":"string","format":"file"}}}`)
	wantFaults(t, faults, "allowMachineAccess")

	_, faults = strict.ParseShared([]byte(`{"sharedConfigName": "a", "sharedConfigType": "amqp_server", "config": {"application":
		{"amqpServerConnection": {"connectionUrl": "amqps://localhost", "tls": {"caFile": "ca.pem"}}}}}`))
	wantFaults(t, faults, "line 2: config.application.amqpServerConnection.tls.caFile: what is added through the API")
}

func TestNearest(t *testing.T) {
	known := []string{"sourceName", "id", "url", "connectionUrl", "pollIntervalMs", "$JQ"}
	for word, want := range map[string]string{"source_name": "sourceName", "pollInterval": "pollIntervalMs", "uri": "url", "jq": "$JQ", "x": "", "banana": ""} {
		equal(t, Nearest(word, known), want)
	}
}

func TestReferenceNamesEveryKey(t *testing.T) {
	page, err := os.ReadFile(filepath.Join("..", "..", "docs", "configuration.md"))
	if err != nil {
		t.Fatal(err)
	}
	words := strings.FieldsFunc(string(page), func(c rune) bool { return strings.ContainsRune("`.[]{}, \n", c) })
	for _, key := range allKeys(schemaOf[fileKeys](), schemaOf[sharedKeys](), schemaOf[serviceKeys]()) {
		if !slices.Contains(words, key) {
			t.Errorf("docs/configuration.md lacks %q", key)
		}
	}
}

func allKeys(schemas ...*jsonschema.Schema) []string {
	var keys []string
	for _, s := range schemas {
		for key, field := range s.Properties {
			keys = append(append(keys, key), allKeys(field, itemSchema(field, 0))...)
		}
	}
	return keys
}
