package codec

import (
	"bytes"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// value decodes an item that Parse has checked. The result shares no memory with the message.
func (it item) value() *pb.Value {
	switch {
	case it.class() == classText:
		// Text is what templates ask of every message, so the value and its kind share an allocation.
		both := new(struct {
			value pb.Value
			kind  pb.Value_Text
		})
		both.kind.Text, both.value.Kind = validText(it.data), &both.kind
		return &both.value
	case it.compound():
		return &pb.Value{Kind: &pb.Value_Json{Json: string(it.appendJSON(nil))}}
	}
	v := new(pb.Value)
	switch it.code {
	case codeTrue, codeFalse, codeBoolean:
		v.Kind = &pb.Value_Boolean{Boolean: it.boolean()}
	case codeByte:
		v.Kind = &pb.Value_Int8{Int8: int32(it.signed())}
	case codeShort:
		v.Kind = &pb.Value_Int16{Int16: int32(it.signed())}
	case codeSmallInt, codeInt:
		v.Kind = &pb.Value_Int32{Int32: int32(it.signed())}
	case codeSmallLong, codeLong:
		v.Kind = &pb.Value_Int64{Int64: it.signed()}
	case codeUbyte:
		v.Kind = &pb.Value_Uint8{Uint8: uint32(it.unsigned())}
	case codeUshort:
		v.Kind = &pb.Value_Uint16{Uint16: uint32(it.unsigned())}
	case codeUint0, codeSmallUint, codeUint:
		v.Kind = &pb.Value_Uint32{Uint32: uint32(it.unsigned())}
	case codeUlong0, codeSmallUlong, codeUlong:
		v.Kind = &pb.Value_Uint64{Uint64: it.unsigned()}
	case codeFloat:
		v.Kind = &pb.Value_Float32{Float32: math.Float32frombits(uint32(it.unsigned()))}
	case codeDouble:
		v.Kind = &pb.Value_Float64{Float64: math.Float64frombits(it.unsigned())}
	case codeDecimal32, codeDecimal64, codeDecimal128:
		v.Kind = &pb.Value_Decimal{Decimal: formatDecimal(it.data)}
	case codeChar:
		v.Kind = &pb.Value_Text{Text: string(rune(it.signed()))}
	case codeTimestamp:
		v.Kind = &pb.Value_Timestamp{Timestamp: it.signed()}
	case codeUUID:
		v.Kind = &pb.Value_Uuid{Uuid: bytes.Clone(it.data)}
	case codeBinary8, codeBinary8 | wide:
		v.Kind = &pb.Value_Binary{Binary: bytes.Clone(it.data)}
	}
	return v
}

func validText(b []byte) string {
	if utf8.Valid(b) {
		return string(b)
	}
	return strings.ToValidUTF8(string(b), "\uFFFD")
}

// name is a map key as text.
func (it item) name() string {
	switch it.class() {
	case classText:
		return validText(it.data)
	case classNull:
		return "null"
	default:
		return it.value().Format()
	}
}

// is reports whether a map key has that name, without allocating for the usual key.
func (it item) is(name string) bool {
	if it.class() == classText && utf8.Valid(it.data) {
		return string(it.data) == name
	}
	return it.name() == name
}

// Integer gives a value of any integer type, or the milliseconds of a timestamp, if it fits an int64.
func Integer(v *pb.Value) (n int64, ok bool) {
	switch k := v.GetKind().(type) {
	case *pb.Value_Int64:
		return k.Int64, true
	case *pb.Value_Int32:
		return int64(k.Int32), true
	case *pb.Value_Int16:
		return int64(k.Int16), true
	case *pb.Value_Int8:
		return int64(k.Int8), true
	case *pb.Value_Uint64:
		if k.Uint64 <= math.MaxInt64 {
			return int64(k.Uint64), true
		}
	case *pb.Value_Uint32:
		return int64(k.Uint32), true
	case *pb.Value_Uint16:
		return int64(k.Uint16), true
	case *pb.Value_Uint8:
		return int64(k.Uint8), true
	case *pb.Value_Timestamp:
		return k.Timestamp, true
	}
	return 0, false
}
