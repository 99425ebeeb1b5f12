package codec_test

import (
	"bytes"
	"encoding/json"
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// received gives a message as an independent decoder reads it.
func received(t rapid.TB, m *pb.Message) *amqp.Message {
	t.Helper()
	raw, err := codec.Encode(m)
	if err != nil {
		t.Fatal(err)
	}
	var got amqp.Message
	if err := got.UnmarshalBinary(raw); err != nil {
		t.Fatalf("go-amqp cannot read %x: %v", raw, err)
	}
	return &got
}

func withFields(fields map[string]any) *pb.Message {
	return &pb.Message{Metadata: &pb.Metadata{Fields: values(fields)}}
}

func TestEncodeBodies(t *testing.T) {
	header := &amqp.MessageHeader{Durable: true, Priority: 4}
	for _, c := range []struct {
		bodyType pb.Type
		body     string
		want     amqp.Message
	}{
		{pb.Type_TYPE_STRING, "hé", amqp.Message{Value: "hé"}},
		{pb.Type_TYPE_INT64, "9007199254740993", amqp.Message{Value: int64(9007199254740993)}},
		{pb.Type_TYPE_DOUBLE, "1.5", amqp.Message{Value: 1.5}},
		{pb.Type_TYPE_BINARY, "\xff", amqp.Message{Data: [][]byte{{0xff}}}},
		{pb.Type_TYPE_UNSPECIFIED, "", amqp.Message{Data: [][]byte{{}}}},
		{pb.Type_TYPE_JSON, "{}", amqp.Message{Data: [][]byte{[]byte("{}")}, Properties: &amqp.MessageProperties{ContentType: new("application/json")}}},
	} {
		c.want.Header = header
		if got := received(t, &pb.Message{Type: c.bodyType, Body: []byte(c.body)}); !reflect.DeepEqual(got, &c.want) {
			t.Errorf("%v: got %+v, want %+v", c.bodyType, got, c.want)
		}
	}
}

func TestEncodeFields(t *testing.T) {
	at := time.UnixMilli(1700000000123)
	got := received(t, withFields(map[string]any{
		"durable": "false", "priority": 9.0, "ttl": int64(math.MaxInt64), "deliveryCount": 3, "messageId": 42, "userId": "ann",
		"to": "a", "subject": 7, "replyTo": "b", "correlationId": uuid.UUID{1}, "contentEncoding": "gzip",
		"absoluteExpiryTime": "2023-11-14T23:13:20.123+01:00", "creationTime": at, "groupId": "s1", "groupSequence": -1, "replyToGroupId": "s2",
	}))
	if want := (amqp.MessageHeader{Priority: 9, TTL: math.MaxUint32 * time.Millisecond}); *got.Header != want {
		t.Errorf("got the header %+v, want %+v", *got.Header, want)
	}
	want := &amqp.MessageProperties{
		MessageID: uint64(42), UserID: []byte("ann"), To: new("a"), Subject: new("7"), ReplyTo: new("b"), CorrelationID: amqp.UUID{1},
		ContentEncoding: new("gzip"), AbsoluteExpiryTime: &at, CreationTime: &at, GroupID: new("s1"),
		GroupSequence: new(uint32(math.MaxUint32)), ReplyToGroupID: new("s2"),
	}
	if !reflect.DeepEqual(got.Properties, want) {
		t.Errorf("got %s, want %s", must(json.Marshal(got.Properties)), must(json.Marshal(want)))
	}
}

func TestIDsKeepTheirType(t *testing.T) {
	for _, id := range []any{"42", uint64(42), []byte("42"), amqp.UUID{4, 2}} {
		request := parse(t, marshal(&amqp.Message{Properties: &amqp.MessageProperties{CorrelationID: id}}))
		if got := received(t, &pb.Message{Metadata: request.Metadata(pb.AllSections)}).Properties.CorrelationID; !reflect.DeepEqual(got, id) {
			t.Errorf("%#v came back as %#v", id, got)
		}
	}
}

func TestEncodeLeavesOutWhatWouldMislead(t *testing.T) {
	got := received(t, &pb.Message{Type: pb.Type_TYPE_JSON, Body: []byte("{}"), Metadata: &pb.Metadata{
		Annotations: values(map[string]any{"foo": 1, "x-kept": "yes", "x-cc": []string{"q"}, "x-delivery-count": 3, "x-opt-jms-msg-type": int8(2)}),
		Properties:  values(map[string]any{"list": []int{1, 2}}),
		Headers:     values(map[string]any{"JMSType": "t"}),
	}})
	if !reflect.DeepEqual(got.Annotations, amqp.Annotations{"x-kept": "yes"}) || !reflect.DeepEqual(got.ApplicationProperties, map[string]any{"list": "[1,2]"}) {
		t.Errorf("got the annotations %v and the properties %v", got.Annotations, got.ApplicationProperties)
	}
}

func TestEncodeErrors(t *testing.T) {
	property := func(v *pb.Value) *pb.Message {
		return &pb.Message{Metadata: &pb.Metadata{Properties: map[string]*pb.Value{"p": v}}}
	}
	for problem, m := range map[string]*pb.Message{
		`no field "colour"`:                    withFields(map[string]any{"colour": 1}),
		"priority cannot be sent: 256 is not":  withFields(map[string]any{"priority": 256}),
		`"soon" is not a time`:                 withFields(map[string]any{"creationTime": "soon"}),
		`"long" is not a number of millisecon`: withFields(map[string]any{"ttl": "long"}),
		"messageId cannot be sent: it cannot":  withFields(map[string]any{"messageId": []int{1}}),
		"not true or false":                    withFields(map[string]any{"durable": "yes"}),
		`"p" cannot be sent: a uuid has 16`:    property(&pb.Value{Kind: &pb.Value_Uuid{Uuid: []byte{1}}}),
		"does not fit an AMQP decimal":         property(must(pb.ValueOf(pb.Decimal("1E+9999")))),
		"not a decimal":                        property(must(pb.ValueOf(pb.Decimal("1,5")))),
		"must be ASCII":                        {ContentType: "tëxt"},
		"must be UTF-8":                        {Type: pb.Type_TYPE_STRING, Body: []byte{0xff}},
		"not a 64-bit integer":                 {Type: pb.Type_TYPE_INT64, Body: []byte("1.5")},
	} {
		_, err := codec.Encode(m)
		wantError(t, err, problem)
	}
}

func TestPropertiesRoundTrip(t *testing.T) {
	simple := rapid.OneOf(
		rapid.Just[any](nil), rapid.Bool().AsAny(), rapid.StringN(0, 300, -1).AsAny(), rapid.SliceOfN(rapid.Byte(), 1, 300).AsAny(),
		rapid.Int8().AsAny(), rapid.Int16().AsAny(), rapid.Int32().AsAny(), rapid.Int64().AsAny(), rapid.Float32().AsAny(),
		rapid.Uint8().AsAny(), rapid.Uint16().AsAny(), rapid.Uint32().AsAny(), rapid.Uint64().AsAny(), rapid.Float64().AsAny(),
	)
	rapid.Check(t, func(t *rapid.T) {
		natives := rapid.MapOfN(rapid.String(), simple, 1, 20).Draw(t, "properties")
		sent := &pb.Metadata{Properties: values(natives)}
		if got := received(t, &pb.Message{Metadata: sent}).ApplicationProperties; !reflect.DeepEqual(got, natives) {
			t.Fatalf("go-amqp read %v", got)
		}
		got := parse(t, marshal(&amqp.Message{ApplicationProperties: natives})).Metadata(pb.AllSections)
		if !proto.Equal(got, sent) {
			t.Fatalf("what go-amqp wrote reads as %v", got)
		}
	})
}

func TestDecimalsRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{4, 8, 16}).Draw(t, "size")
		code := map[int]byte{4: 0x74, 8: 0x84, 16: 0x94}[size]
		first := parse(t, withProperty(append([]byte{code}, rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "bits")...)))
		second := parse(t, must(codec.Encode(&pb.Message{Metadata: first.Metadata(pb.AllSections)})))
		if a, b := first.Property("p").GetDecimal(), second.Property("p").GetDecimal(); a != b || a == "" {
			t.Fatalf("%q came back as %q", a, b)
		}
	})
}

