package converters

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/sourcecontextpb"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/sdk"
)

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

func TestProtobufMaps(t *testing.T) {
	converter := use(t, "$Protobuf_to_JSON", schemaFile(t, "a.proto", `syntax = "proto3"; message M { map<sint32, bool> m = 1; }`, ""))
	expect(t, converter, raw("\x0a\x04\x10\x01\x08\x14\x0a\x00\x0a\x02\x08\x01"), `{"m":{"-1":false,"0":false,"10":true}}`)
	expect(t, converter, raw("\x0a\x02\x10\x01\x0a\x00"), `{"m":{"0":false}}`)
	expect(t, converter, raw("\x0a\x04\x08\x01\x0a\x00"), "error: not a M")
}

func TestProtobufFromADescriptorSet(t *testing.T) {
	file := protodesc.ToFileDescriptorProto(sourcecontextpb.File_google_protobuf_source_context_proto)
	set, err := proto.Marshal(&descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{file}})
	check(t, err)
	converter := use(t, "$Protobuf_to_JSON", schemaFile(t, "a.binpb", string(set), `,"protoNames":true`))
	expect(t, converter, raw("\x0a\x01a"), `{"file_name":"a"}`)
}

// protoSchemas have every kind and shape of field.
var protoSchemas = []string{`syntax = "proto3";
	import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
	import "google/protobuf/struct.proto"; import "google/protobuf/wrappers.proto";
	message All {
		enum E { option allow_alias = true; ZERO = 0; ONE = 1; UNO = 1; MINUS = -1; }
		sint32 last_first = 100; int32 a = 1; int64 b = 2; uint32 c = 3; uint64 d = 4; sint64 e = 5; fixed32 f = 6;
		fixed64 g = 7; sfixed32 h = 8; sfixed64 i = 9; float j = 10; double k = 11; bool l = 12; string m = 13;
		bytes n = 14; E o = 15 [json_name = "\"é"]; All p = 16; optional int32 q = 17;
		oneof choice { string r = 18; All s = 19; google.protobuf.NullValue t = 20; }
		repeated All u = 21; repeated sint32 v = 22; repeated double w = 23; repeated string x = 24; repeated E y = 25;
		map<string, All> z = 26; map<int32, E> aa = 27; map<uint64, string> ab = 28; map<bool, float> ac = 29;
		google.protobuf.Timestamp ad = 30; google.protobuf.Duration ae = 31; google.protobuf.Struct af = 32;
		google.protobuf.Int64Value ag = 33; repeated google.protobuf.StringValue ah = 34;
	}`, `syntax = "proto2";
	message All {
		enum E { ONE = 1; TWO = 2; }
		message Strict { required int32 a = 1; optional string b = 2 [default = "x"]; }
		message Open { optional int32 a = 1; extensions 2 to 9; }
		extend Open { optional int32 more = 2; }
		optional int32 a = 1 [default = 7]; optional E b = 2; optional Strict c = 3; repeated Open d = 4;
		repeated group G = 5 { optional int32 a = 1; } repeated fixed32 e = 6; optional All f = 7;
		map<sint64, Strict> h = 8;
	}`}

func protoConverters(t testing.TB) (all []*protobufToJSON) {
	for i, schema := range protoSchemas {
		parameters := protobufParameters{ProtoNames: i > 0}
		check(t, json.Unmarshal([]byte(schemaFile(t, "a.proto", schema, "")), &parameters))
		converter, err := hostLimits().newProtobuf(t.Context(), parameters)
		check(t, err)
		all = append(all, converter)
	}
	return all
}

func agreesWithProtojson(t testing.TB, p *protobufToJSON, body []byte) error {
	library, m := protoWriter{protobufToJSON: p, limit: p.output(body)}, &sdk.Message{Body: body}
	want, got := library.throughLibrary(p.root.descriptor, body, 1), p.Convert(t.Context(), m)
	if (got == nil) != (want == nil) || got == nil && string(m.Body) != string(library.out) {
		return fmt.Errorf("%q:\n got %s\nwant %s\n%w", body, m.Body, library.out, errors.Join(got, want))
	}
	return nil
}

// drawProto makes a message that mostly fits its layout.
func drawProto(t *rapid.T, layout *protoLayout, levels int) (data []byte) {
	numbers := rapid.OneOf(rapid.Uint64(), rapid.SampledFrom([]uint64{0, 1, 120e6, 1e3, 1 << 31, 1 << 63, math.MaxUint64, 0x7ff << 52}))
	appendNumber := func(b []byte, wire protowire.Type) []byte {
		switch n := numbers.Draw(t, "number"); wire {
		case protowire.Fixed32Type:
			return protowire.AppendFixed32(b, uint32(n))
		case protowire.Fixed64Type:
			return protowire.AppendFixed64(b, n)
		default:
			return protowire.AppendVarint(b, n)
		}
	}
	for range rapid.IntRange(0, min(len(layout.fields), 5)).Draw(t, "fields") {
		i := int(rapid.Uint32().Draw(t, "field")*2654435761>>8) % len(layout.fields) // spread, as rapid favours the small
		f, number := layout.fields[i], layout.descriptor.Fields().Get(i).Number()
		for range 1 + min(int(f.shape), 1)*rapid.IntRange(0, 2).Draw(t, "repeats") {
			var content []byte
			switch oddity := rapid.IntRange(0, 40).Draw(t, "oddity"); {
			case oddity == 21:
				data = appendNumber(protowire.AppendTag(data, number+1, protowire.VarintType), protowire.VarintType)
				continue
			case oddity == 22:
				content = rapid.SliceOfN(rapid.Byte(), 0, 3).Draw(t, "bytes")
			case f.kind == protoreflect.GroupKind:
				data = protowire.AppendTag(protowire.AppendTag(data, number, protowire.StartGroupType), number, protowire.EndGroupType)
				continue
			case f.message != nil && levels > 0:
				content = drawProto(t, f.message, levels-1)
			case f.message != nil:
			case f.wire == protowire.BytesType:
				content = []byte(rapid.StringN(0, 2, -1).Draw(t, "text"))
			case f.shape == listShape && oddity%2 == 0:
				content = appendNumber(appendNumber(nil, f.wire), f.wire)
			default:
				data = appendNumber(protowire.AppendTag(data, number, f.wire), f.wire)
				continue
			}
			data = protowire.AppendBytes(protowire.AppendTag(data, number, protowire.BytesType), content)
		}
	}
	return data
}

func TestProtobufAgreesWithProtojson(t *testing.T) {
	for _, converter := range protoConverters(t) {
		rapid.Check(t, func(r *rapid.T) {
			for range 10 {
				if err := agreesWithProtojson(t, converter, drawProto(r, converter.root, 3)); err != nil {
					r.Fatal(err)
				}
			}
		})
	}
}

func FuzzProtobuf(f *testing.F) {
	converters := protoConverters(f)
	f.Add([]byte("\x08\x01\xf2\x01\x04\x08\x01\x10\x0a\xd2\x01\x05\x0a\x01a\x12\x00"))
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, converter := range converters {
			check(t, agreesWithProtojson(t, converter, body))
		}
	})
}
