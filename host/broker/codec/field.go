package codec

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// field is an element of the header or of the properties.
type field struct {
	name    string
	section section
	index   int
	// write coerces a value that is not null to the AMQP type of the field.
	write func(out []byte, v *pb.Value) ([]byte, error)
}

const (
	// contentTypeIndex is the one property that is not a field: it belongs to the body.
	contentTypeIndex  = 6
	creationTimeIndex = 9
	// firstAcquirerIndex is the one part of the header that is not a field: only a broker sets it.
	firstAcquirerIndex = 3
	// mostFields is the length of the longer list.
	mostFields = 13
)

var fields = [...]field{
	{"durable", header, 0, writeBoolean},
	{"priority", header, 1, writeInteger(codeUbyte, 0, math.MaxUint8)},
	{"ttl", header, 2, writeTTL},
	{"deliveryCount", header, 4, writeInteger(codeUint, 0, math.MaxUint32)},
	{"messageId", properties, 0, writeID},
	{"userId", properties, 1, writeBinary},
	{"to", properties, 2, writeString},
	{"subject", properties, 3, writeString},
	{"replyTo", properties, 4, writeString},
	{"correlationId", properties, 5, writeID},
	{"contentEncoding", properties, 7, writeSymbol},
	{"absoluteExpiryTime", properties, 8, writeTime},
	{"creationTime", properties, creationTimeIndex, writeTime},
	{"groupId", properties, 10, writeString},
	// JMS shows the upper half of this range as negative numbers.
	{"groupSequence", properties, 11, writeInteger(codeUint, math.MinInt32, math.MaxUint32)},
	{"replyToGroupId", properties, 12, writeString},
}

func fieldNamed(name string) *field {
	for i := range fields {
		if fields[i].name == name {
			return &fields[i]
		}
	}
	return nil
}

func errUnknownField(name string) error {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.name
	}
	return fmt.Errorf("AMQP has no field %.40q: set it as an application property, or use one of %s", name, strings.Join(names, ", "))
}

func writeBoolean(out []byte, v *pb.Value) ([]byte, error) {
	b, err := strconv.ParseBool(v.Format())
	if err != nil {
		return nil, fmt.Errorf("%.40q is not true or false", v.Format())
	}
	return appendValue(out, &pb.Value{Kind: &pb.Value_Boolean{Boolean: b}})
}

// wholeNumber also takes the text and the floats that JSON and templates make of an integer.
func wholeNumber(v *pb.Value) (int64, error) {
	if n, ok := Integer(v); ok {
		return n, nil
	}
	n, err := strconv.ParseInt(v.Format(), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a whole number", v.Format())
	}
	return n, nil
}

func writeInteger(code byte, least, most int64) func([]byte, *pb.Value) ([]byte, error) {
	return func(out []byte, v *pb.Value) ([]byte, error) {
		n, err := wholeNumber(v)
		if err != nil {
			return nil, err
		}
		return appendWithin(out, code, n, least, most)
	}
}

// writeTTL clamps, because a TTL that wrapped round past 49.7 days would expire early.
func writeTTL(out []byte, v *pb.Value) ([]byte, error) {
	ms, err := strconv.ParseFloat(v.Format(), 64)
	if err != nil || math.IsNaN(ms) {
		return nil, fmt.Errorf("%.40q is not a number of milliseconds", v.Format())
	}
	return appendFixed(out, codeUint, uint64(min(max(math.Ceil(ms), 0), math.MaxUint32))), nil
}

func writeTime(out []byte, v *pb.Value) ([]byte, error) {
	ms, err := wholeNumber(v)
	if err != nil {
		t, err := time.Parse(time.RFC3339, v.GetText())
		if err != nil {
			return nil, fmt.Errorf("%.40q is not a time: give RFC 3339 text, or milliseconds since 1970", v.Format())
		}
		ms = t.UnixMilli()
	}
	return appendFixed(out, codeTimestamp, uint64(ms)), nil
}

// writeID keeps the four types that an id may have. Other integers become a ulong where they can, and the rest text.
func writeID(out []byte, v *pb.Value) ([]byte, error) {
	switch v.GetKind().(type) {
	case *pb.Value_Uint64, *pb.Value_Uuid, *pb.Value_Binary:
		return appendValue(out, v)
	}
	if n, ok := Integer(v); ok && n >= 0 {
		return appendFixed(out, codeUlong, uint64(n)), nil
	}
	return writeString(out, v)
}

var errNotSimple = errors.New("it cannot be a list or map: give text")

func writeString(out []byte, v *pb.Value) ([]byte, error) {
	if v.GetJson() != "" {
		return nil, errNotSimple
	}
	return appendString(out, v.Format())
}

func writeSymbol(out []byte, v *pb.Value) ([]byte, error) {
	if v.GetJson() != "" {
		return nil, errNotSimple
	}
	return appendSymbol(out, v.Format())
}

func writeBinary(out []byte, v *pb.Value) ([]byte, error) {
	switch v.GetKind().(type) {
	case *pb.Value_Binary:
		return appendValue(out, v)
	case *pb.Value_Json:
		return nil, errNotSimple
	}
	return appendSized(out, codeBinary8, v.Format()), nil
}
