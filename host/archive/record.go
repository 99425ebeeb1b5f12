// Package archive answers "where is order 4711?": it takes tracked fields from messages, writes each message with its
// outcome as a line of JSON, and searches those lines.
package archive

import (
	"bytes"
	"encoding/json"
	"time"
	"unicode/utf8"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// formatVersion is in every line. It changes when a key changes its meaning.
const formatVersion = 1

// Record is one message and what became of it.
type Record struct {
	Time    time.Time `json:"time"`
	Service string    `json:"service"`
	// Outcome is PUBLISHED, SKIPPED, DEAD_LETTERED, DISCARDED or ANSWERED.
	Outcome string            `json:"outcome"`
	Reason  string            `json:"reason,omitempty"`
	Topics  []string          `json:"topics,omitempty"`
	Tracked map[string]string `json:"tracked,omitempty"`
	// Message is the original, with its metadata, or nil if it could not be read.
	Message *pb.Message `json:"-"`
}

// message keeps the body byte for byte: as text if it is UTF-8, and else as base64.
type message struct {
	Type        string               `json:"type"`
	ContentType string               `json:"contentType,omitempty"`
	Body        *string              `json:"body,omitempty"`
	BodyBase64  []byte               `json:"bodyBase64,omitempty"`
	Key         string               `json:"key,omitempty"`
	Properties  map[string]*pb.Value `json:"properties,omitempty"`
	Annotations map[string]*pb.Value `json:"annotations,omitempty"`
	Fields      map[string]*pb.Value `json:"fields,omitempty"`
}

// Line writes the record as one line of JSON, without the line break.
func (r Record) Line() []byte {
	line := struct {
		Version int `json:"version"`
		Record
		Message *message `json:"message,omitempty"`
	}{Version: formatVersion, Record: r}
	line.Time = r.Time.UTC()
	if m := r.Message; m != nil {
		metadata := m.GetMetadata()
		line.Message = &message{
			Type: m.Type.Name(), ContentType: m.ContentType, Key: metadata.GetHeaders()[pb.MessageKey].Format(),
			Properties: metadata.GetProperties(), Annotations: metadata.GetAnnotations(), Fields: metadata.GetFields(),
		}
		if utf8.Valid(m.Body) {
			line.Message.Body = new(string(m.Body))
		} else {
			line.Message.BodyBase64 = m.Body
		}
	}
	return encode(line)
}

// encode writes JSON that grep can search: <, > and & stay as they are.
func encode[T any](v T) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // nothing in a record lacks a JSON form
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}
