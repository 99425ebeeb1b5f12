package sinks

import (
	"bufio"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

// mosquitto is a real server with a listener for each scheme. It refuses topics under "secret".
type mosquitto struct {
	config, ca string
	addresses  map[string]string
	stop       func()
}

func newMosquitto(t testing.TB, schemes ...string) *mosquitto {
	dir := t.TempDir()
	write := func(name string, data []byte) string {
		check(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		return filepath.Join(dir, name)
	}
	lender := httptest.NewTLSServer(nil) // of its certificate
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	check(t, err)
	keyFile := write("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	me, err := user.Current()
	check(t, err)
	m := &mosquitto{ca: trust(t, lender), addresses: map[string]string{}}
	config := fmt.Sprintf("user %s\nallow_anonymous true\nmax_packet_size 200000\nacl_file %s\n",
		me.Username, write("acl", []byte("topic deny secret/#\ntopic readwrite #\n")))
	for _, scheme := range append(schemes, "mqtt") {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		defer free.Close()
		m.addresses[scheme] = free.Addr().String()
		config += fmt.Sprintf("listener %d 127.0.0.1\nsocket_domain ipv4\n", free.Addr().(*net.TCPAddr).Port)
		if strings.HasPrefix(scheme, "ws") {
			config += "protocol websockets\n"
		}
		if mqttSchemes[scheme].secure {
			config += fmt.Sprintf("certfile %s\nkeyfile %s\n", m.ca, keyFile)
		}
	}
	m.config = write("mosquitto.conf", []byte(config))
	return m
}

func (m *mosquitto) start(t testing.TB) *mosquitto {
	server := exec.Command(cmp.Or(os.Getenv("SLUICE_MOSQUITTO"), "mosquitto"), "-c", m.config)
	log, err := server.StderrPipe()
	check(t, err)
	if err := server.Start(); err != nil {
		t.Fatalf("this test needs a Mosquitto with WebSocket, on PATH or in SLUICE_MOSQUITTO: %v", err)
	}
	m.stop = sync.OnceFunc(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	t.Cleanup(m.stop)
	said := ""
	for lines := bufio.NewScanner(log); !strings.HasSuffix(said, " running"); said += "\n" + lines.Text() {
		if !lines.Scan() {
			t.Fatalf("Mosquitto did not start: %s", said)
		}
	}
	go func() { _, _ = io.Copy(io.Discard, log) }()
	return m
}

func (m *mosquitto) parameters(scheme string) object {
	parameters := object{"url": scheme + "://" + m.addresses[scheme] + "/"}
	if mqttSchemes[scheme].secure {
		parameters["tls"] = object{"caFile": m.ca}
	}
	return parameters
}

func (m *mosquitto) subscribe(t *testing.T) <-chan *paho.Publish {
	conn, err := net.Dial("tcp", m.addresses["mqtt"])
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	got := make(chan *paho.Publish, 1000)
	client := paho.NewClient(paho.ClientConfig{Conn: conn, OnPublishReceived: []func(paho.PublishReceived) (bool, error){
		func(p paho.PublishReceived) (bool, error) {
			got <- p.Packet
			return true, nil
		},
	}})
	_, err = client.Connect(t.Context(), &paho.Connect{CleanStart: true, KeepAlive: 60})
	check(t, err)
	_, err = client.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "#", QoS: 1, RetainAsPublished: true}}})
	check(t, err)
	return got
}

func TestMQTTPublishesInOrderOverEveryTransport(t *testing.T) {
	t.Parallel()
	server := newMosquitto(t, "mqtts", "ws", "wss").start(t)
	got := server.subscribe(t)
	messages := append(numbered(100), sdktest.Message{Topic: "a/b", Body: strings.Repeat("x", 100000)})
	for scheme := range server.addresses {
		if writeAll(t, use(t, "$MQTT", server.parameters(scheme)), messages...); t.Failed() {
			t.Fatalf("over %s", scheme)
		}
		for _, m := range messages {
			if p := <-got; string(p.Payload) != m.Body || p.Topic != "a/b" || p.QoS != 1 || !p.Retain {
				t.Fatalf("%s: got %.200v, want %.20s", scheme, p, m.Body)
			}
		}
	}
	wantError(t, use(t, "$MQTT", object{"url": "mqtts://" + server.addresses["mqtts"]}), messages[0], passing, "certificate")
}

func TestMQTTConforms(t *testing.T) {
	parameters := newMosquitto(t).start(t).parameters("mqtt")
	parameters["topic"] = "a"
	sdktest.Conform(t, component(t, "$MQTT"), asJSON(parameters), sdktest.Text("a"))
}

func TestMQTTTopicTemplateAndDontRetain(t *testing.T) {
	t.Parallel()
	server := newMosquitto(t).start(t)
	got, parameters := server.subscribe(t), server.parameters("mqtt")
	parameters["topic"] = "prix/${k}"
	sink, err := sdktest.Configure(t, component(t, "$MQTT"), asJSON(parameters), &sdk.Setting{DontRetainValue: true})
	check(t, err)
	check(t, sink.Batch(with("k", "€"))[0].Err)
	if p := <-got; p.Topic != "prix/€" || p.Retain {
		t.Errorf("got %v", p)
	}
}

