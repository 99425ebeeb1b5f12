package codec_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"testing"
	"unicode/utf8"

	"github.com/Azure/go-amqp"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/proto/pb"
)

var typeCases = []struct{ encoded, goType, json string }{
	{"40", "<nil>", `null`},
	{"41", "bool", `true`},
	{"42", "bool", `false`},
	{"56 01", "bool", `true`},
	{"50 ff", "uint8", `255`},
	{"51 80", "int8", `-128`},
	{"60 ffff", "uint16", `65535`},
	{"61 fffe", "int16", `-2`},
	{"43", "uint32", `0`},
	{"52 07", "uint32", `7`},
	{"70 ffffffff", "uint32", `4294967295`},
	{"54 ff", "int32", `-1`},
	{"71 80000000", "int32", `-2147483648`},
	{"44", "uint64", `0`},
	{"53 ff", "uint64", `255`},
	{"80 ffffffffffffffff", "uint64", `18446744073709551615`},
	{"55 fe", "int64", `-2`},
	{"81 0020000000000001", "int64", `9007199254740993`},
	{"72 3dcccccd", "float32", `0.1`},
	{"82 4033c00000000000", "float64", `19.75`},
	{"82 7ff8000000000000", "float64", `"NaN"`},
	{"74 b18004e2", "pb.Decimal", `-12.50`},
	{"74 77f8967f", "pb.Decimal", `9.999999E+96`},
	{"74 00000001", "pb.Decimal", `1E-101`},
	{"74 6cbfffff", "pb.Decimal", `0`},
	{"74 f8000000", "pb.Decimal", `"-Infinity"`},
	{"74 7e000000", "pb.Decimal", `"NaN"`},
	{"84 31c0000000000001", "pb.Decimal", `1`},
	{"84 3160000000000005", "pb.Decimal", `0.005`},
	{"84 77fb86f26fc0ffff", "pb.Decimal", `9.999999999999999E+384`},
	{"94 303c00000000000000000000000004e2", "pb.Decimal", `12.50`},
	{"94 5fffed09bead87c0378d8e63ffffffff", "pb.Decimal", `9.999999999999999999999999999999999E+6144`},
	{"73 0001f600", "string", `"😀"`},
	{"73 0000d800", "string", `"�"`},
	{"83 0000018bcfe5687b", "time.Time", `"2023-11-14T22:13:20.123Z"`},
	{"98 000102030405060708090a0b0c0d0e0f", "uuid.UUID", `"00010203-0405-0607-0809-0a0b0c0d0e0f"`},
	{"a0 02 0aff", "[]uint8", `"Cv8="`},
	{"b1 00000002 'hi'", "string", `"hi"`},
	{"a1 03 'a' ff 'b'", "string", `"a�b"`},
	{"a1 04 22 5c 0a 01", "string", `"\"\\\n\u0001"`},
	{"a3 03 'sym'", "string", `"sym"`},
	{"00 a3 11 'com.microsoft:uri' a1 03 'a:b'", "string", `"a:b"`},
	{"00 5301 00 5302 5505", "int64", `5`},
	{"45", "json.RawMessage", `[]`},
	{"c1 01 00", "json.RawMessage", `{}`},
	{"d0 00000006 00000002 41 40", "json.RawMessage", `[true,null]`},
	{"e0 02 03 40", "json.RawMessage", `[null,null,null]`},
	{"e0 01 00", "json.RawMessage", `[]`},
	{"e0 07 02 c0 0201 41 0100", "json.RawMessage", `[[true],[]]`},
	{"e0 07 02 00 5309 54 01 02", "json.RawMessage", `[1,2]`},
	{"e0 06 01 e0 03 01 50 09", "json.RawMessage", `[[9]]`},
	{"c1 11 08 5401 41 a001ff 42 40 43 c0 04 01 a101'k' 44", "json.RawMessage", `{"1":true,"/w==":false,"null":0,"[\"k\"]":0}`},
}

// withProperty makes a message whose property p, and the one element of whose body, is the given value.
func withProperty(encoded []byte) []byte {
	return bytes.Join([][]byte{
		wire("005374 c1"), {byte(len(encoded) + 4)}, wire("02 a101'p'"), encoded,
		wire("005377 c0"), {byte(len(encoded) + 1), 1}, encoded,
	}, nil)
}

func TestEveryType(t *testing.T) {
	for _, c := range typeCases {
		m := parse(t, withProperty(wire(c.encoded)))
		v := m.Property("p")
		if got := fmt.Sprintf("%T", v.Native()); v == nil || got != c.goType {
			t.Errorf("%s is a %s, want %s", c.encoded, got, c.goType)
		}
		if got := must(v.MarshalJSON()); string(got) != c.json {
			t.Errorf("%s as a property is %s, want %s", c.encoded, got, c.json)
		}
		if body, _, _, err := m.Body(); err != nil || string(body) != "["+c.json+"]" {
			t.Errorf("%s in a body is %s (%v), want [%s]", c.encoded, body, err, c.json)
		}
	}
}

