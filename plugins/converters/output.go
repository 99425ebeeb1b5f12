package converters

import (
	"bytes"
	"encoding/base64"
	"math"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice-gateway/sluice/sdk"
)

// This file writes JSON.

// scratchBuffers are buffers that have already grown, so that a result costs one allocation of its exact size.
var scratchBuffers = sync.Pool{New: func() any { return new([]byte) }}

// setWritten makes m the JSON that write appends to an empty buffer, if that is within the limit on size. A write
// that can make much of little has to stop at the limit by itself. Depth is its business too.
func (l limits) setWritten(m *sdk.Message, write func(out []byte, limit size) ([]byte, error)) error {
	scratch, limit := scratchBuffers.Get().(*[]byte), l.output(m.Body)
	defer scratchBuffers.Put(scratch)
	out, err := write((*scratch)[:0], limit)
	switch {
	case err != nil:
		return err
	case len(out) > limit.bytes:
		return limit.exceeded()
	}
	*scratch = out
	setJSON(m, bytes.Clone(out))
	return nil
}

// appendQuoted writes a JSON string. Bytes that are not UTF-8 become the replacement character.
func appendQuoted[T []byte | string](out []byte, s T) []byte {
	out, _ = jsontext.AppendQuote(out, s)
	return out
}

func appendBase64(out, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(out, '"'), data), '"')
}

// appendFloat writes what JSON has no number for as a string, as the host does for AMQP values.
func appendFloat(out []byte, f float64, bits int) []byte {
	switch {
	case math.IsNaN(f):
		return append(out, `"NaN"`...)
	case math.IsInf(f, 1):
		return append(out, `"Infinity"`...)
	case math.IsInf(f, -1):
		return append(out, `"-Infinity"`...)
	}
	return jsontext.AppendFloat(out, f, bits)
}

// appendComma separates what comes next from the members that an open object or array already has.
func appendComma(out []byte) []byte {
	if last := out[len(out)-1]; last == '{' || last == '[' {
		return out
	}
	return append(out, ',')
}

// appendName starts the next member of an open object.
func appendName[T []byte | string](out []byte, name T) []byte {
	return append(appendQuoted(appendComma(out), name), ':')
}

// A key is a member's name with its quotes and colon, made once for many objects.
type key []byte

func newKey(name string) key { return append(appendQuoted(nil, name), ':') }

// appendKey is appendName for a key.
func appendKey(out []byte, k key) []byte { return append(appendComma(out), k...) }
