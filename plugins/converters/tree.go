package converters

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/itchyny/gojq"

	"github.com/sluice-gateway/sluice/sdk"
)

// A tree is JSON as gojq holds it: map[string]any, []any, string, bool, nil and numbers.

// parseTree reads one JSON document. Numbers keep their digits.
func (l limits) parseTree(body []byte) (any, error) {
	if err := sdk.CheckJSON(body, l.depth); err != nil {
		return nil, l.explain(err, body)
	}
	p := treeParser{text: string(body)}
	return p.value(), nil
}

// treeParser reads JSON that is known to be valid. It cuts names, strings and numbers out of one copy of the text,
// rather than allocating each.
type treeParser struct {
	text string
	at   int
}

// peek gives the first byte of the next name, value or closing bracket.
func (p *treeParser) peek() byte {
	for c := p.text[p.at]; ; c = p.text[p.at] {
		if c > ' ' && c != ',' && c != ':' {
			return c
		}
		p.at++
	}
}

func (p *treeParser) value() any {
	switch p.peek() {
	case '{':
		object := map[string]any{}
		for p.at++; p.peek() != '}'; {
			name := p.string()
			object[name] = p.value()
		}
		p.at++
		return object
	case '[':
		array := []any{}
		for p.at++; p.peek() != ']'; {
			array = append(array, p.value())
		}
		p.at++
		return array
	case '"':
		return p.string()
	}
	switch word := p.word(); word {
	case "null":
		return nil
	case "true", "false":
		return word == "true"
	default:
		return json.Number(word)
	}
}

func (p *treeParser) word() string {
	rest, n := p.text[p.at:], 0
	for n < len(rest) && rest[n] > ' ' && rest[n] != ',' && rest[n] != ']' && rest[n] != '}' {
		n++
	}
	p.at += n
	return rest[:n]
}

func (p *treeParser) string() string {
	rest, n, escaped := p.text[p.at:], 1, false
	for ; rest[n] != '"'; n++ {
		if rest[n] == '\\' {
			n, escaped = n+1, true
		}
	}
	if p.at += n + 1; escaped {
		return string(unquoted(rest[:n+1]))
	}
	return rest[1:n]
}

// treeWriter writes a tree with sorted names. It stops at the limits, because a small tree whose branches are shared
// can stand for a huge text.
type treeWriter struct {
	limits
	limit size
	out   []byte
}

// setTree makes m the JSON of a tree that came of its body.
func (l limits) setTree(m *sdk.Message, tree any) error {
	return l.setWritten(m, func(out []byte, limit size) ([]byte, error) {
		w := treeWriter{l, limit, out}
		err := w.value(tree, 1)
		return w.out, err
	})
}

func (w *treeWriter) value(tree any, level int) (err error) {
	switch v := tree.(type) {
	case map[string]any:
		err = w.object(v, level)
	case []any:
		err = w.array(v, level)
	case string:
		w.out = appendQuoted(w.out, v)
	case json.Number:
		w.out = append(w.out, v...)
	case int:
		w.out = strconv.AppendInt(w.out, int64(v), 10)
	default:
		var scalar []byte
		scalar, err = gojq.Marshal(v)
		w.out = append(w.out, scalar...)
	}
	if err == nil && len(w.out) > w.limit.bytes {
		return w.limit.exceeded()
	}
	return err
}

func (w *treeWriter) object(object map[string]any, level int) error {
	if level > w.depth {
		return w.tooDeep()
	}
	names := make([]string, 0, 16)
	for name := range object {
		names = append(names, name)
	}
	slices.Sort(names)
	w.out = append(w.out, '{')
	for _, name := range names {
		w.out = appendName(w.out, name)
		if err := w.value(object[name], level+1); err != nil {
			return err
		}
	}
	w.out = append(w.out, '}')
	return nil
}

func (w *treeWriter) array(array []any, level int) error {
	if level > w.depth {
		return w.tooDeep()
	}
	w.out = append(w.out, '[')
	for _, item := range array {
		w.out = appendComma(w.out)
		if err := w.value(item, level+1); err != nil {
			return err
		}
	}
	w.out = append(w.out, ']')
	return nil
}
