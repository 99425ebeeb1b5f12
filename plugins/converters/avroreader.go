package converters

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/twmb/avro"
)

// avroReader writes JSON as it reads a datum. The library's decoder builds the whole value first, and a few bytes can
// stand for any number of nulls or empty records, so only this way can the limits stop it in time.
//
// The first error empties the input and stays, so that callers need to look only where they loop.
type avroReader struct {
	*avroToJSON
	limit   size
	in, out []byte
	err     error
}

// maxDecimalBytes keeps the cost of writing a decimal's digits, which is more than linear, small.
const maxDecimalBytes = 1024

func (r *avroReader) fail(err error) {
	if r.err == nil {
		r.err, r.in = err, nil
	}
}

func (r *avroReader) mismatch(how string) {
	r.fail(fmt.Errorf("the body does not fit the Avro schema (%s): check the parameters schemaFile and headerBytes", how))
}

func (r *avroReader) take(n int64) []byte {
	if n < 0 || n > int64(len(r.in)) {
		r.mismatch("it ends too early")
		return nil
	}
	taken := r.in[:n]
	r.in = r.in[n:]
	return taken
}

func (r *avroReader) long() int64 {
	n, width := binary.Varint(r.in)
	if width <= 0 {
		r.mismatch("a number is cut short or too long")
		return 0
	}
	r.in = r.in[width:]
	return n
}

func (r *avroReader) string() []byte {
	s := r.take(r.long())
	if !utf8.Valid(s) {
		r.mismatch("a string is not UTF-8")
	}
	return s
}

// choice reads which of n things follows.
func (r *avroReader) choice(n int) (int64, bool) {
	i := r.long()
	if i < 0 || i >= int64(n) {
		r.mismatch("a union or enum has no such member")
	}
	return i, r.err == nil
}

func (r *avroReader) value(node *avro.SchemaNode, level int) {
	switch node.Type {
	case "null":
		r.out = append(r.out, "null"...)
	case "boolean":
		if b := r.take(1); r.err == nil && b[0] > 1 {
			r.mismatch("a boolean is neither 0 nor 1")
		} else if r.err == nil {
			r.out = strconv.AppendBool(r.out, b[0] == 1)
		}
	case "int", "long":
		r.integer(node, r.long())
	case "float":
		if b := r.take(4); r.err == nil {
			r.out = appendFloat(r.out, math.Float32frombits(binary.LittleEndian.Uint32(b)))
		}
	case "double":
		if b := r.take(8); r.err == nil {
			r.out = appendFloat(r.out, math.Float64frombits(binary.LittleEndian.Uint64(b)))
		}
	case "string":
		r.out = appendQuoted(r.out, r.string())
	case "bytes":
		r.bytes(node, r.take(r.long()))
	case "fixed":
		r.bytes(node, r.take(int64(node.Size)))
	case "enum":
		if i, ok := r.choice(len(node.Symbols)); ok {
			r.out = appendQuoted(r.out, node.Symbols[i])
		}
	case "union":
		if i, ok := r.choice(len(node.Branches)); ok {
			r.value(&node.Branches[i], level)
		}
	case "record", "error", "array", "map":
		r.container(node, level)
	default:
		r.value(r.definitions[node], level)
	}
	if len(r.out) > r.limit.bytes {
		r.fail(r.limit.exceeded())
	}
}

func (r *avroReader) container(node *avro.SchemaNode, level int) {
	if level > r.depth {
		r.fail(r.tooDeep())
	}
	switch node.Type {
	case "array":
		r.out = append(r.out, '[')
		r.blocks(func() {
			r.out = appendComma(r.out)
			r.value(node.Items, level+1)
		})
		r.out = append(r.out, ']')
	case "map":
		r.out = append(r.out, '{')
		r.blocks(func() {
			r.out = appendName(r.out, r.string())
			r.value(node.Values, level+1)
		})
		r.out = append(r.out, '}')
	default:
		r.out = append(r.out, '{')
		for i := 0; i < len(node.Fields) && r.err == nil; i++ {
			r.out = appendName(r.out, node.Fields[i].Name)
			r.value(&node.Fields[i].Type, level+1)
		}
		r.out = append(r.out, '}')
	}
}

// blocks calls item for each member of an array or map.
func (r *avroReader) blocks(item func()) {
	for count := r.long(); count != 0 && r.err == nil; count = r.long() {
		if count < 0 { // the block's size in bytes follows
			count = -count
			r.long()
		}
		for ; count != 0 && r.err == nil; count-- {
			item()
		}
	}
}

func (r *avroReader) integer(node *avro.SchemaNode, n int64) {
	if node.Type == "int" && int64(int32(n)) != n {
		r.mismatch("an int is out of range")
	}
	logical, local := strings.CutPrefix(node.LogicalType, "local-")
	layout := time.RFC3339Nano
	if local {
		layout = strings.TrimSuffix(layout, "Z07:00")
	}
	var t time.Time
	switch logical {
	case "date":
		t, layout = time.Unix(n*24*60*60, 0), time.DateOnly
	case "timestamp-millis":
		t = time.UnixMilli(n)
	case "timestamp-micros":
		t = time.UnixMicro(n)
	case "timestamp-nanos":
		t = time.Unix(0, n)
	default:
		r.out = strconv.AppendInt(r.out, n, 10)
		return
	}
	r.out = append(t.UTC().AppendFormat(append(r.out, '"'), layout), '"')
}

func (r *avroReader) bytes(node *avro.SchemaNode, b []byte) {
	switch {
	case node.LogicalType == "decimal" && len(b) > maxDecimalBytes:
		r.mismatch("a decimal is too long")
	case node.LogicalType == "decimal":
		r.out = append(r.out, avro.RatFromBytes(b, node.Scale).FloatString(node.Scale)...)
	case node.LogicalType == "uuid" && len(b) == len(uuid.UUID{}):
		r.out = appendQuoted(r.out, uuid.UUID(b).String())
	default:
		r.out = appendBase64(r.out, b)
	}
}

// appendFloat writes what JSON has no number for as a string, as the host does for AMQP values.
func appendFloat[F float32 | float64](out []byte, f F) []byte {
	digits, err := json.Marshal(f)
	switch {
	case err == nil:
		return append(out, digits...)
	case f > 0:
		return append(out, `"Infinity"`...)
	case f < 0:
		return append(out, `"-Infinity"`...)
	}
	return append(out, `"NaN"`...)
}
