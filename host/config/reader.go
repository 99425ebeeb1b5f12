package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"strings"

	"github.com/knadh/koanf/v2"
)

// reader reads one document and collects its faults and secrets. It never stops at a fault.
type reader struct {
	found   []finding
	secrets []string
	// faulty holds each node that has a fault in or under it, so that one mistake is reported once.
	faulty map[*node]bool
	// meant holds the keys that an unknown key was taken for, which are then not reported as missing too.
	meant map[absence]bool
	// hostKeys are known at the top of a service type's parameters, though they are not in its schema.
	hostKeys []string
}

type finding struct {
	Fault
	line int
}

type absence struct {
	in  *node
	key string
}

func newReader() *reader { return &reader{faulty: map[*node]bool{}, meant: map[absence]bool{}} }

// note records a fault that spoils nothing around it.
func (r *reader) note(n *node, problem, remedy string) {
	r.found = append(r.found, finding{Fault{Place: n.place(), Problem: problem, Remedy: remedy}, n.line})
}

func (r *reader) fault(n *node, problem, remedy string) {
	r.note(n, problem, remedy)
	for ; n != nil; n = n.parent {
		r.faulty[n] = true
	}
}

// check reports the error of another package's parser, unless the value already has a fault.
func (r *reader) check(n *node, err error, remedy string) {
	if err == nil || r.faulty[n] {
		return
	}
	problem := err.Error()
	if e := n.expansion; e != nil && len(e.values) > 0 && e.text != "" {
		problem = strings.ReplaceAll(problem, e.text, "***")
	}
	r.fault(n, problem, remedy)
}

// faults gives them in the order of the file, or nil.
func (r *reader) faults() Faults {
	slices.SortStableFunc(r.found, func(a, b finding) int { return cmp.Compare(a.line, b.line) })
	var faults Faults
	for _, found := range r.found {
		faults = append(faults, found.Fault)
	}
	return faults
}

// section reads n as the host's own keys T, layered over their defaults. What has a fault keeps its default.
func section[T any](r *reader, n *node) T {
	schema := schemaOf[T]()
	given, _ := r.conform(n, schema).(map[string]any)
	// No key is ever looked up by path, and the layers are trees already, so the delimiter splits nothing.
	layers := koanf.New("\x00")
	var keys T
	err := errors.Join(
		layers.Load(layer(defaultsOf(schema)), nil),
		layers.Load(layer(given), nil),
		layers.UnmarshalWithConf("", &keys, koanf.UnmarshalConf{Tag: "json"}),
	)
	if err != nil && !r.faulty[n] {
		r.fault(n, "a number here is too large", "keep it below 2^63")
	}
	return keys
}

// layer is a koanf.Provider.
type layer map[string]any

// Read gives the values.
func (l layer) Read() (map[string]any, error) { return l, nil }

// ReadBytes is never called for a provider without a parser.
func (layer) ReadBytes() ([]byte, error) { return nil, errors.ErrUnsupported }

func fingerprint(parts ...any) string {
	sum := sha256.Sum256(encode(parts))
	return hex.EncodeToString(sum[:])
}
