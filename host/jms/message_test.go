package jms_test

import (
	"math"
	"testing"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/jms"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func values(natives map[string]any) map[string]*pb.Value {
	all := map[string]*pb.Value{}
	for name, native := range natives {
		all[name] = must(pb.ValueOf(native))
	}
	return all
}

// delivered gives a message with exactly this metadata, which Encode would add to and filter.
func delivered(metadata *pb.Metadata) *jms.Message {
	raw := must(codec.Encode(&pb.Message{Metadata: &pb.Metadata{Properties: metadata.Properties}}))
	m := must(codec.Parse(raw, 0))
	m = must(codec.Parse(must(m.Rewrite(codec.Edit{Fields: map[string]*pb.Value{"durable": nil, "priority": nil}})), 0))
	m = must(codec.Parse(must(m.Rewrite(codec.Edit{Fields: metadata.Fields, Annotations: metadata.Annotations})), 0))
	return &jms.Message{Message: m, Source: "orders", Arrived: time.UnixMilli(1000)}
}

func TestHeaders(t *testing.T) {
	type set = map[string]any
	for _, c := range []struct {
		name                            string
		want                            any
		fields, annotations, properties set
	}{
		{name: "JMSDestination", want: "orders"},
		{name: "JMSDestination", want: "a/b é", fields: set{"to": "/queues/a%2Fb%20%C3%A9"}},
		{name: "JMSDestination", want: "eu.fr", fields: set{"to": "/exchanges/amq.topic/eu.fr"}},
		{name: "JMSDestination", want: "fanout", fields: set{"to": "/exchanges/fanout"}},
		{name: "JMSDestination", want: "50%/b", fields: set{"to": "/amq/queue/50%%2Fb"}},
		{name: "JMSDestination", want: "prices", fields: set{"to": "topic://prices"}},
		{name: "JMSDestination", want: "a/b%20", fields: set{"to": "a/b%20"}},
		{name: "JMSReplyTo"},
		{name: "JMSReplyTo", want: "rq", fields: set{"replyTo": "queue://rq"}},
		{name: "JMSMessageID"},
		{name: "JMSMessageID", want: "ID:AMQP_NO_PREFIX:abc", fields: set{"messageId": "abc"}},
		{name: "JMSMessageID", want: "ID:abc", fields: set{"messageId": "ID:abc"}},
		{name: "JMSMessageID", want: "ID:AMQP_STRING:ID:AMQP_ULONG:1", fields: set{"messageId": "ID:AMQP_ULONG:1"}},
		{name: "JMSMessageID", want: "ID:AMQP_UUID:ab000000-0000-0000-0000-000000000000", fields: set{"messageId": uuid.UUID{0xab}}},
		{name: "JMSCorrelationID", want: "abc", fields: set{"correlationId": "abc"}},
		{name: "JMSCorrelationID", want: "ID:AMQP_ULONG:42", fields: set{"correlationId": uint64(42)}},
		{name: "JMSCorrelationID", want: "ID:AMQP_BINARY:0AFF", fields: set{"correlationId": []byte{0x0a, 0xff}}},
		{name: "JMSType", want: "order", fields: set{"subject": "order"}},
		{name: "JMSPriority", want: int32(4), properties: set{"JMSPriority": 1}},
		{name: "JMSPriority", want: int32(9), fields: set{"priority": 200}},
		{name: "JMSDeliveryMode", want: "NON_PERSISTENT"},
		{name: "JMSTimestamp", want: int64(0)},
		{name: "JMSExpiration", want: int64(0)},
		{name: "JMSExpiration", want: int64(1500), fields: set{"ttl": 500}},
		{name: "JMSExpiration", want: int64(77), fields: set{"ttl": 500, "absoluteExpiryTime": 77}},
		{name: "JMSDeliveryTime", want: int64(5), fields: set{"creationTime": 5}},
		{name: "JMSDeliveryTime", want: int64(9), annotations: set{"x-opt-delivery-time": time.UnixMilli(9)}},
		{name: "JMSRedelivered", want: false},
		{name: "JMSRedelivered", want: true, fields: set{"deliveryCount": 1}},
		{name: "JMSRedelivered", want: true, annotations: set{"x-exchange": ""}},
		{name: "JMSXDeliveryCount", want: int32(1)},
		{name: "JMSXDeliveryCount", want: int32(6), fields: set{"deliveryCount": 2}, annotations: set{"x-delivery-count": 5}},
		{name: "JMSXDeliveryCount", want: int32(math.MaxInt32), annotations: set{"x-delivery-count": math.MaxInt64}},
		{name: "JMSXGroupID", want: "g", fields: set{"groupId": "g"}},
		{name: "JMSXGroupSeq", want: int32(-1), fields: set{"groupSequence": math.MaxUint32}},
		{name: "JMSXUserID", want: "ann", fields: set{"userId": "ann"}, properties: set{"JMSXUserID": "bob"}},
		{name: "JMSXUserID", want: "bob", properties: set{"JMSXUserID": "bob"}},
		{name: "JMS_AMQP_REPLY_TO_GROUP_ID", want: "g", fields: set{"replyToGroupId": "g"}},
		{name: "routingKey"},
		{name: "routingKey", want: "k", fields: set{"subject": "s"}, annotations: set{"x-routing-key": "k"}},
		{name: "routingKey", want: "first", annotations: set{"x-routing-key": "k", "x-sluice-routing-key": "first"}},
		{name: "routingKey", want: "p", fields: set{"subject": "s"}, properties: set{"routingKey": "p"}},
		{name: "routingKey", want: "s", fields: set{"subject": "s"}},
		{name: "x-a", want: "property", annotations: set{"x-a": "annotation"}, properties: set{"x-a": "property"}},
		{name: "x-a", want: "annotation", annotations: set{"x-a": "annotation"}},
	} {
		m := delivered(&pb.Metadata{Fields: values(c.fields), Annotations: values(c.annotations), Properties: values(c.properties)})
		got := m.Lookup(c.name)
		if got.Native() != c.want {
			t.Errorf("%+v: got %#v", c, got.Native())
		}
		if seen := m.Metadata(pb.AllSections).Lookup(c.name); !proto.Equal(seen, got) {
			t.Errorf("%+v: a plugin would see %v", c, seen)
		}
	}
}
