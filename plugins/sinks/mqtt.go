package sinks

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"unicode"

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

type mqttSink struct {
	mqttParameters
	dialer *mqttDialer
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
	if s.dialer, err = newMQTTDialer(p.URL, p.TLS); err != nil {
		return nil, err
	}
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
		// This is the configuration's fault, unless a converter gives a topic to other messages.
		return sdk.Uncertain(errors.New("the message has no topic: set the parameter topic, or give the service a topic template"))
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
	return sdk.Passing(fmt.Errorf("%s: %w", s.dialer.server.Host, err))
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
	conn, err := s.dialer.dial(ctx)
	if err != nil {
		return err
	}
	s.session, err = openMQTTSession(conn, &s.dialer.writeFollows, timeout, &packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, CleanStart: true, ClientID: s.ClientID, Properties: &packets.Properties{},
		Username: s.Username, UsernameFlag: s.Username != "", Password: []byte(s.Password), PasswordFlag: s.Password != "",
	})
	return err
}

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
