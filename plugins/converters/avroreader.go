package converters

import (
	"encoding/binary"
	"fmt"
	"math/big"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"github.com/twmb/avro"
)

// avroReader writes JSON as it reads a datum. The library's decoder builds the whole value first, and a few bytes can
// stand for any number of nulls or empty records, so only this way can the limits stop it in time.
//
// The first error empties the input and stays, so that callers need to look only where they loop.
type avroReader struct {
	*limits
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

// string writes the string that it reads.
func (r *avroReader) string() {
	var err error
	if r.out, err = jsontext.AppendQuote(r.out, r.take(r.long())); err != nil {
		r.mismatch("a string is not UTF-8")
	}
}

// choice reads which of n things follows.
func (r *avroReader) choice(n int) (int64, bool) {
	i := r.long()
	if i < 0 || i >= int64(n) {
		r.mismatch("a union or enum has no such member")
	}
	return i, r.err == nil
}

// open starts an object or array.
func (r *avroReader) open(bracket byte, level int) {
	if r.out = append(r.out, bracket); level > r.depth {
		r.fail(r.tooDeep())
	}
}

// canContinue is the condition of every loop.
func (r *avroReader) canContinue() bool {
	if len(r.out) > r.limit.bytes {
		r.fail(r.limit.exceeded())
	}
	return r.err == nil
}

// members calls member for each one of an array or map.
func (r *avroReader) members(member func()) {
	for count := r.long(); count != 0 && r.canContinue(); count = r.long() {
		if count < 0 { // the block's size in bytes follows
			count = -count
			r.long()
		}
		for ; count != 0 && r.canContinue(); count-- {
			r.out = appendComma(r.out)
			member()
		}
	}
}

func (r *avroReader) bytes(node *avro.SchemaNode, b []byte) {
	switch {
	case node.LogicalType == "decimal" && len(b) > maxDecimalBytes:
		r.mismatch("a decimal is too long")
	case node.LogicalType == "decimal":
		r.out = appendDecimal(r.out, b, node.Scale)
	case node.LogicalType == "uuid" && len(b) == len(uuid.UUID{}):
		r.out = appendQuoted(r.out, uuid.UUID(b).String())
	default:
		r.out = appendBase64(r.out, b)
	}
}

// appendDecimal writes a big-endian integer in two's complement, with its last scale digits after the point.
func appendDecimal(out, unscaled []byte, scale int) []byte {
	n := new(big.Int).SetBytes(unscaled)
	if len(unscaled) > 0 && unscaled[0] >= 0x80 {
		n.Sub(new(big.Int).Lsh(big.NewInt(1), 8*uint(len(unscaled))), n)
		out = append(out, '-')
	}
	digits := n.Text(10)
	digits = strings.Repeat("0", max(scale+1-len(digits), 0)) + digits
	point := len(digits) - scale
	if out = append(out, digits[:point]...); scale > 0 {
		out = append(append(out, '.'), digits[point:]...)
	}
	return out
}
