package sinks

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"unicode"

	"github.com/coder/websocket"
	"github.com/eclipse/paho.golang/packets"

	"github.com/sluice-gateway/sluice/sdk"
)

type mqttParameters struct {
	URL       string        `json:"url" jsonschema:"required" jsonschema_description:"The server: mqtt:// or tcp:// (port 1883), mqtts:// or ssl:// (8883), or ws:// or wss:// with a path."`
	Username  string        `json:"username" jsonschema_description:"The user name."`
	Password  sdk.Secret    `json:"password" jsonschema_description:"The password."`
	TLS       tlsParameters `json:"tls" jsonschema_description:"Settings for mqtts, ssl and wss."`
	ClientID  string        `json:"clientId" jsonschema_description:"Left out, it is unique. A server drops the older of two connections with one id, so never share one between sinks or hosts."`
	Topic     string        `json:"topic" jsonschema_description:"The MQTT topic, with ${name} placeholders as in a topic template. Left out, it is the message's topic, ${topic}."`
	TimeoutMs int64         `json:"timeoutMs" jsonschema:"default=30000,minimum=1" jsonschema_description:"How long the server may take to connect or acknowledge before it counts as away."`
}

var mqttSchemes = map[string]struct {
	port   string // none for WebSocket
	secure bool
}{
	"mqtt": {"1883", false}, "tcp": {"1883", false}, "mqtts": {"8883", true}, "ssl": {"8883", true},
	"ws": {"", false}, "wss": {"", true},
}

type mqttSink struct {
	mqttParameters
	server *url.URL
	tls    *tls.Config
	topic  sdk.Template
	retain bool

	mu      sync.Mutex
	session *mqttSession
	// unconfirmed counts the session's messages whose outcome the host has yet to hear. A lost session is replaced only
	// when there are none, or a later message could overtake those that have to be sent again.
	unconfirmed int
	// singly counts the messages that are still to be sent one at a time, to find which of them the server hung up on.
	singly int
}

func newMQTT(ctx context.Context, p mqttParameters) (*mqttSink, error) {
	s := &mqttSink{mqttParameters: p, retain: !sdk.SettingOf(ctx).DontRetainValue}
	var err error
	if s.server, err = url.Parse(p.URL); err != nil || s.server.Hostname() == "" {
		return nil, errors.New("url: write it as mqtt://HOST:PORT")
	}
	scheme, known := mqttSchemes[s.server.Scheme]
	if !known {
		return nil, errors.New("url: its scheme must be mqtt, tcp, mqtts, ssl, ws or wss")
	}
	if s.server.User != nil {
		return nil, errors.New("url: put the credentials in the parameters username and password")
	}
	if s.tls, err = p.TLS.config(scheme.secure); err != nil {
		return nil, err
	}
	s.tls.ServerName = cmp.Or(s.tls.ServerName, s.server.Hostname())
	if s.topic, err = sdk.ParseTemplate(cmp.Or(p.Topic, "${topic}")); err != nil {
		return nil, fmt.Errorf("topic: %w", err)
	}
	if p.Topic != "" && !strings.Contains(p.Topic, "${") {
		if err := checkMQTTTopic(p.Topic); err != nil {
			return nil, err
		}
	}
	s.ClientID = cmp.Or(p.ClientID, "sluice"+rand.Text()[:17]) // every server takes 23 letters and digits
	return s, nil
}

