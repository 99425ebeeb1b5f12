package sinks

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice-gateway/sluice/sdk"
)

type fileParameters struct {
	Path     sdk.Path `json:"path" jsonschema:"required" jsonschema_description:"The file. It and its directories are created when the first message comes. Each line has version, time, messageKey, topic, type, contentType, properties, fields, and body or bodyBase64."`
	MaxBytes int64    `json:"maxBytes" jsonschema:"default=134217728,minimum=0" jsonschema_description:"Before the file would pass this size, it is renamed to NAME-TIMESTAMP.EXT (in UTC) and a new one begins. Old files are never deleted. 0 never rotates."`
	BodyOnly bool     `json:"bodyOnly" jsonschema_description:"Write only the body, as one line of JSON. Text becomes a JSON string, and bytes a base64 string."`
}

type fileSink struct {
	bodyOnly bool
	file     *lineFile
	batches  batches[fileBatch]
	lastSize atomic.Int64 // of a batch, as a guess at the next
}

type fileBatch struct {
	lines []byte
	// stored says how much of lines is safe, and err why the rest is not.
	stored int
	err    error
}

func newFile(_ context.Context, p fileParameters) (*fileSink, error) {
	if p.Path == "" {
		return nil, errors.New("path is empty: name a file")
	}
	return &fileSink{bodyOnly: p.BodyOnly, file: &lineFile{path: string(p.Path), maxBytes: p.MaxBytes}}, nil
}

func (s *fileSink) Write(ctx context.Context, m *sdk.Message) error {
	if m.Type != sdk.String && m.Type != sdk.Binary && !isJSON(m.Body) {
		return errors.New("the body is not valid " + m.Type.Name() + ": mend the converter that made it")
	}
	b, first := s.batches.join(ctx)
	if b.lines == nil {
		b.lines = make([]byte, 0, s.lastSize.Load())
	}
	if s.bodyOnly {
		b.lines = append(appendBody(b.lines, m), '\n')
	} else {
		b.lines = append(appendRecord(b.lines, m), '\n')
	}
	end := len(b.lines)
	m.Confirm(func(ctx context.Context) error {
		if first() {
			s.lastSize.Store(int64(len(b.lines)))
			b.stored, b.err = s.file.append(ctx, b.lines)
		}
		if end > b.stored {
			return sdk.Passing(b.err) // no message is to blame for the disk
		}
		return nil
	})
	return nil
}

func appendRecord(out []byte, m *sdk.Message) []byte {
	out = append(time.Now().UTC().AppendFormat(append(out, `{"version":1,"time":"`...), time.RFC3339Nano), '"')
	for _, member := range [...]struct{ name, text string }{
		{`,"messageKey":`, m.Lookup(sdk.MessageKey).Format()},
		{`,"topic":`, m.Topic},
		{`,"type":`, m.Type.Name()},
		{`,"contentType":`, m.ContentType},
	} {
		if member.text != "" {
			out = appendQuoted(append(out, member.name...), member.text)
		}
	}
	out = appendValues(append(out, `,"properties":`...), m.Properties())
	out = appendValues(append(out, `,"fields":`...), m.Fields())
	name := `,"body":`
	if m.Type == sdk.Binary {
		name = `,"bodyBase64":`
	}
	return append(appendBody(append(out, name...), m), '}')
}

// appendBody writes a body as a JSON value on one line.
func appendBody(out []byte, m *sdk.Message) []byte {
	switch m.Type {
	case sdk.String:
		return appendQuoted(out, m.Body)
	case sdk.Binary:
		return append(base64.StdEncoding.AppendEncode(append(out, '"'), m.Body), '"')
	default:
		return appendOnOneLine(out, m.Body)
	}
}

// appendOnOneLine takes valid JSON, where a line break can only be white space.
func appendOnOneLine(out, text []byte) []byte {
	if bytes.IndexByte(text, '\n') < 0 && bytes.IndexByte(text, '\r') < 0 {
		return append(out, text...)
	}
	compact := jsontext.Value(text).Clone()
	_ = compact.Compact() // it is valid
	return append(out, compact...)
}

// appendValues writes a JSON object with sorted names.
func appendValues(out []byte, values map[string]*sdk.Value) []byte {
	out = append(out, '{')
	for i, name := range slices.Sorted(maps.Keys(values)) {
		if i > 0 {
			out = append(out, ',')
		}
		text, _ := values[name].MarshalJSON() // every value has a JSON form
		out = appendOnOneLine(append(appendQuoted(out, name), ':'), text)
	}
	return append(out, '}')
}

// appendQuoted writes a JSON string. Bytes that are not UTF-8 become the replacement character.
func appendQuoted[T []byte | string](out []byte, s T) []byte {
	out, _ = jsontext.AppendQuote(out, s)
	return out
}
