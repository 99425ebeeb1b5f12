package converters

import (
	"context"
	"encoding/json"
	"errors"
	"maps"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice-gateway/sluice/sdk"
)

// This file holds the converters that start a chain. A JSON body there is an AMQP value that is neither text nor bytes.

func textToString(ctx context.Context, m *sdk.Message) error {
	if m.Type == sdk.JSON {
		switch jsontext.Value(m.Body).Kind() {
		case '{', '[':
			return errors.New("the body is a map or list, not text: use $MapMessageToJSONConverter")
		case 'n': // how JMS sends a TextMessage without text
			m.Body, m.ContentType = nil, plainText
		}
	}
	return toString(ctx, m)
}

func bytesToBinary(ctx context.Context, m *sdk.Message) error {
	if m.Type == sdk.JSON {
		if jsontext.Value(m.Body).Kind() != 'n' {
			return errors.New("the body is a map, list or other value, not bytes: use $MapMessageToJSONConverter")
		}
		m.Body, m.ContentType = nil, anyBytes
	}
	return toBinary(ctx, m)
}

func (l limits) messageToJSON(_ context.Context, m *sdk.Message) error {
	out := append(make([]byte, 0, len(m.Body)+256), `{"body":`...)
	body, err := text(m, "")
	switch {
	case errors.Is(err, errNotUTF8):
		out = append(appendBase64(out, m.Body), `,"bodyEncoding":"base64"`...)
	case err != nil:
		return err
	case m.Type == sdk.String || m.Type == sdk.Binary:
		out = appendQuoted(out, body)
	default:
		out = append(out, body...)
	}
	metadata := struct {
		Application map[string]*sdk.Value `json:"applicationProperties"`
		Fields      map[string]any        `json:"properties"`
	}{map[string]*sdk.Value{}, map[string]any{}}
	maps.Copy(metadata.Application, m.Properties())
	for name, value := range m.Fields() {
		metadata.Fields[name] = value
	}
	if m.ContentType != "" {
		metadata.Fields["contentType"] = m.ContentType
	}
	rest, err := json.Marshal(metadata)
	if err != nil {
		return err
	}
	rest[0] = ',' // its members continue the object that the body began
	return l.setMade(m, append(out, rest...))
}
