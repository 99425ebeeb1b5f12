package pb

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

// Decimal is an AMQP decimal's exact digits.
type Decimal string

// Text makes a text value. Protobuf carries only UTF-8, so other bytes are replaced.
func Text(s string) *Value {
	return &Value{Kind: &Value_Text{strings.ToValidUTF8(s, "\uFFFD")}}
}

// ValueOf wraps any type that Native returns, an int, or a json.Number. Anything else travels as its JSON.
func ValueOf(native any) (*Value, error) {
	var kind isValue_Kind
	switch v := native.(type) {
	case nil:
	case string:
		return Text(v), nil
	case bool:
		kind = &Value_Boolean{v}
	case int:
		kind = &Value_Int64{int64(v)}
	case int64:
		kind = &Value_Int64{v}
	case int32:
		kind = &Value_Int32{v}
	case int16:
		kind = &Value_Int16{int32(v)}
	case int8:
		kind = &Value_Int8{int32(v)}
	case uint64:
		kind = &Value_Uint64{v}
	case uint32:
		kind = &Value_Uint32{v}
	case uint16:
		kind = &Value_Uint16{uint32(v)}
	case uint8:
		kind = &Value_Uint8{uint32(v)}
	case float64:
		kind = &Value_Float64{v}
	case float32:
		kind = &Value_Float32{v}
	case []byte:
		kind = &Value_Binary{v}
	case time.Time:
		kind = &Value_Timestamp{v.UnixMilli()}
	case uuid.UUID:
		kind = &Value_Uuid{v[:]}
	case Decimal:
		kind = &Value_Decimal{string(v)}
	case json.Number:
		return number(v)
	default:
		text, err := json.Marshal(v)
		if err != nil {
			return nil, err
		}
		kind = &Value_Json{string(text)}
	}
	return &Value{Kind: kind}, nil
}

// number keeps integers exact.
func number(n json.Number) (*Value, error) {
	if i, err := n.Int64(); err == nil {
		return ValueOf(i)
	}
	if u, err := strconv.ParseUint(n.String(), 10, 64); err == nil {
		return ValueOf(u)
	}
	f, err := n.Float64()
	if err != nil {
		return nil, err
	}
	return ValueOf(f)
}

// Native gives nil, a string, a bool, a sized integer or float, []byte, time.Time, uuid.UUID, Decimal or
// json.RawMessage.
func (x *Value) Native() any {
	switch v := x.GetKind().(type) {
	case *Value_Text:
		return v.Text
	case *Value_Boolean:
		return v.Boolean
	case *Value_Int64:
		return v.Int64
	case *Value_Int32:
		return v.Int32
	case *Value_Int16:
		return int16(v.Int16)
	case *Value_Int8:
		return int8(v.Int8)
	case *Value_Uint64:
		return v.Uint64
	case *Value_Uint32:
		return v.Uint32
	case *Value_Uint16:
		return uint16(v.Uint16)
	case *Value_Uint8:
		return uint8(v.Uint8)
	case *Value_Float64:
		return v.Float64
	case *Value_Float32:
		return v.Float32
	case *Value_Binary:
		return v.Binary
	case *Value_Timestamp:
		return time.UnixMilli(v.Timestamp).UTC()
	case *Value_Uuid:
		var id uuid.UUID
		copy(id[:], v.Uuid)
		return id
	case *Value_Decimal:
		return Decimal(v.Decimal)
	case *Value_Json:
		return json.RawMessage(v.Json)
	}
	return nil
}

// Format writes the value as a template shows it: null is empty, bytes are base64 and a time is RFC 3339.
func (x *Value) Format() string {
	if text, ok := x.GetKind().(*Value_Text); ok {
		return text.Text
	}
	switch v := x.Native().(type) {
	case nil:
		return ""
	case []byte:
		return base64.StdEncoding.EncodeToString(v)
	case time.Time:
		return v.Format(time.RFC3339Nano)
	case json.RawMessage:
		return string(v)
	case float64:
		return formatFloat(v, 64)
	case float32:
		return formatFloat(float64(v), 32)
	default:
		return fmt.Sprint(v)
	}
}

// formatFloat uses an exponent only where JSON writers do.
func formatFloat(f float64, bits int) string {
	abs := math.Abs(f)
	switch {
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	case abs != 0 && (abs < 1e-6 || abs >= 1e21):
		return strconv.FormatFloat(f, 'e', -1, bits)
	}
	return strconv.FormatFloat(f, 'f', -1, bits)
}

// MarshalJSON writes numbers exactly. What JSON has no form for, NaN included, becomes the string that Format gives.
func (x *Value) MarshalJSON() ([]byte, error) {
	text := x.Format()
	switch x.GetKind().(type) {
	case nil:
		return []byte("null"), nil
	case *Value_Text, *Value_Binary, *Value_Timestamp, *Value_Uuid:
	default:
		if json.Valid([]byte(text)) {
			return []byte(text), nil
		}
	}
	return json.Marshal(text)
}
