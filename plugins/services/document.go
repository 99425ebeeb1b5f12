package services

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/sluice-gateway/sluice/sdk"
)

// An envelope carries several documents in one message.
const (
	envelopeType   = "application/vnd.sluice.documents+json"
	envelopeFormat = 1
)

type envelope struct {
	Format    int        `json:"format"`
	Documents []document `json:"documents"`
}

// document is a body with properties, as it is written in operations and envelopes.
type document struct {
	ID          string                     `json:"id,omitempty"`
	Body        *string                    `json:"body,omitempty"`
	BodyBase64  []byte                     `json:"bodyBase64,omitzero"`
	ContentType string                     `json:"contentType,omitempty"`
	Properties  map[string]json.RawMessage `json:"properties,omitempty"`
}

func (d document) check() error {
	if (d.Body == nil) == (d.BodyBase64 == nil) {
		return errors.New("it needs either body or bodyBase64")
	}
	return nil
}

// onto makes m the document. The properties that m has already stay, unless the document has its own of that name.
func (d document) onto(m *sdk.Message) (*sdk.Message, error) {
	if err := d.check(); err != nil {
		return nil, err
	}
	if d.Body != nil {
		m.Body, m.Type, m.ContentType = []byte(*d.Body), sdk.String, d.ContentType
	} else {
		m.Body, m.Type, m.ContentType = d.BodyBase64, sdk.Binary, cmp.Or(d.ContentType, "application/octet-stream")
	}
	if d.ID != "" {
		m.SetField("messageId", d.ID)
		m.SetKey(d.ID)
	}
	return m, setProperties(m, d.Properties)
}

func setProperties(m *sdk.Message, properties map[string]json.RawMessage) error {
	for name, text := range properties {
		var value any
		if err := decode(text, &value); err != nil {
			return err
		}
		if number, ok := value.(json.Number); ok {
			if _, err := number.Float64(); err != nil {
				return fmt.Errorf("the property %q is too large a number", name)
			}
		}
		m.SetProperty(name, value)
	}
	return nil
}

// documentOf writes m as a document. Bytes with no content type count as text where they can, because that is how most
// RabbitMQ publishers send it.
func documentOf(m *sdk.Message) (document, error) {
	d := document{ID: m.Lookup(sdk.MessageKey).Format(), ContentType: m.ContentType, Properties: map[string]json.RawMessage{}}
	if id := m.Fields()["messageId"].Format(); d.ID == "ID:AMQP_NO_PREFIX:"+id {
		d.ID = id
	}
	if utf8.Valid(m.Body) && (m.Type != sdk.Binary || m.ContentType == "") {
		d.Body = new(string(m.Body))
	} else {
		d.BodyBase64 = append([]byte{}, m.Body...)
	}
	for name, value := range m.Properties() {
		var err error
		if d.Properties[name], err = value.MarshalJSON(); err != nil {
			return d, err
		}
	}
	return d, nil
}

// pack puts documents that have passed check into one message.
func pack(documents []document) (*sdk.Message, error) {
	body, err := encode(envelope{envelopeFormat, documents})
	return &sdk.Message{Body: body, Type: sdk.JSON, ContentType: envelopeType}, err
}

// unpack gives the documents in an envelope, or nil for a plain message.
func unpack(m *sdk.Message) ([]*sdk.Message, error) {
	if mediaType, _, _ := strings.Cut(m.ContentType, ";"); !strings.EqualFold(strings.TrimSpace(mediaType), envelopeType) {
		return nil, nil
	}
	var e envelope
	switch err := decode(m.Body, &e); {
	case err != nil:
		return nil, fmt.Errorf("the document envelope cannot be read: %w", err)
	case e.Format != envelopeFormat:
		return nil, fmt.Errorf("the document envelope has format %d, and this Sluice reads format %d", e.Format, envelopeFormat)
	case len(e.Documents) == 0:
		return nil, errors.New("the document envelope is empty")
	}
	messages := make([]*sdk.Message, len(e.Documents))
	for i, d := range e.Documents {
		d.ID = cmp.Or(d.ID, fmt.Sprintf("%s/%d", m.Lookup(sdk.MessageKey).Format(), i))
		var err error
		if messages[i], err = d.onto(m.With(nil)); err != nil {
			return nil, fmt.Errorf("document %d of the envelope: %w", i, err)
		}
	}
	return messages, nil
}

// documents gives the parts of an envelope, or the delivery itself: a plain message is one document, and an envelope
// that cannot be read fails whole.
func documents(d *sdk.Delivery) []*sdk.Delivery {
	var messages []*sdk.Message
	if d.Message != nil {
		messages, d.Err = unpack(d.Message)
	}
	if messages == nil {
		return []*sdk.Delivery{d}
	}
	parts := make([]*sdk.Delivery, len(messages))
	for i, m := range messages {
		parts[i] = d.Part(m)
	}
	return parts
}

// decode refuses unknown keys, since a misspelt one would otherwise lose what it holds.
func decode[T any](text []byte, into *T) error {
	if !utf8.Valid(text) {
		return errors.New("it is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("there is more after the JSON value")
	}
	return nil
}

// encode leaves <, > and & as they are, which XML documents are full of.
func encode[T any](value T) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}

// request reads an operation's input, where nothing stands for {}.
func request[T any](input json.RawMessage, into *T) error {
	if len(bytes.TrimSpace(input)) == 0 {
		return nil
	}
	if err := decode(input, into); err != nil {
		return sdk.Invalid("the request cannot be read: %v", err)
	}
	return nil
}
