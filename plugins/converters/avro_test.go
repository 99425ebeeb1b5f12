package converters

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"math/big"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/avro"
	"pgregory.net/rapid"
)

const orderAvro = `{"type":"record","name":"Order","namespace":"shop","fields":[
	{"name":"id","type":"long"},
	{"name":"state","type":{"type":"enum","name":"State","symbols":["NEW","PAID"]}},
	{"name":"was","type":{"type":"array","items":"State"}},
	{"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
	{"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}},
	{"name":"day","type":{"type":"int","logicalType":"date"}},
	{"name":"code","type":{"type":"fixed","name":"other.Code","size":1}},
	{"name":"weight","type":"float"},
	{"name":"ratio","type":"double"},
	{"name":"flags","type":{"type":"map","values":"boolean"}},
	{"name":"next","type":["null","shop.Order","other.Code"]}]}`

func TestAvro(t *testing.T) {
	at := time.Date(2024, 2, 1, 3, 4, 5, 6e6, time.UTC)
	body, err := avro.MustParse(orderAvro).Encode(map[string]any{
		"id": int64(math.MaxInt64), "state": "PAID", "was": []string{"NEW", "NEW"}, "price": big.NewRat(-25, 2), "at": at, "day": at,
		"code": []byte{0xff}, "weight": float32(0.1), "ratio": math.NaN(), "flags": map[string]bool{"é": true}, "next": nil,
	})
	check(t, err)
	const want = `{"id":9223372036854775807,"state":"PAID","was":["NEW","NEW"],"price":-12.50,"at":"2024-02-01T03:04:05.006Z",` +
		`"day":"2024-02-01","code":"/w==","weight":0.1,"ratio":"NaN","flags":{"é":true},"next":null}`
	converter := use(t, "$Avro_to_JSON", schemaFile(t, "a.avsc", orderAvro, ""))
	expect(t, converter, raw(string(body)), want)
	expect(t, converter, raw(string(body)+"x"), "error: left over")
	for n := range body {
		expect(t, converter, raw(string(body[:n])), "error: does not fit")
	}
	link := string(body[:len(body)-1]) + "\x02"
	expect(t, converter, raw(strings.Repeat(link, 300)), "error: host.limits.nestingDepth")
	expect(t, use(t, "$Avro_to_JSON", schemaFile(t, "a.avsc", orderAvro, `,"headerBytes":5`)), raw("\x00\x00\x00\x00\x07"+string(body)), want)
	refused(t, "$Avro_to_JSON", schemaFile(t, "a.avsc", `"Nothing"`, ""), "schemaFile")
}

func TestAvroStopsEndlessNulls(t *testing.T) {
	smallLimits(t)
	converter := use(t, "$Avro_to_JSON", schemaFile(t, "a.avsc", `{"type":"array","items":"null"}`, ""))
	expect(t, converter, raw("\x03\x00\x02\x00"), "[null,null,null]")
	for _, count := range []int64{math.MaxInt64, math.MinInt64} {
		expect(t, converter, raw(string(binary.AppendVarint(nil, count))+"\x00"), "error: host.limits.messageBytes")
	}
}

func TestAvroReadsWhatTheLibraryWrites(t *testing.T) {
	const schema = `{"type":"map","values":{"type":"array","items":["null","long"]}}`
	converter, writer := use(t, "$Avro_to_JSON", schemaFile(t, "a.avsc", schema, "")), avro.MustParse(schema)
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.MapOf(rapid.String(), rapid.SliceOf(rapid.Ptr(rapid.Int64(), true))).Draw(t, "datum")
		body, err := writer.Encode(want)
		if err != nil {
			t.Fatal(err)
		}
		var got map[string][]*int64
		if err := json.Unmarshal([]byte(converter.One(raw(string(body))).Body), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %v, %v", got, err)
		}
	})
}

func TestAvroDecimalsAgreeWithTheLibrary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		unscaled, scale := rapid.SliceOfN(rapid.Byte(), 0, 20).Draw(t, "unscaled"), rapid.IntRange(0, 40).Draw(t, "scale")
		if got, want := string(appendDecimal(nil, unscaled, scale)), avro.RatFromBytes(unscaled, scale).FloatString(scale); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}
