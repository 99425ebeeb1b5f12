package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// appendValue writes a value with its AMQP type. A list or map goes as a string of its JSON, because AMQP allows only
// simple types among the application properties.
func appendValue(out []byte, v *pb.Value) ([]byte, error) {
	switch k := v.GetKind().(type) {
	case *pb.Value_Text:
		return appendString(out, k.Text)
	case *pb.Value_Json:
		return appendString(out, k.Json)
	case *pb.Value_Boolean:
		if k.Boolean {
			return append(out, codeTrue), nil
		}
		return append(out, codeFalse), nil
	case *pb.Value_Int64:
		return appendFixed(out, codeLong, uint64(k.Int64)), nil
	case *pb.Value_Int32:
		return appendFixed(out, codeInt, uint64(k.Int32)), nil
	case *pb.Value_Int16:
		return appendWithin(out, codeShort, int64(k.Int16), math.MinInt16, math.MaxInt16)
	case *pb.Value_Int8:
		return appendWithin(out, codeByte, int64(k.Int8), math.MinInt8, math.MaxInt8)
	case *pb.Value_Uint64:
		return appendFixed(out, codeUlong, k.Uint64), nil
	case *pb.Value_Uint32:
		return appendFixed(out, codeUint, uint64(k.Uint32)), nil
	case *pb.Value_Uint16:
		return appendWithin(out, codeUshort, int64(k.Uint16), 0, math.MaxUint16)
	case *pb.Value_Uint8:
		return appendWithin(out, codeUbyte, int64(k.Uint8), 0, math.MaxUint8)
	case *pb.Value_Float64:
		return appendFixed(out, codeDouble, math.Float64bits(k.Float64)), nil
	case *pb.Value_Float32:
		return appendFixed(out, codeFloat, uint64(math.Float32bits(k.Float32))), nil
	case *pb.Value_Binary:
		return appendSized(out, codeBinary8, k.Binary), nil
	case *pb.Value_Timestamp:
		return appendFixed(out, codeTimestamp, uint64(k.Timestamp)), nil
	case *pb.Value_Uuid:
		if len(k.Uuid) != 16 {
			return nil, fmt.Errorf("a uuid has 16 bytes, not %d", len(k.Uuid))
		}
		return append(append(out, codeUUID), k.Uuid...), nil
	case *pb.Value_Decimal:
		return appendDecimal(out, k.Decimal)
	}
	return append(out, codeNull), nil
}

// appendFixed writes the low bytes of n, as many as code takes.
func appendFixed(out []byte, code byte, n uint64) []byte {
	var all [8]byte
	binary.BigEndian.PutUint64(all[:], n)
	return append(append(out, code), all[8-1<<(code>>4-5):]...)
}

func appendWithin(out []byte, code byte, n, least, most int64) ([]byte, error) {
	if n < least || n > most {
		return nil, fmt.Errorf("%d is not between %d and %d", n, least, most)
	}
	return appendFixed(out, code, uint64(n)), nil
}

// appendSized writes bytes, a string or a symbol, given the code of its short form.
func appendSized[T string | []byte](out []byte, code byte, content T) []byte {
	if len(content) <= math.MaxUint8 {
		out = append(out, code, byte(len(content)))
	} else {
		out = binary.BigEndian.AppendUint32(append(out, code|wide), uint32(len(content)))
	}
	return append(out, content...)
}

var errNotUTF8 = errors.New("an AMQP string must be UTF-8: send other bytes as binary")

func appendString(out []byte, text string) ([]byte, error) {
	if !utf8.ValidString(text) {
		return nil, errNotUTF8
	}
	return appendSized(out, codeString8, text), nil
}

func appendSymbol(out []byte, text string) ([]byte, error) {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return nil, fmt.Errorf("%.40q must be ASCII, as it is sent as an AMQP symbol", text)
		}
	}
	return appendSized(out, codeSymbol8, text), nil
}

func appendDescriptor(out []byte, s section) []byte {
	return append(out, codeDescribed, codeSmallUlong, firstDescriptor+byte(s))
}

// appendSection writes a section that is a list or a map, from its encoded elements. An empty one is left out.
func appendSection(out []byte, s section, count int, elements []byte) []byte {
	if count == 0 {
		return out
	}
	code := byte(codeList8)
	if sections[s].holds == classMap {
		code = codeMap8
	}
	if out = appendDescriptor(out, s); len(elements) < math.MaxUint8 {
		out = append(out, code, byte(len(elements)+1), byte(count))
	} else {
		out = binary.BigEndian.AppendUint32(append(out, code|wide), uint32(len(elements)+4))
		out = binary.BigEndian.AppendUint32(out, uint32(count))
	}
	return append(out, elements...)
}
