package converters

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/twmb/avro"

	"github.com/sluice-gateway/sluice/sdk"
)

type avroParameters struct {
	SchemaFile  sdk.File `json:"schemaFile" jsonschema:"required" jsonschema_description:"The schema (.avsc) that the messages were written with."`
	HeaderBytes int      `json:"headerBytes" jsonschema:"minimum=0" jsonschema_description:"How many bytes come before the datum: 5 in Confluent's framing, 10 in Avro's single-object encoding."`
}

type avroToJSON struct {
	limits
	root        *avro.SchemaNode
	definitions map[*avro.SchemaNode]*avro.SchemaNode // of the nodes that only name a type
	headerBytes int
}

func (l limits) newAvro(_ context.Context, p avroParameters) (*avroToJSON, error) {
	text, err := os.ReadFile(string(p.SchemaFile))
	if err != nil {
		return nil, fmt.Errorf("schemaFile: %w", err)
	}
	schema, err := avro.Parse(strings.TrimPrefix(string(text), "\uFEFF"))
	if err != nil {
		return nil, fmt.Errorf("schemaFile: %w", err)
	}
	a := &avroToJSON{l, schema.Root(), map[*avro.SchemaNode]*avro.SchemaNode{}, max(p.HeaderBytes, 0)}
	named, references := map[string]*avro.SchemaNode{}, map[*avro.SchemaNode]string{}
	collectNames(a.root, "", named, references)
	for node, name := range references {
		if a.definitions[node] = named[name]; named[name] == nil {
			a.definitions[node] = named[node.Type] // a type outside every namespace
		}
	}
	return a, nil
}

// collectNames finds the full names that the nodes from node down define and refer to.
func collectNames(node *avro.SchemaNode, namespace string, named map[string]*avro.SchemaNode, references map[*avro.SchemaNode]string) {
	fullName := func(name, namespace string) string {
		if namespace == "" || strings.Contains(name, ".") {
			return name
		}
		return namespace + "." + name
	}
	switch node.Type {
	case "null", "boolean", "int", "long", "float", "double", "bytes", "string":
	case "record", "error", "enum", "fixed":
		name := fullName(node.Name, node.Namespace)
		named[name] = node
		for i := range node.Fields {
			collectNames(&node.Fields[i].Type, name[:max(strings.LastIndex(name, "."), 0)], named, references)
		}
	case "array":
		collectNames(node.Items, namespace, named, references)
	case "map":
		collectNames(node.Values, namespace, named, references)
	case "union":
		for i := range node.Branches {
			collectNames(&node.Branches[i], namespace, named, references)
		}
	default:
		references[node] = fullName(node.Type, namespace)
	}
}

func (a *avroToJSON) Convert(_ context.Context, m *sdk.Message) error {
	if bytes.HasPrefix(m.Body, []byte("Obj\x01")) {
		return errors.New("the body is an Avro container file: send each datum as a message of its own")
	}
	r := avroReader{avroToJSON: a, limit: a.output(m.Body), in: m.Body, out: make([]byte, 0, 2*len(m.Body))}
	r.take(int64(a.headerBytes))
	r.value(a.root, 1)
	if len(r.in) > 0 {
		r.mismatch(fmt.Sprintf("%d bytes are left over", len(r.in)))
	}
	if r.err != nil {
		return r.err
	}
	setJSON(m, r.out)
	return nil
}
