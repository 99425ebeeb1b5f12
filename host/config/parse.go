package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileBytes = 8 << 20
	maxDepth     = 64
	// maxValues and maxFileBytes bound what YAML aliases can unfold to.
	maxValues = 500_000

	smartQuotes = "“”„‘’‚«»"
)

// readFile reads a small file. Its errors leave out the path, which may have come from a reference.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path) //nolint:gosec // The operator names the file.
	if err != nil {
		return nil, withoutPath(err)
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxFileBytes>>20)
	}
	return data, withoutPath(err)
}

func withoutPath(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	return err
}

// decodeText follows a byte order mark, and leaves other text as it is.
func decodeText(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}

func readText(path string) ([]byte, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return decodeText(data)
}

// parser builds the nodes of one document.
type parser struct {
	*reader
	origin *origin
	values int
	bytes  int
	// overflow is the first value past a limit. Nothing is built after it.
	overflow *node
}

// parse gives nil if the document is unreadable.
func (r *reader) parse(data []byte, from *origin) *node {
	p := &parser{reader: r, origin: from}
	text, err := decodeText(data)
	if err != nil || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return p.refuse(lineAt(text, bytes.IndexAny(text, "\x00\uFFFD")), "the text is not UTF-8", "save it as UTF-8")
	}
	text = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)))

	var root *node
	switch content := bytes.TrimSpace(text); {
	case len(content) == 0:
		return p.refuseEmpty()
	case bytes.HasPrefix(content, []byte("```")):
		return p.refuse(1, "the document is in a Markdown code fence", "remove the lines of backticks")
	case isJSON(from.name, content):
		root = p.parseJSON(text)
	default:
		root = p.parseYAML(text)
	}
	switch {
	case root == nil:
		return nil
	case p.overflow != nil:
		return p.refuse(p.overflow.line,
			fmt.Sprintf("the document unfolds to more than %d levels, %d values or %d MiB", maxDepth, maxValues, maxFileBytes>>20),
			"look for aliases that repeat each other or themselves")
	case root.shape != object:
		return p.refuse(root.line, "the document is not an object of keys and values", `put services in a list under "services"`)
	}
	return root
}

func isJSON(name string, content []byte) bool {
	switch strings.ToLower(filepath.Ext(name)) {
	case ".json":
		return true
	case ".yaml", ".yml":
		return json.Valid(content)
	}
	return content[0] == '{'
}

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:max(0, min(offset, len(text)))], []byte("\n"))
}

func (p *parser) refuse(line int, problem, remedy string) *node {
	p.fault(&node{origin: p.origin, line: line}, problem, remedy)
	return nil
}

func (p *parser) refuseEmpty() *node {
	return p.refuse(0, "the document is empty", `write a service, or "services" with a list of them`)
}

// admit counts a value, and says whether to build it.
func (p *parser) admit(n *node, depth int) bool {
	if p.values++; p.overflow == nil && (depth > maxDepth || p.values > maxValues || p.bytes > maxFileBytes) {
		p.overflow = n
	}
	return p.overflow == nil
}

func (p *parser) field(parent *node, key string, line int) *node {
	child := &node{origin: p.origin, parent: parent, step: stepFor(key), line: line}
	p.bytes += len(key)
	if first := parent.fields[key]; first != nil {
		p.note(child, fmt.Sprintf("duplicate key, first given on line %d", first.line), "keep one of the two")
	} else {
		parent.set(key, child)
	}
	return child
}

func stepFor(key string) string {
	if plainKey.MatchString(key) {
		return "." + key
	}
	// YAML reads {password:secret} as one key, so what follows a separator is not shown.
	if end := strings.IndexAny(key, ":="); end >= 0 {
		key = key[:end+1] + "…"
	}
	return fmt.Sprintf("[%.100q]", key)
}

func (p *parser) item(parent *node, line int) *node {
	child := &node{origin: p.origin, parent: parent, step: fmt.Sprintf("[%d]", len(parent.items)), line: line}
	parent.items = append(parent.items, child)
	return child
}