func TestMQTTFailsOnlyTheBadMessage(t *testing.T) {
	t.Parallel()
	sink := use(t, "$MQTT", newMosquitto(t).start(t).parameters("mqtt"))
	for topic, want := range map[string]string{"a/+": "wildcard", "a\x00": "control"} {
		wantError(t, sink, sdktest.Message{Topic: topic}, bad, want)
		writeAll(t, sink, numbered(1)...)
	}
	wantError(t, sink, sdktest.Message{}, uncertain, "no topic")
	wantError(t, sink, sdktest.Message{Topic: "secret/a"}, passing, "not authorized")
	wantError(t, sink, sdktest.Message{Topic: "a", Body: strings.Repeat("x", 200000)}, bad, "allows 200000")
}

func TestMQTTCarriesOnAfterAnOutage(t *testing.T) {
	t.Parallel()
	server := newMosquitto(t)
	sink, m := use(t, "$MQTT", server.parameters("mqtt")), numbered(1)[0]
	for range 2 {
		wantError(t, sink, m, passing, server.addresses["mqtt"])
		server.start(t)
		writeAll(t, sink, m)
		server.stop()
	}
}

// scripted is a server that takes the password s3cret, and gives each publication the answer, if any.
func scripted(t *testing.T, answer func(*packets.Publish) packets.Packet) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			var reply packets.Packet
			for packet, err := packets.ReadPacket(conn); err == nil; packet, err = packets.ReadPacket(conn) {
				switch p := packet.Content.(type) {
				case *packets.Connect:
					ack := &packets.Connack{Properties: &packets.Properties{}}
					if reply = ack; p.Username != "me" || string(p.Password) != "s3cret" {
						ack.ReasonCode = packets.ConnackBadUsernameOrPassword
					}
				case *packets.Publish:
					if _, over := reply.(*packets.Disconnect); !over {
						reply = answer(p)
					}
				default:
					continue
				}
				if reply != nil {
					_, _ = reply.WriteTo(conn)
				}
			}
			conn.Close()
		}
	}()
	return "tcp://" + listener.Addr().String()
}

func TestMQTTWithADifficultServer(t *testing.T) {
	t.Parallel()
	parameters := object{"username": "me", "password": "s3cret", "url": scripted(t, func(p *packets.Publish) packets.Packet {
		ack := &packets.Puback{PacketID: p.PacketID, Properties: &packets.Properties{}}
		switch p.Topic {
		case "silence":
			return nil
		case "poison":
			return &packets.Disconnect{ReasonCode: packets.DisconnectTopicNameInvalid, Properties: &packets.Properties{}}
		}
		return ack
	})}
	sink, good, poison := use(t, "$MQTT", parameters), sdktest.Message{Topic: "a"}, sdktest.Message{Topic: "poison"}
	if got := sink.Batch(good, poison, good); got[0].Err != nil || !sdk.IsPassing(got[1].Err) || !sdk.IsPassing(got[2].Err) {
		t.Errorf("at first, got %v", got)
	}
	if got := sink.Batch(poison, good); got[0].Err == nil || sdk.IsPassing(got[0].Err) || got[1].Err != nil {
		t.Errorf("on the next try, got %v", got)
	}
	sink.Close()
	parameters["password"] = "not s3cret"
	wantError(t, use(t, "$MQTT", parameters), good, passing, "0x86")
	parameters["password"], parameters["timeoutMs"] = "s3cret", 500
	wantError(t, use(t, "$MQTT", parameters), sdktest.Message{Topic: "silence"}, passing, "timeoutMs")
}

func TestMQTTBlamesOnlyOnEvidence(t *testing.T) {
	t.Parallel()
	// The body is the reason code.
	sink := use(t, "$MQTT", object{"username": "me", "password": "s3cret", "url": scripted(t, func(p *packets.Publish) packets.Packet {
		if p.Topic == "disconnect" {
			return &packets.Disconnect{ReasonCode: p.Payload[0], Properties: &packets.Properties{}}
		}
		return &packets.Puback{PacketID: p.PacketID, ReasonCode: p.Payload[0], Properties: &packets.Properties{}}
	})})
	for code, want := range map[byte]kind{
		0x90: bad, 0x95: bad, 0x99: bad, 0x81: uncertain, 0x82: uncertain,
		0x80: passing, 0x83: passing, 0x87: passing, 0x91: passing, 0x97: passing, 0xEE: passing,
	} {
		for _, topic := range []string{"puback", "disconnect"} {
			wantError(t, sink, sdktest.Message{Topic: topic, Body: string([]byte{code})}, want, fmt.Sprintf("0x%02X", code))
		}
	}
}

func BenchmarkMQTT(b *testing.B) {
	sink, batch := use(b, "$MQTT", newMosquitto(b).start(b).parameters("mqtt")), numbered(500)
	for b.Loop() {
		writeAll(b, sink, batch...)
	}
}
