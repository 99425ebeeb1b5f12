package converters

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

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
	}
	decoder := xml.NewDecoder(bytes.NewReader(body))
	decoder.CharsetReader = func(_ string, decoded io.Reader) (io.Reader, error) { return decoded, nil }
	var top element
	if err := x.fill(&top, decoder, 0); err != nil {
		return err
	}
	if top.children != 1 || len(bytes.TrimSpace(top.text)) > 0 {
		return errors.New("the body is not XML: it needs exactly one root element, and no text outside it")
	}
	out, err := x.writeTree(top.members, m.Body)
	if err != nil {
		return err
	}
	setJSON(m, out)
	return nil
}

// element is an XML element being read. The document itself is one without a name.
type element struct {
	name     string
	members  map[string]any
	children int
	text     []byte
}

// fill reads up to the end of e. Raw tokens keep prefixes as they are written, but leave it to us to match the tags.
func (x *xmlToJSON) fill(e *element, decoder *xml.Decoder, level int) error {
	if level > x.depth {
		return x.tooDeep()
	}
	for {
		token, err := decoder.RawToken()
		switch {
		case errors.Is(err, io.EOF) && level == 0:
			return nil
		case errors.Is(err, io.EOF):
			return malformedXML(decoder, "<%.40s> is never closed", e.name)
		case err != nil:
			return err
		}
		switch t := token.(type) {
		case xml.CharData:
			e.text = append(e.text, t...)
		case xml.StartElement:
			if err := x.child(e, t, decoder, level+1); err != nil {
				return err
			}
		case xml.EndElement:
			if name := qualified(t.Name); name != e.name {
				return malformedXML(decoder, "</%.40s> closes no open element", name)
			}
			return nil
		}
	}
}

func (x *xmlToJSON) child(parent *element, start xml.StartElement, decoder *xml.Decoder, level int) error {
	e := element{name: qualified(start.Name)}
	for _, attribute := range start.Attr {
		name := "@" + qualified(attribute.Name)
		if e.members[name] != nil {
			return malformedXML(decoder, "<%.40s> has the attribute %.40s twice", e.name, name[1:])
		}
		e.set(name, attribute.Value)
	}
	if err := x.fill(&e, decoder, level); err != nil {
		return err
	}
	parent.children++
	switch before := parent.members[e.name].(type) {
	case []any:
		parent.set(e.name, append(before, e.value()))
	case nil:
		if slices.Contains(x.Arrays, e.name) {
			parent.set(e.name, []any{e.value()})
		} else {
			parent.set(e.name, e.value())
		}
	default:
		parent.set(e.name, []any{before, e.value()})
	}
	return nil
}

func (e *element) set(name string, value any) {
	if e.members == nil {
		e.members = map[string]any{}
	}
	e.members[name] = value
}

func (e *element) value() any {
	text := string(e.text)
	if e.members == nil {
		return text
	}
	if e.children > 0 {
		text = strings.TrimSpace(text) // indentation
	}
	if text != "" {
		e.members["#text"] = text
	}
	return e.members
}

func qualified(name xml.Name) string {
	if name.Space == "" {
		return name.Local
	}
	return name.Space + ":" + name.Local
}

func malformedXML(decoder *xml.Decoder, format string, args ...any) error {
	line, _ := decoder.InputPos()
	return &xml.SyntaxError{Line: line, Msg: fmt.Sprintf(format, args...)}
}
