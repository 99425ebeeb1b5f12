package converters

import (
	"encoding/binary"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/avro"
)

// An avroType reads one value of its type, and writes it as JSON at the given level.
type avroType func(r *avroReader, level int)

// avroTypes turns a schema into avroTypes. It holds the named ones by their full names.
type avroTypes map[string]avroType

func (named avroTypes) of(node *avro.SchemaNode, namespace string) avroType {
	switch node.Type {
	case "null":
		return func(r *avroReader, _ int) { r.out = append(r.out, "null"...) }
	case "boolean":
		return avroBoolean
	case "int", "long":
		return avroInteger(node)
	case "float":
		return avroFloat
	case "double":
		return avroDouble
	case "string":
		return func(r *avroReader, _ int) { r.string() }
	case "bytes":
		return func(r *avroReader, _ int) { r.bytes(node, r.take(r.long())) }
	case "array":
		return avroArray(named.of(node.Items, namespace))
	case "map":
		return avroMap(named.of(node.Values, namespace))
	case "union":
		return named.union(node, namespace)
	case "record", "error", "enum", "fixed":
		return named.define(node)
	}
	name := avroName(node.Type, namespace)
	return func(r *avroReader, level int) { // a type may be used before its definition ends
		if t := named[name]; t != nil {
			t(r, level)
		} else {
			named[node.Type](r, level) // a type outside every namespace
		}
	}
}

func avroName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return name
	}
	return namespace + "." + name
}

func (named avroTypes) define(node *avro.SchemaNode) avroType {
	name := avroName(node.Name, node.Namespace)
	switch node.Type {
	case "enum":
		named[name] = func(r *avroReader, _ int) {
			if i, ok := r.choice(len(node.Symbols)); ok {
				r.out = appendQuoted(r.out, node.Symbols[i])
			}
		}
	case "fixed":
		named[name] = func(r *avroReader, _ int) { r.bytes(node, r.take(int64(node.Size))) }
	default:
		named[name] = named.record(node, name[:max(strings.LastIndex(name, "."), 0)])
	}
	return named[name]
}

func (named avroTypes) record(node *avro.SchemaNode, namespace string) avroType {
	keys, types := make([]key, len(node.Fields)), make([]avroType, len(node.Fields))
	for i := range node.Fields {
		keys[i], types[i] = newKey(node.Fields[i].Name), named.of(&node.Fields[i].Type, namespace)
	}
	return func(r *avroReader, level int) {
		r.open('{', level)
		for i := 0; i < len(types) && r.canContinue(); i++ {
			r.out = appendKey(r.out, keys[i])
			types[i](r, level+1)
		}
		r.out = append(r.out, '}')
	}
}

func (named avroTypes) union(node *avro.SchemaNode, namespace string) avroType {
	branches := make([]avroType, len(node.Branches))
	for i := range branches {
		branches[i] = named.of(&node.Branches[i], namespace)
	}
	return func(r *avroReader, level int) {
		if i, ok := r.choice(len(branches)); ok {
			branches[i](r, level)
		}
	}
}

func avroArray(item avroType) avroType {
	return func(r *avroReader, level int) {
		r.open('[', level)
		r.members(func() { item(r, level+1) })
		r.out = append(r.out, ']')
	}
}

func avroMap(value avroType) avroType {
	return func(r *avroReader, level int) {
		r.open('{', level)
		r.members(func() {
			r.string()
			r.out = append(r.out, ':')
			value(r, level+1)
		})
		r.out = append(r.out, '}')
	}
}

func avroBoolean(r *avroReader, _ int) {
	if b := r.take(1); r.err == nil && b[0] > 1 {
		r.mismatch("a boolean is neither 0 nor 1")
	} else if r.err == nil {
		r.out = strconv.AppendBool(r.out, b[0] == 1)
	}
}

func avroFloat(r *avroReader, _ int) {
	if b := r.take(4); r.err == nil {
		r.out = appendFloat(r.out, float64(math.Float32frombits(binary.LittleEndian.Uint32(b))), 32)
	}
}

func avroDouble(r *avroReader, _ int) {
	if b := r.take(8); r.err == nil {
		r.out = appendFloat(r.out, math.Float64frombits(binary.LittleEndian.Uint64(b)), 64)
	}
}

func avroInteger(node *avro.SchemaNode) avroType {
	logical, local := strings.CutPrefix(node.LogicalType, "local-")
	narrow, layout := node.Type == "int", time.RFC3339Nano
	if local {
		layout = strings.TrimSuffix(layout, "Z07:00")
	}
	var toTime func(int64) time.Time
	switch logical {
	case "date":
		toTime, layout = func(n int64) time.Time { return time.Unix(n*24*60*60, 0) }, time.DateOnly
	case "timestamp-millis":
		toTime = time.UnixMilli
	case "timestamp-micros":
		toTime = time.UnixMicro
	case "timestamp-nanos":
		toTime = func(n int64) time.Time { return time.Unix(0, n) }
	}
	return func(r *avroReader, _ int) {
		switch n := r.long(); {
		case narrow && int64(int32(n)) != n:
			r.mismatch("an int is out of range")
		case toTime == nil:
			r.out = strconv.AppendInt(r.out, n, 10)
		default:
			r.out = append(toTime(n).UTC().AppendFormat(append(r.out, '"'), layout), '"')
		}
	}
}
