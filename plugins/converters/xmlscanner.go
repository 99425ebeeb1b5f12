package converters

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strings"
)

// xmlScanner gives the tokens of a document in UTF-8. Plain tags and text, which are most of any document, it cuts out
// of the text with no allocation. All else, and so every fault, is left to encoding/xml, one token at a time.
type xmlScanner struct {
	text string
	at   int

	source  strings.Reader
	decoder *xml.Decoder
	ahead   bool // the decoder has read the first byte of the next token, so that one is its too

	// The token that next has found:
	content    string // text, or a tag's name with its prefix
	attributes []xmlAttribute
	empty      bool // the start tag is its own end
}

type xmlAttribute struct{ name, value string }

type xmlToken int

const (
	xmlOther xmlToken = iota // a comment, directive or processing instruction
	xmlText
	xmlStart
	xmlEnd
	xmlEOF
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func newXMLScanner(body []byte) xmlScanner {
	if bytes.IndexByte(body, '\r') >= 0 {
		return xmlScanner{text: lineEnds.Replace(string(body))}
	}
	return xmlScanner{text: string(body)}
}

func (s *xmlScanner) next() (xmlToken, error) {
	rest, token, plain := s.text[s.at:], xmlText, false
	switch {
	case rest == "":
		return xmlEOF, nil
	case s.ahead:
	case rest[0] != '<':
		s.content, rest = cutPlainText(rest, '<')
		plain = rest == "" || rest[0] == '<'
	case strings.HasPrefix(rest, "</"):
		token = xmlEnd
		s.content, rest = cutPlainName(rest[2:])
		rest, plain = strings.CutPrefix(rest, ">")
		plain = plain && s.content != ""
	default:
		token = xmlStart
		rest, plain = s.cutPlainStart(rest[1:])
	}
	if !plain {
		return s.decode()
	}
	s.at = len(s.text) - len(rest)
	return token, nil
}

func (s *xmlScanner) cutPlainStart(tag string) (rest string, plain bool) {
	s.attributes = s.attributes[:0]
	if s.content, rest = cutPlainName(tag); s.content == "" {
		return "", false
	}
	for {
		for rest != "" && (rest[0] == ' ' || rest[0] == '\n' || rest[0] == '\t') {
			rest = rest[1:]
		}
		var a xmlAttribute
		if a.name, rest = cutPlainName(rest); a.name == "" {
			rest, s.empty = strings.CutPrefix(rest, "/")
			return strings.CutPrefix(rest, ">")
		}
		if !strings.HasPrefix(rest, `="`) && !strings.HasPrefix(rest, `='`) {
			return "", false
		}
		quote := rest[1]
		if a.value, rest = cutPlainText(rest[2:], quote); rest == "" || rest[0] != quote {
			return "", false
		}
		s.attributes, rest = append(s.attributes, a), rest[1:]
	}
}

// cutPlainName takes a name in ASCII with at most one colon. It takes nothing of any other.
func cutPlainName(s string) (name, rest string) {
	prefixed := false
	for i := range len(s) {
		switch c := s[i]; {
		case (c|0x20)-'a' < 26, c == '_':
		case i > 0 && (c-'0' < 10 || c == '-' || c == '.'):
		case c == ':' && !prefixed:
			prefixed = true
		case c == ':' || c >= 0x80:
			return "", s
		default:
			return s[:i], s[i:]
		}
	}
	return "", s
}

// cutPlainText stops at end, and at what may be markup or forbidden: 0xEF starts U+FFFE and U+FFFF, among others.
func cutPlainText(s string, end byte) (text, rest string) {
	for i := range len(s) {
		if c := s[i]; c == end || c == '<' || c == '&' || c == '>' || c == 0xEF || c < ' ' && c != '\n' && c != '\t' {
			return s[:i], s[i:]
		}
	}
	return s, ""
}

// decode uses raw tokens, which keep prefixes as they are written.
func (s *xmlScanner) decode() (xmlToken, error) {
	if s.decoder == nil {
		s.decoder = xml.NewDecoder(&s.source)
		s.decoder.CharsetReader = func(_ string, decoded io.Reader) (io.Reader, error) { return decoded, nil }
	}
	if !s.ahead {
		s.source.Reset(s.text[s.at:])
	}
	before := s.decoder.InputOffset()
	token, err := s.decoder.RawToken()
	s.at += int(s.decoder.InputOffset() - before)
	s.ahead = s.source.Len() < len(s.text)-s.at
	if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
		return xmlOther, s.malformed(s.at, "%s", syntax.Msg)
	}
	switch t := token.(type) {
	case xml.CharData:
		s.content = string(t)
		return xmlText, nil
	case xml.EndElement:
		s.content = qualified(t.Name)
		return xmlEnd, nil
	case xml.StartElement:
		s.content, s.attributes = qualified(t.Name), s.attributes[:0]
		for _, a := range t.Attr {
			s.attributes = append(s.attributes, xmlAttribute{qualified(a.Name), a.Value})
		}
		if s.empty = strings.HasSuffix(s.text[:s.at], "/>"); s.empty {
			_, err = s.decoder.RawToken() // the end tag that it makes up
		}
		return xmlStart, err
	}
	return xmlOther, err
}

func qualified(name xml.Name) string {
	if name.Space == "" {
		return name.Local
	}
	return name.Space + ":" + name.Local
}

func (s *xmlScanner) malformed(at int, format string, args ...any) error {
	return &xml.SyntaxError{Line: 1 + strings.Count(s.text[:at], "\n"), Msg: fmt.Sprintf(format, args...)}
}
