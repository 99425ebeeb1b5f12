package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// conform is the one way from a document to values, for the host's keys and for plugins' parameters alike: a walk that
// makes of each value what the schema wants, then the validator for all other constraints.
func (r *reader) conform(n *node, schema *jsonschema.Schema) any {
	value := r.normalise(n, schema, false)
	r.validate(n, schema, value)
	return value
}

// normalise gives nil for a value that is absent or at fault.
func (r *reader) normalise(n *node, declared *jsonschema.Schema, secret bool) any {
	s := narrow(declared, n.shape)
	secret = secret || declared.WriteOnly || s.WriteOnly
	switch {
	case formatOf(s) == formatSkipped || n.shape == null && r.faulty[n]:
		return nil
	case !admits(s, n.shape):
		r.mismatch(n, s)
		return nil
	case formatOf(s) == formatDeferred:
		return r.expandAll(n)
	case n.shape == object:
		return r.object(n, s, secret)
	case n.shape == list:
		items := make([]any, len(n.items))
		for i, item := range n.items {
			items[i] = r.normalise(item, itemSchema(s, i), secret)
		}
		return items
	case n.shape == scalar:
		return r.scalar(n, s, secret)
	}
	return nil
}

// expandAll fixes the values of a plugin's parameters. Their faults wait for Component.Parameters, except that a
// document from the API is refused at once.
func (r *reader) expandAll(n *node) any {
	return n.tree(func(n *node) any {
		e := n.expand()
		if e.problem != "" && n.origin.api != nil {
			r.fault(n, e.problem, e.remedy)
		}
		if e.text == n.text {
			return n.literal()
		}
		return e.text
	})
}

func (r *reader) object(n *node, s *jsonschema.Schema, secret bool) map[string]any {
	hostKeys := r.hostKeys
	r.hostKeys = nil
	fields := map[string]any{}
	for _, key := range n.keys {
		child, schema, named := n.fields[key], fieldSchema(s, key), s.Properties[key] != nil
		switch {
		case schema == nil:
			known := append(keysOf(s), hostKeys...)
			r.meant[absence{n, Nearest(key, known)}] = true
			r.fault(child, "unknown key", choose(key, known))
		case child.blank && (schema.WriteOnly || schema.MinLength != nil):
			// More likely an accident than a wish for the default.
			r.fault(child, "the value is missing", `write one, in quotes if it starts with "#"`)
		case child.shape == null && named:
			// Like a key that is left out.
		default:
			value := r.normalise(child, schema, secret)
			if text, ok := value.(string); ok && !named {
				r.hideHeader(key, text)
			}
			if value != nil || child.shape == null && !r.faulty[child] {
				fields[key] = value
			}
		}
	}
	for key, field := range s.Properties {
		if fields[key] == nil && field.Default != nil {
			fields[key] = *field.Default
		}
	}
	return fields
}

func (r *reader) scalar(n *node, s *jsonschema.Schema, secret bool) any {
	format := formatOf(s)
	if format == formatVerbatim {
		return n.text
	}
	e := n.expand()
	if e.problem != "" {
		if !r.faulty[n] {
			r.fault(n, e.problem, e.remedy)
		}
		return nil
	}
	value := coerce(n, e.text, typesOf(s))
	if secret {
		r.hide(e.text)
	}
	text, isText := value.(string)
	switch {
	case value == nil:
		r.mismatch(n, s)
	case !isText || format == formatPublic:
	case format == formatShared:
		r.checkShared(n, text)
	case s.Enum != nil && !secret:
		return r.enum(n, text, s.Enum.Values)
	case text != "" && (format == formatFile || format == formatPath):
		return r.path(n, text, format == formatFile)
	default:
		r.hideLikely(e)
	}
	return value
}

// coerce gives the value in the first of the types that it fits, or nil.
func coerce(n *node, text string, types []string) any {
	var written any = text
	if text == n.text {
		written = n.literal()
	}
	if len(types) == 0 {
		return written
	}
	_, isText := written.(string)
	if isText && slices.Contains(types, "string") {
		return text
	}
	for _, name := range types {
		switch name {
		case "boolean":
			if value, ok := booleans[strings.ToLower(strings.TrimSpace(text))]; ok {
				return value
			}
		case "integer", "number":
			if value := number(strings.TrimSpace(text), name == "integer"); value != "" {
				return value
			}
		}
	}
	if slices.Contains(types, "string") {
		return text
	}
	return nil
}

var (
	booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}
	decimal  = regexp.MustCompile(`^[-+]?(\d{1,40}(\.\d{0,40})?|\.\d{1,40})([eE][-+]?\d{1,3})?$`)
)

// number reads decimal notation exactly; a leading zero does not mean octal. It gives "" for anything else.
func number(text string, whole bool) json.Number {
	if text = strings.ReplaceAll(text, "_", ""); !decimal.MatchString(text) {
		return ""
	}
	value, _ := new(big.Rat).SetString(text)
	if whole && (!value.IsInt() || value.Num().BitLen() > 64) {
		return ""
	}
	digits, _ := value.FloatPrec()
	return json.Number(value.FloatString(digits))
}

func (r *reader) enum(n *node, text string, values []any) any {
	if slices.Contains(values, any(text)) {
		return text
	}
	var names []string
	for _, value := range values {
		name := fmt.Sprint(value)
		if strings.EqualFold(name, strings.TrimSpace(text)) {
			return value
		}
		names = append(names, name)
	}
	r.fault(n, fmt.Sprintf("%.100q is not an allowed value", n.text), choose(text, names))
	return nil
}

func (r *reader) path(n *node, text string, mustExist bool) any {
	if api := n.origin.api; api != nil && !api.AllowMachineAccess {
		r.fault(n, "what is added through the API may not name the host's files", "set host.api.allowMachineAccess in the configuration file")
		return nil
	}
	path := n.origin.resolve(text)
	if !mustExist {
		return path
	}
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		err = errors.New("it is a directory")
	}
	if err != nil {
		r.fault(n, fmt.Sprintf("cannot read %q: %v", n.text, withoutPath(err)), checkPath)
		return nil
	}
	return path
}

func (r *reader) mismatch(n *node, s *jsonschema.Schema) {
	have := map[shape]string{null: "an empty value", scalar: "this value", object: "an object", list: "a list"}[n.shape]
	if n.expansion != nil && len(n.expansion.values) > 0 {
		have = "what its reference gives"
	}
	remedy := "write " + describe(typesOf(s))
	if n.shape != scalar && slices.Contains(typesOf(s), "string") {
		remedy += `, in quotes if it starts with "{" or "["`
	}
	r.fault(n, have+" is of the wrong type", remedy)
}

func describe(types []string) string {
	words := map[string]string{
		"null": "null", "string": "text", "boolean": "true or false", "object": "an object of keys and values", "array": "a list",
		"integer": "a whole number of at most 64 bits, without a unit or separators", "number": "a number, without a unit or separators",
	}
	var described []string
	for _, name := range types {
		described = append(described, words[name])
	}
	return strings.Join(described, " or ")
}
