package codec

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// jmsTypeAnnotation is where JMS clients say which kind of message they sent.
const jmsTypeAnnotation = "x-opt-jms-msg-type"

const (
	jmsUnstated = iota - 1
	jmsMessage
	jmsObject
	jmsMap
	jmsBytes
	jmsStream
	jmsText
)

// Body gives the body as pb.Type describes it. Text and bytes that came in one section share the message's memory.
func (m *Message) Body() (body []byte, t pb.Type, contentType string, err error) {
	if it := m.at(properties, contentTypeIndex); it.class() == classText {
		contentType = intern(it.data)
	}
	kind, err := m.jmsKind()
	if err != nil {
		return nil, 0, "", err
	}
	switch {
	case m.encoded[data] == nil:
		body, t = emptyBody(kind, nil, pb.Type_TYPE_BINARY)
	case m.form == data:
		body, t = m.joinData(), pb.Type_TYPE_BINARY
		if kind == jmsText {
			t = pb.Type_TYPE_STRING
		} else if kind == jmsUnstated && isUTF8Text(contentType) && utf8.Valid(body) {
			return body, pb.Type_TYPE_STRING, contentType, nil
		}
	case m.form == sequence:
		body, t = m.joinSequences(), pb.Type_TYPE_JSON
	default:
		body, t = m.valueBody(kind)
	}
	if t == pb.Type_TYPE_STRING && !utf8.Valid(body) {
		return nil, 0, "", errors.New("the body was sent as text but is not UTF-8: have its sender encode it as UTF-8, or send bytes")
	}
	return body, t, contentType, nil
}

func (m *Message) jmsKind() (int64, error) {
	it, _ := m.find(messageAnnotations, jmsTypeAnnotation)
	switch {
	case it.code == codeNull:
		return jmsUnstated, nil
	case (it.class() == classSigned || it.class() == classUnsigned) && it.unsigned() <= jmsText:
		return int64(it.unsigned()), nil
	}
	return 0, fmt.Errorf("the annotation %s is %.40q, but JMS defines only the numbers 0 to 5", jmsTypeAnnotation, it.name())
}

// emptyBody reads a null or missing body as the empty form of its JMS kind, or else as given.
func emptyBody(kind int64, body []byte, t pb.Type) ([]byte, pb.Type) {
	switch kind {
	case jmsText:
		return nil, pb.Type_TYPE_STRING
	case jmsMessage, jmsBytes:
		return nil, pb.Type_TYPE_BINARY
	case jmsMap:
		return []byte("{}"), pb.Type_TYPE_JSON
	case jmsStream:
		return []byte("[]"), pb.Type_TYPE_JSON
	}
	return body, t
}

func (m *Message) joinData() []byte {
	first, rest, _ := read(m.encoded[data])
	if len(rest) == 0 {
		return first.data
	}
	joined := append(make([]byte, 0, len(m.encoded[data])), first.data...)
	for len(rest) > 0 {
		var next item
		next, rest, _ = read(rest)
		joined = append(joined, next.data...)
	}
	return joined
}

func (m *Message) joinSequences() []byte {
	out := append(make([]byte, 0, len(m.encoded[data])), '[')
	for rest := m.encoded[data]; len(rest) > 0; {
		var list item
		list, rest, _ = read(rest)
		out = list.appendElements(out)
	}
	return closeJSON(out, ']')
}

func (m *Message) valueBody(kind int64) ([]byte, pb.Type) {
	switch it, _, _ := read(m.encoded[data]); {
	case it.class() == classText:
		return it.data, pb.Type_TYPE_STRING
	case it.class() == classBinary:
		return it.data, pb.Type_TYPE_BINARY
	case it.code == codeChar:
		return []byte(it.name()), pb.Type_TYPE_STRING
	case it.code == codeNull:
		return emptyBody(kind, []byte("null"), pb.Type_TYPE_JSON)
	default:
		return it.appendJSON(make([]byte, 0, len(it.data)+len(it.data)/2+16)), pb.Type_TYPE_JSON
	}
}

const jsonContentType = "application/json"

var commonContentTypes = [...]string{
	jsonContentType, "text/plain", "application/octet-stream", "application/xml", "text/xml", "text/csv",
	"text/plain; charset=utf-8", "text/plain;charset=utf-8", "application/json; charset=utf-8",
}

// intern spares most messages an allocation for their content type.
func intern(contentType []byte) string {
	for _, common := range commonContentTypes {
		if string(contentType) == common {
			return common
		}
	}
	return validText(contentType)
}

// isUTF8Text reports whether a content type is textual, and names no charset that would need decoding.
func isUTF8Text(contentType string) bool {
	media, parameters, _ := strings.Cut(strings.ToLower(contentType), ";")
	for parameter := range strings.SplitSeq(parameters, ";") {
		if name, charset, _ := strings.Cut(parameter, "="); strings.TrimSpace(name) == "charset" {
			if charset = strings.Trim(charset, "\" \t"); charset != "utf-8" && charset != "utf8" && charset != "us-ascii" {
				return false
			}
		}
	}
	family, subtype, _ := strings.Cut(strings.TrimSpace(media), "/")
	if family != "application" {
		return family == "text" && subtype != ""
	}
	switch subtype {
	case "json", "xml", "xml-dtd", "javascript", "ecmascript":
		return true
	}
	return strings.HasSuffix(subtype, "+json") || strings.HasSuffix(subtype, "+xml")
}
