package converters

import (
	"context"
	"encoding/json"
	"errors"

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
	return l.setWritten(m, func(out []byte, _ size) ([]byte, error) {
		out, err := l.appendBody(append(out, `{"body":`...), m)
		if err != nil {
			return nil, err
		}
		fields := map[string]any{}
		for name, value := range m.Fields() {
			fields[name] = value
		}
		if m.ContentType != "" {
			fields["contentType"] = m.ContentType
		}
		if out, err = appendObject(l, append(out, `,"applicationProperties":`...), m.Properties()); err != nil {
			return nil, err
		}
		out, err = appendObject(l, append(out, `,"properties":`...), fields)
		return append(out, '}'), err
	})
}

func (l limits) appendBody(out []byte, m *sdk.Message) ([]byte, error) {
	body, err := text(m, "")
	switch {
	case errors.Is(err, errNotUTF8):
		return append(appendBase64(out, m.Body), `,"bodyEncoding":"base64"`...), nil
	case err != nil:
		return nil, err
	case m.Type == sdk.String || m.Type == sdk.Binary:
		return appendQuoted(out, body), nil
	}
	return append(out, body...), l.checkDepth(body, 2)
}

func appendObject[V any](l limits, out []byte, values map[string]V) ([]byte, error) {
	if len(values) == 0 {
		return append(out, "{}"...), nil
	}
	object, err := json.Marshal(values)
	if err != nil {
		return nil, err
	}
	return append(out, object...), l.checkDepth(object, 2)
}
