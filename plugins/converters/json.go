package converters

import (
	"bytes"
	"context"
	"encoding/base64"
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
	if err := l.checkJSON(body); err != nil {
		return err
	}
	// A type such as application/cloudevents+json says more than plain JSON, and is still true.
	if strings.HasSuffix(m.ContentType, "+json") {
		m.Body, m.Type = body, sdk.JSON
	} else {
		setJSON(m, body)
	}
	return nil
}

func setJSON(m *sdk.Message, body []byte) { m.Body, m.Type, m.ContentType = body, sdk.JSON, plainJSON }

// notJSON explains what is wrong with a body that is known to be invalid.
func notJSON(body []byte) error {
	if len(bytes.TrimSpace(body)) == 0 {
		return errors.New("the body is empty, which is not JSON")
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body), lenient...)
	if _, err := decoder.ReadValue(); err != nil {
		return fmt.Errorf("the body is not JSON: %s", strings.TrimPrefix(err.Error(), "jsontext: "))
	}
	return fmt.Errorf("the body is not one JSON document: more follows after offset %d", decoder.InputOffset())
}

func (l limits) checkJSON(body []byte) error {
	switch err := sdk.CheckJSON(body, l.depth); {
	case errors.Is(err, sdk.ErrTooDeep):
		return l.tooDeep()
	case err != nil:
		return notJSON(body)
	}
	return nil
}

// checkDepth spares the reading where counting brackets settles it.
func (l limits) checkDepth(body []byte) error {
	if bytes.Count(body, []byte("{"))+bytes.Count(body, []byte("[")) <= l.depth {
		return nil
	}
	return l.checkJSON(body)
}

// setMade makes m the JSON that a converter made from its body, if that is within the limits.
func (l limits) setMade(m *sdk.Message, made []byte) error {
	if limit := l.output(m.Body); len(made) > limit.bytes {
		return limit.exceeded()
	}
	if err := l.checkDepth(made); err != nil {
		return err
	}
	setJSON(m, made)
	return nil
}

// appendQuoted writes a JSON string. Bytes that are not UTF-8 become the replacement character.
func appendQuoted[T []byte | string](out []byte, s T) []byte {
	out, _ = jsontext.AppendQuote(out, s)
	return out
}

// unquoted gives the content of a valid JSON string.
func unquoted(quoted []byte) []byte {
	content, _ := jsontext.AppendUnquote(nil, quoted) // a lone surrogate is replaced
	return content
}

func appendBase64(out, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(out, '"'), data), '"')
}

// appendComma separates what comes next from the members that an open object or array already has.
func appendComma(out []byte) []byte {
	if last := out[len(out)-1]; last == '{' || last == '[' {
		return out
	}
	return append(out, ',')
}

// appendName starts the next member of an open object.
func appendName[T []byte | string](out []byte, name T) []byte {
	return append(appendQuoted(appendComma(out), name), ':')
}
