package topic

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strconv"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Kind tells a value from the notices.
type Kind int

// A topic is stale while no host feeds it.
const (
	Value Kind = iota
	Removed
	Stale
	Live
)

// String is the kind's name in JSON.
func (k Kind) String() string { return [...]string{"value", "removed", "stale", "live"}[k] }

// Event is a topic's value, or a notice about the topic. Subscribers share it, so nobody may change it.
type Event struct {
	Kind  Kind
	Path  string
	Type  pb.Type
	Value []byte
	// Sequence grows with each update of a topic, though not by one.
	Sequence  uint64
	Timestamp time.Time
	// ValuesOnly forbids sending the value as a delta.
	ValuesOnly bool

	mark    mark // how far a reader of the event has got in its stream
	encode  sync.Once
	encoded []byte
}

// JSON gives the event on one line. It is encoded once, however many ask.
func (e *Event) JSON() []byte {
	e.encode.Do(func() {
		out := make([]byte, 0, len(e.Path)+len(e.Value)+112)
		if e.Kind != Value {
			out = append(append(append(out, `{"event":"`...), e.Kind.String()...), `","path":`...)
			e.encoded = append(appendString(out, e.Path), '}')
			return
		}
		out = appendString(append(out, `{"path":`...), e.Path)
		out = append(append(out, `,"type":"`...), e.Type.Name()...)
		out = e.appendValue(append(out, `","value":`...))
		out = strconv.AppendUint(append(out, `,"sequence":`...), e.Sequence, 10)
		out = e.Timestamp.UTC().AppendFormat(append(out, `,"timestamp":"`...), time.RFC3339Nano)
		e.encoded = append(out, `"}`...)
	})
	return e.encoded
}

// MarshalJSON lets an event be part of a larger document.
func (e *Event) MarshalJSON() ([]byte, error) { return e.JSON(), nil }

func (e *Event) appendValue(out []byte) []byte {
	switch {
	case e.Type == pb.Type_TYPE_STRING:
		return appendString(out, string(e.Value))
	case e.Type == pb.Type_TYPE_BINARY:
		return append(base64.StdEncoding.AppendEncode(append(out, '"'), e.Value), '"')
	case bytes.IndexByte(e.Value, '\n') < 0 && bytes.IndexByte(e.Value, '\r') < 0:
		return append(out, e.Value...)
	}
	buffer := bytes.NewBuffer(out)
	if json.Compact(buffer, e.Value) != nil {
		return append(out, "null"...)
	}
	return buffer.Bytes()
}

func appendString(out []byte, text string) []byte {
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted, _ := json.Marshal(text) // a string always encodes
			return append(out, quoted...)
		}
	}
	return append(append(append(out, '"'), text...), '"')
}

// weight estimates the memory that a waiting event takes.
func (e *Event) weight() int {
	if e.Kind != Value {
		return 64
	}
	return 192 + len(e.Value)
}
