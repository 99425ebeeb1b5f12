package config

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// origin is where a document came from, and what it is trusted with.
type origin struct {
	// name starts each place; it is empty for a document that is no file.
	name string
	// dir is what relative paths start from.
	dir string
	// api is nil unless the document came through the API.
	api *API
	// shared holds the names of a file's shared configurations. It is nil where only a running host knows them.
	shared map[string]*node
}

type shape int

const (
	null shape = iota
	scalar
	object
	list
)

// node is a value as it was written, in JSON or YAML. A scalar stays text until a schema says what is wanted.
type node struct {
	shape  shape
	text   string
	quoted bool
	keys   []string
	fields map[string]*node
	items  []*node
	// blank is a YAML key with nothing after it, as opposed to a spelt-out null.
	blank bool

	origin *origin
	parent *node
	// step leads here from the parent: ".key" or "[0]".
	step string
	line int

	// expansion is set once, while the document is loaded, so that all later readers see the same values.
	expansion *expansion
}

var (
	plainKey   = regexp.MustCompile(`^[\pL\pN_$-]{1,100}$`)
	jsonNumber = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,3})?$`)
)

// set makes child the value of key, which must be new.
func (n *node) set(key string, child *node) {
	if n.fields == nil {
		n.fields = map[string]*node{}
	}
	n.keys, n.fields[key] = append(n.keys, key), child
}

// get follows keys and list indexes. It gives nil if they lead nowhere or to null.
func (n *node) get(path ...string) *node {
	for _, step := range path {
		if n == nil {
			return nil
		}
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(n.items) {
			n = n.items[i]
		} else {
			n = n.fields[step]
		}
	}
	if n == nil || n.shape == null {
		return nil
	}
	return n
}

// near is get for placing a fault: it stops at the last node that exists.
func (n *node) near(path ...string) *node {
	for _, step := range path {
		next := n.get(step)
		if next == nil {
			break
		}
		n = next
	}
	return n
}

// elements gives the items of a list that may be absent.
func (n *node) elements() []*node {
	if n == nil {
		return nil
	}
	return n.items
}

// objectAt gives the object under key. If there is none, it gives an empty one that has the right place.
func (n *node) objectAt(key string) *node {
	if child := n.get(key); child != nil && child.shape == object {
		return child
	}
	return &node{shape: object, origin: n.origin, parent: n, step: "." + key, line: n.line}
}

// without gives a view of an object that lacks some keys.
func (n *node) without(keys ...string) *node {
	view := *n
	view.keys, view.fields = nil, nil
	for _, key := range n.keys {
		if !slices.Contains(keys, key) {
			view.set(key, n.fields[key])
		}
	}
	return &view
}

func (n *node) place() string {
	path := ""
	for at := n; at != nil; at = at.parent {
		path = at.step + path
	}
	path = strings.TrimPrefix(path, ".")
	start := n.origin.at(n.line)
	if start == "" || path == "" {
		return start + path
	}
	return start + ": " + path
}

func (o *origin) at(line int) string {
	switch {
	case line == 0:
		return o.name
	case o.name == "":
		return fmt.Sprintf("line %d", line)
	}
	return fmt.Sprintf("%s:%d", o.name, line)
}

// literal is a scalar's value where no schema says what is wanted. Only what JSON would write the same way is a number
// or a boolean, so nothing is lost when a document is stored as JSON.
func (n *node) literal() any {
	switch {
	case n.quoted:
		return n.text
	case n.text == "true" || n.text == "false":
		return n.text == "true"
	case jsonNumber.MatchString(n.text):
		return json.Number(n.text)
	}
	return n.text
}

// tree gives n as maps and slices, with what leaf makes of each scalar.
func (n *node) tree(leaf func(*node) any) any {
	switch n.shape {
	case scalar:
		return leaf(n)
	case object:
		fields := make(map[string]any, len(n.keys))
		for _, key := range n.keys {
			fields[key] = n.fields[key].tree(leaf)
		}
		return fields
	case list:
		items := make([]any, len(n.items))
		for i, item := range n.items {
			items[i] = item.tree(leaf)
		}
		return items
	default:
		return nil
	}
}

// written gives n as JSON, with its references unexpanded.
func (n *node) written() json.RawMessage { return encode(n.tree((*node).literal)) }

// encode is for values that came from a document, which JSON can always hold.
func encode(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}
