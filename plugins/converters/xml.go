package converters

import (
	"bytes"
	"context"
	"errors"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/sluice-gateway/sluice/sdk"
)

type xmlParameters struct {
	Arrays []string `json:"arrays" jsonschema_description:"Names of elements that become an array even where there is only one, with their prefix if they have one."`
}

type xmlToJSON struct {
	limits
	xmlParameters
}

func (l limits) newXML(_ context.Context, p xmlParameters) (*xmlToJSON, error) {
	return &xmlToJSON{l, p}, nil
}

var declaredEncoding = regexp.MustCompile(`^\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.:-]+)`)

func (x *xmlToJSON) Convert(_ context.Context, m *sdk.Message) error {
	charset := ""
	// A declaration that can be read as ASCII is not in UTF-16, though .NET often says so.
	if declared := declaredEncoding.FindSubmatch(m.Body[:min(len(m.Body), 256)]); declared != nil && !bytes.EqualFold(declared[1], []byte("utf-16")) {
		charset = string(declared[1])
	}
	body, err := document(m, charset)
	if err != nil {
		return err
	} else if !utf8.Valid(body) { // text that another converter made
		return errNotUTF8
	}
	return x.setWritten(m, func(out []byte, limit size) ([]byte, error) {
		w := xmlWriter{xmlToJSON: x, scanner: newXMLScanner(body), limit: limit, out: out, members: make([]xmlMember, 0, 16)}
		err := w.document()
		return w.out, err
	})
}

// xmlWriter writes JSON as it reads. An element's members go to the output in the order of the document, and at its
// end are replaced by the object that holds them: sorted, and with those of one name in an array.
type xmlWriter struct {
	*xmlToJSON
	scanner xmlScanner
	limit   size
	out     []byte

	// Stacks, with what each open element has so far:
	members []xmlMember
	text    []byte
}

// xmlMember is a name followed by its JSON value, as offsets in the output. XML's names need no escaping.
type xmlMember struct {
	name, value, end int
	depth            int // the value's levels of JSON
}

func (w *xmlWriter) document() error {
	if err := w.content("", 0); err != nil {
		return err
	}
	if len(w.members) != 1 || len(bytes.TrimSpace(w.text)) > 0 {
		return errors.New("the body is not XML: it needs exactly one root element, and no text outside it")
	}
	_, err := w.object(w.members, "", 0)
	return err
}

// content reads up to the end of the named element. The document itself is one without a name.
func (w *xmlWriter) content(name string, level int) error {
	for s := &w.scanner; ; {
		token, err := s.next()
		switch {
		case err != nil:
		case token == xmlText:
			w.text = append(w.text, s.content...)
		case token == xmlStart:
			err = w.element(level + 1)
		case token == xmlEnd && s.content == name, token == xmlEOF && level == 0:
			return nil
		case token == xmlEnd:
			err = s.malformed(s.at, "</%.40s> closes no open element", s.content)
		case token == xmlEOF:
			err = s.malformed(s.at, "<%.40s> is never closed", name)
		}
		if err != nil {
			return err
		}
	}
}

// element makes a member of the element that has just started.
func (w *xmlWriter) element(level int) (err error) {
	if level > w.depth {
		return w.tooDeep()
	}
	name, at, firstMember, firstText := w.scanner.content, w.scanner.at, len(w.members), len(w.text)
	m := xmlMember{name: len(w.out)}
	w.out = append(w.out, name...)
	m.value = len(w.out)
	for _, a := range w.scanner.attributes {
		addXMLMember(w, "@", a.name, a.value)
	}
	firstChild := len(w.members)
	if !w.scanner.empty {
		if err := w.content(name, level); err != nil {
			return err
		}
	}
	text := w.text[firstText:]
	if len(w.members) > firstChild {
		text = bytes.TrimSpace(text) // indentation
	}
	if len(w.members) == firstMember {
		w.out = appendQuoted(w.out, text)
	} else {
		if len(text) > 0 {
			addXMLMember(w, "#", "text", text)
		}
		m.depth, err = w.object(w.members[firstMember:], name, at)
	}
	m.end = len(w.out)
	w.members, w.text = append(w.members[:firstMember], m), w.text[:firstText]
	return err
}

func addXMLMember[T []byte | string](w *xmlWriter, mark, name string, text T) {
	m := xmlMember{name: len(w.out)}
	w.out = append(append(w.out, mark...), name...)
	m.value = len(w.out)
	w.out = appendQuoted(w.out, text)
	m.end = len(w.out)
	w.members = append(w.members, m)
}

// object replaces the last members of the output. They are those of the element whose start tag ends at the offset.
func (w *xmlWriter) object(members []xmlMember, element string, at int) (depth int, _ error) {
	written, start := w.out, members[0].name
	nameOf := func(m xmlMember) []byte { return written[m.name:m.value] }
	slices.SortStableFunc(members, func(a, b xmlMember) int { return bytes.Compare(nameOf(a), nameOf(b)) })
	out := append(written, '{')
	for len(members) > 0 {
		name, n := nameOf(members[0]), 1
		for n < len(members) && bytes.Equal(nameOf(members[n]), name) {
			n++
		}
		isElement := name[0] != '@' && name[0] != '#'
		if n > 1 && !isElement {
			return 0, w.scanner.malformed(at, "<%.40s> has the attribute %.40s twice", element, name[1:])
		}
		out = append(append(append(appendComma(out), '"'), name...), '"', ':')
		if n > 1 || isElement && slices.Contains(w.Arrays, string(name)) {
			out = append(out, '[')
			for _, m := range members[:n] {
				out, depth = append(appendComma(out), written[m.value:m.end]...), max(depth, m.depth+2)
			}
			out = append(out, ']')
		} else {
			m := members[0]
			out, depth = append(out, written[m.value:m.end]...), max(depth, m.depth+1)
		}
		members = members[n:]
	}
	w.out = append(append(out[:start], out[len(written):]...), '}')
	switch {
	case depth > w.depth:
		return 0, w.tooDeep()
	case len(w.out)-start > w.limit.bytes:
		return 0, w.limit.exceeded()
	}
	return depth, nil
}
