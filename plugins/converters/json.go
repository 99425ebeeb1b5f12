package converters

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice-gateway/sluice/sdk"
)

// lenient takes all that RFC 8259 allows: repeated names and lone surrogates. UTF-8 is checked before, by text.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// toJSON checks that the body is JSON. It allocates nothing for a valid one in UTF-8.
func (l limits) toJSON(_ context.Context, m *sdk.Message) error {
	body, err := document(m, "")
	if err != nil {
		return err
	}
	m.Body = body
	if err := m.CheckJSON(l.depth); err != nil {
		return l.explain(err, body)
	}
	// A type such as application/cloudevents+json says more than plain JSON, and is still true.
	if strings.HasSuffix(m.ContentType, "+json") {
		m.Type = sdk.JSON
	} else {
		setJSON(m, body)
	}
	return nil
}

func setJSON(m *sdk.Message, body []byte) { m.Body, m.Type, m.ContentType = body, sdk.JSON, plainJSON }

// explain says what is wrong with a body that has failed sdk.CheckJSON.
func (l limits) explain(failure error, body []byte) error {
	if errors.Is(failure, sdk.ErrTooDeep) {
		return l.tooDeep()
	}
	if len(bytes.TrimSpace(body)) == 0 {
		return errors.New("the body is empty, which is not JSON")
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body), lenient...)
	if _, err := decoder.ReadValue(); err != nil {
		return fmt.Errorf("the body is not JSON: %s", strings.TrimPrefix(err.Error(), "jsontext: "))
	}
	return fmt.Errorf("the body is not one JSON document: more follows after offset %d", decoder.InputOffset())
}

// checkDepth holds valid JSON that starts at the given level to the limit. Counting brackets mostly settles that.
func (l limits) checkDepth(text []byte, level int) error {
	room := l.depth - level + 1
	if bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) > room && errors.Is(sdk.CheckJSON(text, room), sdk.ErrTooDeep) {
		return l.tooDeep()
	}
	return nil
}

// unquoted gives the content of a valid JSON string.
func unquoted[T []byte | string](quoted T) []byte {
	content, _ := jsontext.AppendUnquote(nil, quoted) // a lone surrogate is replaced
	return content
}
