package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"unicode/utf8"
)

var byteOrderMark = []byte("\ufeff")

// outgoing is a document as the send operation takes it, and where it came from.
type outgoing struct {
	json json.RawMessage
	path string
	line int // 0 for a whole file
}

func (d outgoing) source() string {
	if d.line == 0 {
		return inputName(d.path)
	}
	return inputName(d.path) + ":" + strconv.Itoa(d.line)
}

// encode uses base64 also for text that JSON would blow up, so that any document fits the host's request limit.
func (f sendFlags) encode(body []byte) json.RawMessage {
	type document struct {
		Body        *string           `json:"body,omitempty"`
		BodyBase64  []byte            `json:"bodyBase64,omitempty"`
		ContentType string            `json:"contentType,omitempty"`
		Properties  map[string]string `json:"properties,omitempty"`
	}
	if utf8.Valid(body) {
		// Strings and bytes always encode.
		text, _ := json.Marshal(document{Body: new(string(body)), ContentType: f.contentType, Properties: f.properties})
		if len(text) <= max(chunkBytes, len(body)*3/2) {
			return text
		}
	}
	text, _ := json.Marshal(document{BodyBase64: body, ContentType: f.contentType, Properties: f.properties})
	return text
}

// readDocuments hands over the documents of one input until emit refuses one.
func (a *app) readDocuments(path string, f sendFlags, emit func(outgoing) error) error {
	if !f.lines {
		body, err := a.read(path)
		if err != nil {
			return err
		}
		return emit(outgoing{json: f.encode(body), path: path})
	}
	file, err := a.open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	lines.Buffer(make([]byte, 64<<10), maxInputBytes)
	number := 1
	for ; lines.Scan(); number++ {
		line := lines.Bytes()
		if number == 1 {
			line = bytes.TrimPrefix(line, byteOrderMark)
		}
		if len(line) == 0 {
			continue
		}
		if err := emit(outgoing{f.encode(line), path, number}); err != nil {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("%s:%d and all after it were not sent: %w", inputName(path), number, err)
	}
	return nil
}
