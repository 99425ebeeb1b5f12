package converters

import (
	"bytes"
	"encoding/json"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/itchyny/gojq"
)

// A tree is JSON as gojq holds it: map[string]any, []any, string, bool, nil and numbers.

var decoders = sync.Pool{New: func() any { return new(jsontext.Decoder) }}

// parseTree reads one JSON document. Numbers keep their digits.
func (l limits) parseTree(body []byte) (any, error) {
	if err := l.checkDepth(body); err != nil {
		return nil, err
	}
	p := treeParser{decoders.Get().(*jsontext.Decoder), string(body)}
	defer decoders.Put(p.decoder)
	defer p.decoder.Reset(new(bytes.Buffer)) // the pool must not hold on to the body
	p.decoder.Reset(bytes.NewBuffer(body), lenient...)
	tree, err := p.value()
	if err != nil || len(bytes.TrimLeft(body[p.decoder.InputOffset():], " \t\r\n")) > 0 {
		return nil, notJSON(body)
	}
	return tree, nil
}

// treeParser cuts names, strings and numbers out of one copy of the text, rather than allocating each.
type treeParser struct {
	decoder *jsontext.Decoder
	text    string
}

func (p treeParser) value() (any, error) {
	switch kind := p.decoder.PeekKind(); kind {
	case '{':
		return p.object()
	case '[':
		return p.array()
	case '"':
		return p.scalar()
	case '0':
		digits, err := p.scalar()
		return json.Number(digits), err
	default:
		if _, err := p.decoder.ReadValue(); err != nil || kind == 'n' {
			return nil, err
		}
		return kind == 't', nil
	}
}

func (p treeParser) object() (any, error) {
	object := map[string]any{}
	return object, p.members('}', func() error {
		name, err := p.scalar()
		if err == nil {
			object[name], err = p.value()
		}
		return err
	})
}

func (p treeParser) array() (any, error) {
	array := []any{}
	err := p.members(']', func() error {
		item, err := p.value()
		array = append(array, item)
		return err
	})
	return array, err
}

func (p treeParser) members(end jsontext.Kind, member func() error) error {
	_, err := p.decoder.ReadToken()
	for err == nil && p.decoder.PeekKind() != end {
		err = member()
	}
	if err == nil {
		_, err = p.decoder.ReadToken()
	}
	return err
}

// scalar gives a string's content or a number's digits.
func (p treeParser) scalar() (string, error) {
	raw, err := p.decoder.ReadValue()
	if err != nil {
		return "", err
	}
	end := int(p.decoder.InputOffset())
	switch {
	case raw[0] != '"':
		return p.text[end-len(raw) : end], nil
	case bytes.IndexByte(raw, '\\') < 0:
		return p.text[end-len(raw)+1 : end-1], nil
	}
	return string(unquoted(raw)), nil
}

// treeWriter writes a tree with sorted names. It stops at the limits, because a small tree whose branches are shared
// can stand for a huge text.
type treeWriter struct {
	limits
	limit size
	out   []byte
}

func (l limits) writeTree(tree any, input []byte) ([]byte, error) {
	w := treeWriter{l, l.output(input), make([]byte, 0, min(len(input), 256))}
	err := w.value(tree, 1)
	return w.out, err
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
