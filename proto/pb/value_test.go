package pb_test

import (
	"encoding/json"
	"math"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// valueOf gives a value as it arrives in another process.
func valueOf(t rapid.TB, native any) *pb.Value {
	t.Helper()
	sent, err := pb.ValueOf(native)
	if err != nil {
		t.Fatal(err)
	}
	encoded, err := proto.Marshal(sent)
	if err != nil {
		t.Fatal(err)
	}
	var arrived pb.Value
	if err := proto.Unmarshal(encoded, &arrived); err != nil {
		t.Fatal(err)
	}
	return &arrived
}

func TestValuesKeepTheirType(t *testing.T) {
	for _, c := range []struct {
		native       any
		format, json string
	}{
		{nil, "", `null`},
		{"7", "7", `"7"`},
		{false, "false", `false`},
		{int8(-128), "-128", `-128`},
		{int16(-2), "-2", `-2`},
		{int32(0), "0", `0`},
		{int64(1<<53 + 1), "9007199254740993", `9007199254740993`},
		{uint8(255), "255", `255`},
		{uint16(65535), "65535", `65535`},
		{uint32(1), "1", `1`},
		{uint64(math.MaxUint64), "18446744073709551615", `18446744073709551615`},
		{float32(0.1), "0.1", `0.1`},
		{1e20, "100000000000000000000", `100000000000000000000`},
		{1e21, "1e+21", `1e+21`},
		{math.Inf(-1), "-Infinity", `"-Infinity"`},
		{[]byte{0xd7, 0x6d, 0xf8}, "1234", `"1234"`},
		{time.UnixMilli(1700000000123).UTC(), "2023-11-14T22:13:20.123Z", `"2023-11-14T22:13:20.123Z"`},
		{uuid.UUID{0xab}, "ab000000-0000-0000-0000-000000000000", `"ab000000-0000-0000-0000-000000000000"`},
		{pb.Decimal("-12.50"), "-12.50", `-12.50`},
		{pb.Decimal("NaN"), "NaN", `"NaN"`},
		{json.RawMessage(`{"a":[1]}`), `{"a":[1]}`, `{"a":[1]}`},
	} {
		v := valueOf(t, c.native)
		text, err := json.Marshal(v)
		if !reflect.DeepEqual(v.Native(), c.native) || v.Format() != c.format || string(text) != c.json {
			t.Errorf("%#v gives %#v, %q and %s (%v)", c.native, v.Native(), v.Format(), text, err)
		}
	}
}

func TestValuesThatAreConverted(t *testing.T) {
	for native, want := range map[any]any{
		7:                                   int64(7),
		"a\xffb":                            "a\uFFFDb",
		json.Number("-9007199254740993"):    int64(-9007199254740993),
		json.Number("18446744073709551615"): uint64(math.MaxUint64),
		json.Number("1.5"):                  1.5,
	} {
		if got := valueOf(t, native).Native(); got != want {
			t.Errorf("%#v gives %#v, want %#v", native, got, want)
		}
	}
	for _, native := range []any{func() {}, json.Number("1e999")} {
		if v, err := pb.ValueOf(native); err == nil {
			t.Errorf("a %T gives %v, want an error", native, v)
		}
	}
}

func TestMissingValueReadsAsNull(t *testing.T) {
	var missing *pb.Value
	if text, err := missing.MarshalJSON(); missing.Native() != nil || missing.Format() != "" || string(text) != "null" {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestFloatsAreExactInJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := rapid.Float64().Draw(t, "f")
		text, _ := valueOf(t, f).MarshalJSON()
		if got, err := strconv.ParseFloat(string(text), 64); err != nil || got != f || !json.Valid(text) {
			t.Fatalf("%v is written as %s", f, text)
		}
	})
}