func (s *mqttSink) Write(ctx context.Context, m *sdk.Message) error {
	if s.Topic == "" && m.Topic == "" {
		return errors.New("the message has no topic: set the parameter topic, or give the service a topic template")
	}
	topic, err := s.topic.Fill(m, nil)
	if err != nil {
		return fmt.Errorf("topic: %w", err)
	}
	if err := checkMQTTTopic(topic); err != nil {
		return err
	}
	publish := &packets.Publish{Topic: topic, Payload: m.Body, QoS: 1, Retain: s.retain, Properties: &packets.Properties{}}
	if isMQTTString(m.ContentType) {
		publish.Properties.ContentType = m.ContentType
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.ensureSession(ctx); err != nil {
		return s.outage(err)
	}
	session := s.session
	ack, err := session.publish(ctx, publish)
	if err != nil {
		return s.outage(err)
	}
	if s.singly > 0 {
		s.singly--
		return s.outage(session.await(ctx, ack))
	}
	s.unconfirmed++
	m.Confirm(func(ctx context.Context) error {
		err := session.await(ctx, ack)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.unconfirmed--
		return s.outage(err)
	})
	return nil
}

// outage counts every error as one, but for a refusal of the message.
func (s *mqttSink) outage(err error) error {
	if _, refused := errors.AsType[mqttRefusal](err); refused || err == nil {
		return err
	}
	return sdk.Passing(fmt.Errorf("%s: %w", s.server.Host, err))
}

func (s *mqttSink) ensureSession(ctx context.Context) error {
	if s.session != nil {
		lost := context.Cause(s.session.alive)
		if lost == nil || s.unconfirmed > 0 {
			return lost
		}
		s.session.close()
		s.singly, s.session = s.session.suspects, nil
	}
	timeout := sdk.Milliseconds(s.TimeoutMs)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := s.dial(ctx)
	if err != nil {
		return err
	}
	s.session, err = openMQTTSession(conn, timeout, &packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, CleanStart: true, ClientID: s.ClientID, Properties: &packets.Properties{},
		Username: s.Username, UsernameFlag: s.Username != "", Password: []byte(s.Password), PasswordFlag: s.Password != "",
	})
	return err
}

func (s *mqttSink) dial(ctx context.Context) (net.Conn, error) {
	scheme := mqttSchemes[s.server.Scheme]
	if scheme.port == "" {
		return s.dialWebSocket(ctx)
	}
	conn, err := dialTCP(ctx, "tcp", net.JoinHostPort(s.server.Hostname(), cmp.Or(s.server.Port(), scheme.port)))
	if err != nil || !scheme.secure {
		return conn, err
	}
	secured := tls.Client(conn, s.tls)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secured, nil
}

func dialTCP(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return promptAcks(conn.(*net.TCPConn))
}

func (s *mqttSink) dialWebSocket(ctx context.Context) (net.Conn, error) {
	transport := &http.Transport{DialContext: dialTCP, TLSClientConfig: s.tls, Proxy: http.ProxyFromEnvironment}
	defer transport.CloseIdleConnections()
	socket, _, err := websocket.Dial(ctx, s.URL, &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}, Subprotocols: []string{"mqtt"}})
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		return nil, quoting.Err // without the URL, whose query may hold a token
	} else if err != nil {
		return nil, err
	}
	return abruptWebSocket{websocket.NetConn(context.WithoutCancel(ctx), socket, websocket.MessageBinary), socket}, nil
}

// abruptWebSocket closes without a handshake, which would wait for a server that may be gone.
type abruptWebSocket struct {
	net.Conn
	socket *websocket.Conn
}

func (w abruptWebSocket) Close() error { return errors.Join(w.socket.CloseNow(), w.Conn.Close()) }

func (s *mqttSink) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session != nil {
		s.session.close()
	}
	return nil
}

func checkMQTTTopic(topic string) error {
	switch {
	case strings.ContainsAny(topic, "+#"):
		return fmt.Errorf("the topic %.100q has a wildcard, + or #, which MQTT cannot publish to", topic)
	case !isMQTTString(topic):
		return fmt.Errorf("the topic %.100q is too long for MQTT, or has a control character", topic)
	}
	return nil
}

// isMQTTString tells whether s is one that a server has no right to hang up on.
func isMQTTString(s string) bool {
	return len(s) <= math.MaxUint16 && !strings.ContainsFunc(s, func(r rune) bool {
		return unicode.IsControl(r) || r >= 0xFDD0 && unicode.Is(unicode.Noncharacter_Code_Point, r)
	})
}
