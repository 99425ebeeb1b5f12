// Package jms shows an AMQP message as a JMS client sees it: its JMS headers, and whether a message selector takes it.
package jms

import (
	"fmt"
	"math"
	"net/url"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// routingKeyHeader names the one header that is not from JMS.
const routingKeyHeader = "routingKey"

// Message is a delivered message, with what its consumer knows about it.
type Message struct {
	codec.Message
	// Source is the name of the consumer's queue or topic.
	Source  string
	Arrived time.Time
}

// Lookup finds a name among the headers, then the properties, then the annotations. It gives nil if there is none.
func (m *Message) Lookup(name string) *pb.Value {
	if v := m.header(name); v != nil {
		return v
	}
	if v := m.Property(name); v != nil {
		return v
	}
	return m.Annotation(name)
}

// Metadata decodes the sections s of what the message holds besides its body, and derives its headers if they are in s.
func (m *Message) Metadata(s pb.Sections) *pb.Metadata {
	metadata := m.Message.Metadata(s)
	if s&pb.Headers == 0 {
		return metadata
	}
	metadata.Headers = make(map[string]*pb.Value, len(headerNames))
	for _, name := range headerNames {
		if v := m.header(name); v != nil {
			metadata.Headers[name] = v
		}
	}
	return metadata
}

// Attempts counts the deliveries so far, this one included.
func (m *Message) Attempts() int {
	counted := integerOr(m.Field("deliveryCount"), 0)
	returned := integerOr(m.Annotation(codec.DeliveryCountAnnotation), 0)
	return int(min(max(counted, returned), math.MaxInt32-1)) + 1
}

var headerNames = [...]string{
	"JMSDestination", "JMSReplyTo", "JMSMessageID", "JMSCorrelationID", "JMSType", "JMSPriority", "JMSDeliveryMode",
	"JMSTimestamp", "JMSExpiration", "JMSDeliveryTime", "JMSRedelivered", "JMSXDeliveryCount", "JMSXGroupID",
	"JMSXGroupSeq", "JMSXUserID", "JMS_AMQP_REPLY_TO_GROUP_ID", routingKeyHeader,
}

// header is a switch and not a table of functions, so that m stays on its caller's stack.
func (m *Message) header(name string) *pb.Value {
	switch name {
	case "JMSDestination":
		if to := destination(m.Field("to").Format()); to != nil {
			return to
		}
		return destination(m.Source)
	case "JMSReplyTo":
		return destination(m.Field("replyTo").Format())
	case "JMSMessageID":
		return id(m.Field("messageId"), "ID:AMQP_NO_PREFIX:")
	case "JMSCorrelationID":
		return id(m.Field("correlationId"), "")
	case "JMSType":
		return m.Field("subject")
	case "JMSPriority":
		return int32Value(min(integerOr(m.Field("priority"), 4), 9))
	case "JMSDeliveryMode":
		if m.Field("durable").GetBoolean() {
			return pb.Text("PERSISTENT")
		}
		return pb.Text("NON_PERSISTENT")
	case "JMSTimestamp":
		return int64Value(m.timestamp())
	case "JMSExpiration":
		return int64Value(m.expiration())
	case "JMSDeliveryTime":
		return int64Value(integerOr(m.Annotation("x-opt-delivery-time"), m.timestamp()))
	case "JMSRedelivered":
		return &pb.Value{Kind: &pb.Value_Boolean{Boolean: m.Redelivered()}}
	case "JMSXDeliveryCount":
		return int32Value(int64(m.Attempts()))
	case "JMSXGroupID":
		return m.Field("groupId")
	case "JMSXGroupSeq":
		return int32Value(integerOr(m.Field("groupSequence"), 0))
	case "JMSXUserID":
		if user := m.Field("userId").GetBinary(); len(user) > 0 {
			return pb.Text(string(user))
		}
	case "JMS_AMQP_REPLY_TO_GROUP_ID":
		return m.Field("replyToGroupId")
	case routingKeyHeader:
		return m.routingKey()
	}
	return nil
}

// Deliveries is the least number of deliveries so far, also where the broker only marks a message as redelivered.
func (m *Message) Deliveries() int {
	switch {
	case m.FirstAcquirer():
		return 1
	case m.Redelivered():
		return max(m.Attempts(), 2)
	}
	return 1
}

// Redelivered trusts first-acquirer only from RabbitMQ 4, whose classic queues count nothing. Other brokers never set it.
func (m *Message) Redelivered() bool {
	return m.Attempts() > 1 || !m.FirstAcquirer() && m.Annotation("x-exchange") != nil
}

func (m *Message) timestamp() int64 { return integerOr(m.Field("creationTime"), 0) }

func (m *Message) expiration() int64 {
	if at := integerOr(m.Field("absoluteExpiryTime"), 0); at != 0 {
		return at
	}
	if ttl := integerOr(m.Field("ttl"), 0); ttl != 0 {
		return m.Arrived.UnixMilli() + ttl
	}
	return 0
}

// routingKey prefers the key that a resent dead letter first had. RabbitMQ 3 gives the key as the subject.
func (m *Message) routingKey() *pb.Value {
	for _, name := range [...]string{codec.RoutingKeyAnnotation, "x-routing-key"} {
		if key := m.Annotation(name); key != nil {
			return key
		}
	}
	if key := m.Property(routingKeyHeader); key != nil {
		return key
	}
	return m.Field("subject")
}

// addressForms are the prefixes that brokers put before a name. RabbitMQ 4 escapes what follows.
var addressForms = [...]struct {
	prefix            string
	escaped, exchange bool
}{
	{"queue://", false, false},
	{"topic://", false, false},
	{"temp-queue://", false, false},
	{"temp-topic://", false, false},
	{"/queues/", true, false},
	{"/exchanges/", true, true},
	{"/amq/queue/", false, false},
	{"/queue/", false, false},
	{"/topic/", false, false},
	{"/exchange/", false, true},
}

// destination gives the bare name in an address. That of an exchange is its routing key, or else the exchange's own.
func destination(address string) *pb.Value {
	for _, form := range addressForms {
		name, found := strings.CutPrefix(address, form.prefix)
		if !found {
			continue
		}
		if exchange, key, _ := strings.Cut(name, "/"); form.exchange && key != "" {
			name = key
		} else if form.exchange {
			name = exchange
		}
		if !form.escaped {
			address = strings.ReplaceAll(name, "%2F", "/") // the one escape that RabbitMQ 3 knows
		} else if unescaped, err := url.PathUnescape(name); err == nil {
			address = unescaped
		} else {
			address = name
		}
		break
	}
	if address == "" {
		return nil
	}
	return pb.Text(address)
}

var idMarkers = [...]string{"ID:AMQP_UUID:", "ID:AMQP_ULONG:", "ID:AMQP_BINARY:", "ID:AMQP_STRING:", "ID:AMQP_NO_PREFIX:"}

// id writes an id as Qpid JMS does. Text that does not start with "ID:" gets plainPrefix.
func id(v *pb.Value, plainPrefix string) *pb.Value {
	switch k := v.GetKind().(type) {
	case nil:
		return nil
	case *pb.Value_Uuid:
		return pb.Text("ID:AMQP_UUID:" + v.Format())
	case *pb.Value_Uint64:
		return pb.Text("ID:AMQP_ULONG:" + v.Format())
	case *pb.Value_Binary:
		return pb.Text(fmt.Sprintf("ID:AMQP_BINARY:%X", k.Binary))
	}
	text := v.Format()
	if !strings.HasPrefix(text, "ID:") {
		return pb.Text(plainPrefix + text)
	}
	for _, marker := range idMarkers {
		if strings.HasPrefix(text, marker) {
			return pb.Text("ID:AMQP_STRING:" + text)
		}
	}
	return v
}

func integerOr(v *pb.Value, otherwise int64) int64 {
	if n, ok := codec.Integer(v); ok {
		return n
	}
	return otherwise
}

func int32Value(n int64) *pb.Value { return &pb.Value{Kind: &pb.Value_Int32{Int32: int32(n)}} }
func int64Value(n int64) *pb.Value { return &pb.Value{Kind: &pb.Value_Int64{Int64: n}} }
