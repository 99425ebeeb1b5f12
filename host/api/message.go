package api

import (
	"encoding/json"
	"unicode/utf8"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Message is a message as the API shows it. The body is text where it is UTF-8, and base64 otherwise.
type Message struct {
	Type        string                     `json:"type"`
	ContentType string                     `json:"contentType,omitempty"`
	Topic       string                     `json:"topic,omitempty"`
	RemoveTopic bool                       `json:"removeTopic,omitempty"`
	Body        *string                    `json:"body,omitempty"`
	BodyBase64  []byte                     `json:"bodyBase64,omitempty"`
	Properties  map[string]json.RawMessage `json:"properties,omitempty"`
	Annotations map[string]json.RawMessage `json:"annotations,omitempty"`
	Fields      map[string]json.RawMessage `json:"fields,omitempty"`
	Headers     map[string]json.RawMessage `json:"headers,omitempty"`
}

func show(m *pb.Message) Message {
	metadata := m.GetMetadata()
	shown := Message{
		Type: m.GetType().Name(), ContentType: m.GetContentType(), Topic: m.GetTopic(), RemoveTopic: m.GetRemoveTopic(),
		Properties: showValues(metadata.GetProperties()), Annotations: showValues(metadata.GetAnnotations()),
		Fields: showValues(metadata.GetFields()), Headers: showValues(metadata.GetHeaders()),
	}
	if utf8.Valid(m.GetBody()) {
		shown.Body = new(string(m.GetBody()))
	} else {
		shown.BodyBase64 = m.GetBody()
	}
	return shown
}

// ShowAll gives the API's form of each of the messages. It never gives nil.
func ShowAll(messages []*pb.Message) []Message {
	shown := make([]Message, len(messages))
	for i, m := range messages {
		shown[i] = show(m)
	}
	return shown
}

func showValues(values map[string]*pb.Value) map[string]json.RawMessage {
	shown := make(map[string]json.RawMessage, len(values))
	for name, value := range values {
		shown[name], _ = value.MarshalJSON() // every value has a JSON form
	}
	return shown
}
