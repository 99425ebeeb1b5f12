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
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/sourcecontextpb"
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

const orderProto = `syntax = "proto3"; package shop; import "google/protobuf/timestamp.proto";
	message Order { int64 order_id = 1; google.protobuf.Timestamp at = 2; repeated Order parts = 3; }`

func TestProtobuf(t *testing.T) {
	smallLimits(t)
	converter := use(t, "$Protobuf_to_JSON", schemaFile(t, "a.proto", orderProto, ""))
	deep := ""
	for range 11 {
		deep = "\x1a" + string(rune(len(deep))) + deep
	}
	for body, want := range map[string]string{
		"\x08\xff\xff\xff\xff\xff\xff\xff\xff\x7f\x12\x02\x08\x01": `{"orderId":"9223372036854775807","at":"1970-01-01T00:00:01Z","parts":[]}`,
		"":                               `{"orderId":"0","parts":[]}`,
		"\x12\x05":                       "error: not a shop.Order",
		"\x78\x01":                       "error: no field of shop.Order",
		deep:                             "error: host.limits.nestingDepth",
		strings.Repeat("\x1a\x00", 4000): "error: host.limits.messageBytes",
	} {
		expect(t, converter, raw(body), want)
	}
	refused(t, "$Protobuf_to_JSON", schemaFile(t, "a.proto", orderProto, `,"messageType":"Order"`), "shop.Order")
	refused(t, "$Protobuf_to_JSON", schemaFile(t, "a.proto", "message {", ""), "a.proto:1")
	refused(t, "$Protobuf_to_JSON", schemaFile(t, "a.txt", orderProto, ""), "descriptor set")
}

func TestProtobufFromADescriptorSet(t *testing.T) {
	file := protodesc.ToFileDescriptorProto(sourcecontextpb.File_google_protobuf_source_context_proto)
	set, err := proto.Marshal(&descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{file}})
	check(t, err)
	converter := use(t, "$Protobuf_to_JSON", schemaFile(t, "a.binpb", string(set), `,"protoNames":true`))
	expect(t, converter, raw("\x0a\x01a"), `{"file_name":"a"}`)
}
