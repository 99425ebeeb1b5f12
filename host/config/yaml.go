package config

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

const quoteIt = "put the value in straight quotes"

func (p *parser) parseYAML(text []byte) *node {
	var content *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		switch {
		case err != nil:
			return p.refuse(explainYAML(text, err))
		case len(document.Content) == 0 || document.Content[0].Tag == "!!null":
		case content != nil:
			return p.refuse(document.Line, "a second YAML document starts here", `remove the "---"; several services go in a list under "services"`)
		default:
			content = document.Content[0]
		}
	}
	if content == nil {
		return p.refuseEmpty()
	}
	root := &node{origin: p.origin, line: content.Line}
	p.fromYAML(root, content, 0)
	return root
}

func unalias(y *yaml.Node) *yaml.Node {
	if y.Kind == yaml.AliasNode {
		return y.Alias
	}
	return y
}

// fromYAML copies what an alias names, so that each use has a key path of its own.
func (p *parser) fromYAML(n *node, y *yaml.Node, depth int) {
	y = unalias(y)
	if p.bytes += len(y.Value); !p.admit(n, depth) {
		return
	}
	switch {
	case y.Style&yaml.TaggedStyle != 0 && !standardTag.MatchString(y.Tag):
		p.fault(n, `a value that starts with "!" is a YAML tag, which Sluice does not read`, quoteIt)
	case y.Kind == yaml.MappingNode:
		n.shape = object
		p.addFields(n, y, depth, false)
	case y.Kind == yaml.SequenceNode:
		n.shape = list
		for _, item := range y.Content {
			p.fromYAML(p.item(n, item.Line), item, depth+1)
		}
	case y.Tag == "!!null" && y.Anchor != "":
		p.fault(n, `a value that starts with "&" is a YAML anchor`, quoteIt)
	case y.Tag == "!!null":
		n.blank = y.Value == ""
	case y.Style == 0 && startsWithSmartQuote(y.Value):
		p.fault(n, "the value is in typographic (smart) quotes, which YAML takes as part of it", quoteIt)
	default:
		n.shape, n.text, n.quoted = scalar, y.Value, y.Tag == "!!str"
	}
}

// addFields adds a mapping's own keys, then those of its merge keys (<<), which never override.
func (p *parser) addFields(n *node, mapping *yaml.Node, depth int, merged bool) {
	var merges []*yaml.Node
	for i := 0; i+1 < len(mapping.Content) && p.admit(n, depth); i += 2 {
		key, value := unalias(mapping.Content[i]), mapping.Content[i+1]
		switch {
		case key.Tag == "!!merge" && unalias(value).Kind == yaml.SequenceNode:
			merges = append(merges, unalias(value).Content...)
		case key.Tag == "!!merge":
			merges = append(merges, value)
		case key.Kind != yaml.ScalarNode:
			p.fault(n, `a key is not text, as when a value starts with "{{"`, quoteIt)
		case !merged || n.fields[key.Value] == nil:
			p.fromYAML(p.field(n, key.Value, key.Line), value, depth+1)
		}
	}
	for _, merge := range merges {
		switch merge = unalias(merge); {
		case !p.admit(n, depth):
			return
		case merge.Kind != yaml.MappingNode:
			p.fault(n, `"<<" names something that is no mapping`, "give it the alias of a mapping")
		default:
			p.addFields(n, merge, depth+1, true)
		}
	}
}

func startsWithSmartQuote(text string) bool {
	first, _ := utf8.DecodeRuneInString(text)
	return strings.ContainsRune(smartQuotes, first)
}

var (
	standardTag   = regexp.MustCompile(`^!!(str|int|float|bool|null|map|seq)$`)
	yamlError     = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)'`)
	oddIndent     = regexp.MustCompile(`(?m)^ *[\t\x{A0}]`)
)

func explainYAML(text []byte, err error) (line int, problem, remedy string) {
	// This is the one error of the library that quotes the text, which may be a password.
	if anchor := unknownAnchor.FindStringSubmatch(err.Error()); anchor != nil {
		return lineAt(text, bytes.Index(text, []byte("*"+anchor[1]))),
			`a value that starts with "*" is a YAML alias, and this one has no anchor`, quoteIt
	}
	parts := yamlError.FindStringSubmatch(err.Error())
	line, _ = strconv.Atoi(parts[1])
	if indent := oddIndent.FindIndex(text); indent != nil && lineAt(text, indent[0]) <= line+1 {
		return lineAt(text, indent[0]), "the line is indented with a tab or no-break space", "indent YAML with plain spaces"
	}
	if at := bytes.Index(text, []byte(":\u00a0")); at >= 0 {
		return lineAt(text, at), "a colon is followed by a no-break space", "replace it with a plain space"
	}
	return max(line, 1), "this is not YAML: " + parts[2], `check the indentation from here on, and quote values that hold ": " or start with a symbol`
}
