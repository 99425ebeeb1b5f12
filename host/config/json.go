package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

func (p *parser) parseJSON(text []byte) *node {
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		return p.refuse(explainJSON(text, syntax))
	}
	in := &tokens{Decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1}
	in.UseNumber()
	first := in.next()
	root := &node{origin: p.origin, line: in.line}
	p.fromJSON(root, first, in, 0)
	return root
}

// tokens reads a text that is known to be valid JSON, and keeps the line of the last token.
type tokens struct {
	*json.Decoder
	text   []byte
	offset int64
	line   int
}

func (t *tokens) next() json.Token {
	token, _ := t.Token()
	t.line += bytes.Count(t.text[t.offset:t.InputOffset()], []byte("\n"))
	t.offset = t.InputOffset()
	return token
}

func (p *parser) fromJSON(n *node, token json.Token, in *tokens, depth int) {
	if !p.admit(n, depth) {
		return
	}
	switch token {
	case nil:
	case json.Delim('{'):
		n.shape = object
		for p.overflow == nil && in.More() {
			key, _ := in.next().(string)
			child := p.field(n, key, in.line)
			p.fromJSON(child, in.next(), in, depth+1)
		}
		in.next()
	case json.Delim('['):
		n.shape = list
		for p.overflow == nil && in.More() {
			first := in.next()
			p.fromJSON(p.item(n, in.line), first, in, depth+1)
		}
		in.next()
	default:
		n.shape, n.text = scalar, fmt.Sprint(token)
		_, n.quoted = token.(string)
	}
}

// explainJSON names the cause of a syntax error without quoting the text, which may be a password.
func explainJSON(text []byte, syntax *json.SyntaxError) (line int, problem, remedy string) {
	at := max(0, int(syntax.Offset)-1)
	line = lineAt(text, at)
	found, _ := utf8.DecodeRune(text[at:])
	before := bytes.TrimSpace(text[:at])
	says := func(words string) bool { return strings.Contains(syntax.Error(), words) }
	switch {
	case says("unexpected end"):
		return line, "the JSON ends too early", "close every { and [, or restore the missing part"
	case says("max depth"):
		return line, "the JSON is nested too deeply", fmt.Sprintf("keep to %d levels", maxDepth)
	case says("escape"):
		return line, "a backslash starts no JSON escape", `write \\ for a backslash`
	case says("in string literal"):
		return line, "a string holds a line break or tab", `close its quotes, or write \n or \t`
	case found == '/' || found == '#':
		return line, "JSON has no comments", `remove the comment, move it to "description", or use YAML`
	case (found == '}' || found == ']') && bytes.HasSuffix(before, []byte(",")):
		return lineAt(text, bytes.LastIndexByte(text[:at], ',')), "JSON allows no trailing comma", "remove it"
	case strings.ContainsRune(smartQuotes, found):
		return line, "JSON has no typographic (smart) quotes", `use straight ones: "`
	case found == '\'':
		return line, "JSON has no single quotes", `use double ones: "`
	case found > unicode.MaxASCII && (unicode.IsSpace(found) || !unicode.IsPrint(found)):
		return line, fmt.Sprintf("there is an invisible character (%U), such as a no-break space", found), "replace it with a plain space"
	case bytes.HasPrefix(text[at:], []byte("NaN")) || bytes.HasPrefix(text[at:], []byte("Infinity")):
		return line, "JSON has no NaN or Infinity", "write a number, or remove the key"
	case says("after top-level value"):
		return line, "there is more text after the end of the JSON", `remove it; several services go in a list under "services"`
	case says("after object key:value pair") || says("after array element"):
		return line, "a comma or closing bracket is missing, or a quote is out of place", "check this line and the end of the one before"
	case says("after object key"):
		return line, "a colon is missing after a key", `write "key": value`
	}
	return line, "this is not JSON", "put keys and text in double quotes, and write true, false and null in lower case; name a YAML file .yaml"
}