func TestBody(t *testing.T) {
	typed := func(contentType string) string {
		return fmt.Sprintf("005373 c0 %02x 07 404040404040 a3 %02x '%s'", len(contentType)+9, len(contentType), contentType)
	}
	kind := func(n int) string { return fmt.Sprintf("005372 c1 17 02 a3 12 'x-opt-jms-msg-type' 51 %02x", n) }
	for name, c := range map[string]struct{ raw, want, problem string }{
		"no body":             {raw: "005370 45", want: "BINARY "},
		"null":                {raw: "005377 40", want: "JSON null"},
		"string":              {raw: "005377 a1 02 'hi'", want: "STRING hi"},
		"char":                {raw: "005377 73 000000e9", want: "STRING é"},
		"number":              {raw: "005377 55 07", want: "JSON 7"},
		"binary value":        {raw: "005377 a0 02 'hi'", want: "BINARY hi"},
		"untyped data":        {raw: "005375 a0 02 'hi'", want: "BINARY hi"},
		"symbolic descriptor": {raw: "00 a3 10 'amqp:data:binary' a0 02 'hi'", want: "BINARY hi"},
		"long descriptor":     {raw: "00 80 0000000000000077 a1 02 'hi'", want: "STRING hi"},
		"split character":     {raw: typed("text/plain") + "005375 a0 01 c3 005375 a0 01 a9 005378 c1 01 00", want: "STRING é"},
		"sequences":           {raw: "005376 c0 02 01 41 005376 45 005376 c0 02 01 42", want: "JSON [true,false]"},
		"JSON suffix":         {raw: typed(`Application/LD+JSON; Charset="UTF-8"`) + "005375 a0 02 '{}'", want: "STRING {}"},
		"other charset":       {raw: typed("text/plain; charset=utf-16le") + "005375 a0 02 'h' 00", want: "BINARY h\x00"},
		"invalid text data":   {raw: typed("text/plain") + "005375 a0 01 ff", want: "BINARY \xff"},
		"not textual":         {raw: typed("image/png") + "005375 a0 02 'hi'", want: "BINARY hi"},
		"JMS text in data":    {raw: kind(5) + typed("text/plain;charset=utf-16") + "005375 a0 02 'hi'", want: "STRING hi"},
		"JMS null text":       {raw: kind(5) + "005377 40", want: "STRING "},
		"JMS bytes":           {raw: kind(3) + typed("text/plain") + "005375 a0 02 'hi'", want: "BINARY hi"},
		"JMS empty map":       {raw: kind(2), want: "JSON {}"},
		"JMS empty stream":    {raw: kind(4) + "005377 40", want: "JSON []"},
		"JMS invalid text":    {raw: kind(5) + "005375 a0 01 ff", problem: "not UTF-8"},
		"JMS unknown kind":    {raw: kind(255) + "005375 a0 00", problem: `x-opt-jms-msg-type is "-1"`},
		"invalid string":      {raw: "005377 a1 01 ff", problem: "not UTF-8"},
	} {
		t.Run(name, func(t *testing.T) {
			body, bodyType, _, err := parse(t, wire(c.raw)).Body()
			if got := bodyType.Name() + " " + string(body); c.problem != "" {
				wantError(t, err, c.problem)
			} else if err != nil || got != c.want {
				t.Errorf("got %q (%v), want %q", got, err, c.want)
			}
		})
	}
}

var malformedCases = map[string]string{
	"'plain text'":                            "does not start with a descriptor",
	"005379 40":                               "not that of a message section",
	"005375 a1 00":                            "another type",
	"005375 b0 ffffffff 00":                   "past the end",
	"005377 d0 00000004 ffffffff":             "past the end",
	"005377 57 00":                            "does not define",
	"005377 e0 02 05 00":                      "does not define",
	"005377 c0 03 01 40 40":                   "longer than its elements",
	"005374 c1 02 01 40":                      "key without a value",
	"005377 40 005377 40":                     "another body",
	"005375 a000 005376 45":                   "another body",
	"005375 a000 005370 45 005375 a000":       "another body",
	"005370 45 005370 45":                     "same kind",
	"005377 f0 00000005 ffffffff 40":          "take up no bytes",
	"005377 c1 07 02 c1 03 02 45 40 40":       "map key",
	"005374 c1 0c 02 40 f000000005ffffffff45": "take up no bytes",
}

func TestMalformed(t *testing.T) {
	for raw, problem := range malformedCases {
		_, err := codec.Parse(wire(raw), 0)
		t.Run(raw, func(t *testing.T) { wantError(t, err, problem) })
	}
}

func TestSmallArraysCannotAddUpToABomb(t *testing.T) {
	raw := binary.BigEndian.AppendUint32(wire("005377 f0"), 5+3*1000)
	raw = append(append(raw, wire("000003e8 e0")...), bytes.Repeat(wire("02 ff 40"), 1000)...)
	_, err := codec.Parse(raw, 0)
	wantError(t, err, "take up no bytes")
}

func TestNestingLimit(t *testing.T) {
	raw := marshal(&amqp.Message{Value: []any{[]any{[]any{true}}}})
	if _, err := codec.Parse(raw, 3); err != nil {
		t.Error(err)
	}
	_, err := codec.Parse(raw, 2)
	wantError(t, err, "more than 2 deep")
}