func TestRewriteKeepsOtherBytes(t *testing.T) {
	const tail = "005374 c1 09 02 a101'p' 73 00000041 005375 a0 01 'a' 005375 a0 01 'b' 005378 c1 01 00"
	raw := wire("005370 c0 06 03 42 5001 5209 005371 c1 01 00 005372 c1 11 04 a303'x-a' 41 a303'x-b' 7400000001" +
		"005373 d0 00000009 00000002 5307 a001'u'" + tail)
	got := must(parse(t, raw).Rewrite(codec.Edit{
		Fields:      map[string]*pb.Value{"durable": pb.Text("true"), "ttl": nil, "userId": nil},
		Annotations: map[string]*pb.Value{"x-a": nil, "x-c": pb.Text("c")},
	}))
	want := wire("005370 c0 04 02 41 5001 005372 c1 13 04 a303'x-b' 7400000001 a303'x-c' a101'c' 005373 c0 03 01 5307" + tail)
	if !bytes.Equal(got, want) {
		t.Errorf("got  %x\nwant %x", got, want)
	}
}

func TestDigestIgnoresWhatBrokersChange(t *testing.T) {
	for _, bare := range []string{"005377 a1 01 'a'", "005377 ff"} {
		plain := codec.Digest(wire(bare))
		if plain != codec.Digest(wire("005370 c0 02 01 41 005372 c1 01 00"+bare)) || plain == codec.Digest(wire("005377 a1 01 'b'")) {
			t.Errorf("the digest of %s does not follow its bare message", bare)
		}
	}
}