func typical() []byte {
	return marshal(&amqp.Message{
		Header:                &amqp.MessageHeader{Durable: true},
		Annotations:           amqp.Annotations{"x-exchange": "", "x-routing-key": "prices"},
		Properties:            &amqp.MessageProperties{MessageID: "m1", ContentType: new("application/json")},
		ApplicationProperties: map[string]any{"symbol": "ACME", "sequence": 7},
		Data:                  [][]byte{bytes.Repeat([]byte("x"), 256)},
	})
}

func TestHotPathAllocatesOnlyItsResult(t *testing.T) {
	raw := typical()
	var m codec.Message
	if n := testing.AllocsPerRun(10, func() {
		m = must(codec.Parse(raw, 0))
		if _, bodyType, _, _ := m.Body(); bodyType != pb.Type_TYPE_STRING || m.Property("absent") != nil {
			t.Error("misread")
		}
	}); n != 0 {
		t.Errorf("Parse and Body allocate %v times", n)
	}
	if n := testing.AllocsPerRun(10, func() { m.Property("symbol") }); n > 2 {
		t.Errorf("a text property allocates %v times", n)
	}
}

func BenchmarkHotPath(b *testing.B) {
	raw := typical()
	for b.Loop() {
		m := must(codec.Parse(raw, 0))
		if _, _, _, err := m.Body(); err != nil || m.Property("symbol") == nil {
			b.Fatal(err)
		}
	}
}

func document(depth int) *rapid.Generator[any] {
	choices := []*rapid.Generator[any]{
		rapid.Just[any](nil), rapid.Bool().AsAny(), rapid.Int64().AsAny(), rapid.Uint64().AsAny(), rapid.Int16().AsAny(),
		rapid.StringMatching(`[a-z"\\\né東😀]*`).AsAny(), rapid.SliceOfN(rapid.Uint64(), 1, 4).AsAny(), rapid.Float64Range(1e-6, math.MaxFloat32).AsAny(),
	}
	if depth > 0 {
		inner := document(depth - 1)
		choices = append(choices, rapid.SliceOfN(inner, 1, 4).AsAny(), rapid.MapOfN(rapid.StringMatching(`[a-z"é]*`), inner, 1, 1).AsAny())
	}
	return rapid.OneOf(choices...)
}

func TestBodiesReadAsTheirJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := []any{document(3).Draw(t, "value")}
		body, _, _, err := parse(t, marshal(&amqp.Message{Value: sent})).Body()
		if want := must(json.Marshal(sent)); err != nil || !bytes.Equal(body, want) {
			t.Fatalf("got %s (%v), want %s", body, err, want)
		}
	})
}

// checkAnyBytes holds whatever Parse lets through to the promises of the package.
func checkAnyBytes(t rapid.TB, raw []byte) {
	m, err := codec.Parse(raw, 0)
	if err != nil {
		return
	}
	body, bodyType, _, err := m.Body()
	if err == nil && bodyType != pb.Type_TYPE_BINARY && !utf8.Valid(body) || bodyType == pb.Type_TYPE_JSON && !json.Valid(body) {
		t.Fatalf("%x gives the invalid %v body %q", raw, bodyType, body)
	}
	if len(body) > 40*(len(raw)+4096) {
		t.Fatalf("%d bytes grew to %d", len(raw), len(body))
	}
	metadata := m.Metadata(pb.AllSections)
	if _, err := proto.Marshal(metadata); err != nil {
		t.Fatalf("the metadata of %x cannot cross to a plugin: %v", raw, err)
	}
	for name, v := range metadata.Properties {
		if !proto.Equal(v, m.Property(name)) {
			t.Fatalf("Property and Metadata differ on %q in %x", name, raw)
		}
	}
	annotated, err := codec.Annotate(raw, values(map[string]any{"x-test": 1}))
	if err != nil {
		t.Fatalf("annotating %x: %v", raw, err)
	}
	// It may have lost bytes that its arrays of no width were allowed for.
	if after, err := codec.Parse(annotated, 0); len(annotated) >= len(raw) && (err != nil || after.Annotation("x-test").GetInt64() != 1) {
		t.Fatalf("annotating %x gave %x: %v", raw, annotated, err)
	}
}

func corpus() [][]byte {
	all := [][]byte{typical()}
	for _, c := range typeCases {
		all = append(all, withProperty(wire(c.encoded)))
	}
	return all
}

func TestDamagedMessages(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		raw := bytes.Clone(rapid.SampledFrom(corpus()).Draw(t, "message"))
		for range rapid.IntRange(0, 3).Draw(t, "changes") {
			raw[rapid.IntRange(0, len(raw)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		}
		checkAnyBytes(t, raw)
	})
}

func FuzzParse(f *testing.F) {
	for _, raw := range corpus() {
		f.Add(raw)
	}
	for raw := range malformedCases {
		f.Add(wire(raw))
	}
	f.Fuzz(func(t *testing.T, raw []byte) { checkAnyBytes(t, raw) })
}
