package sdk

import (
	"cmp"
	"context"

	"github.com/google/uuid"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Type says how to read a body. The type at the end of a chain is the type of the topic.
type Type = pb.Type

// A message from the broker starts as String (text), Binary (other bytes) or JSON (an AMQP map, list, number or null).
const (
	String = pb.Type_TYPE_STRING // UTF-8 text
	JSON   = pb.Type_TYPE_JSON   // one JSON document
	Int64  = pb.Type_TYPE_INT64  // an integer as decimal text
	Double = pb.Type_TYPE_DOUBLE // a finite number as JSON writes it
	Binary = pb.Type_TYPE_BINARY // any bytes
)

// Message is one message. A converter changes it in place.
type Message struct {
	Body        []byte
	Type        Type
	ContentType string
	// Topic is empty for a converter, and setting it overrides the topic template. For a sink it is the path of the
	// message's topic, if the service publishes one.
	Topic string

	metadata *pb.Metadata
	place                // where to get metadata that the host left out
	changed  pb.Sections // these are this message's own copies, and have to go back

	checked  checked
	removes  bool
	replaced bool
	parts    []*Message
	result   *Message
	confirm  func(context.Context) error
}

// Value is one property, annotation, field or header. Native gives it as a Go value, Format as text, and it marshals
// to exact JSON. A nil *Value is a missing one, and its methods work.
type Value = pb.Value

// UUID is an AMQP uuid.
type UUID = uuid.UUID

// Decimal is an AMQP decimal's exact digits.
type Decimal = pb.Decimal

// MessageKey names the header that is the same on every attempt at a message: what a receiver needs to spot repeats.
const MessageKey = pb.MessageKey

// Lookup finds a name as topic templates do: among the JMS headers and routingKey, then the properties, then the
// annotations.
func (m *Message) Lookup(name string) *Value {
	if v, ok := m.read(cmp.Or(pb.HeaderSection(name), pb.Properties)).GetHeaders()[name]; ok {
		return v
	}
	if v, ok := m.Properties()[name]; ok {
		return v
	}
	return m.Annotations()[name]
}

// Properties gives the application properties. Change them with SetProperty, never through the map.
func (m *Message) Properties() map[string]*Value { return m.read(pb.Properties).GetProperties() }

// Annotations gives the message annotations, to read only.
func (m *Message) Annotations() map[string]*Value { return m.read(pb.Annotations).GetAnnotations() }

// Fields gives those of the AMQP header and properties that are set: durable, priority, ttl, deliveryCount, messageId,
// userId, to, subject, replyTo, correlationId, contentEncoding, absoluteExpiryTime, creationTime, groupId,
// groupSequence and replyToGroupId. Change them with SetField, never through the map.
func (m *Message) Fields() map[string]*Value { return m.read(pb.Fields).GetFields() }

// SetProperty sets an application property; nil removes it. Strings, booleans, numbers, []byte, time.Time, UUID,
// Decimal and *Value keep their type. Anything else travels as JSON, and it panics if that cannot be written.
func (m *Message) SetProperty(name string, value any) {
	set(&m.own(pb.Properties).Properties, name, value)
}

// SetField sets one of Fields, as SetProperty does.
func (m *Message) SetField(name string, value any) { set(&m.own(pb.Fields).Fields, name, value) }

// SetKey replaces the MessageKey header, for a part that has an identity of its own.
func (m *Message) SetKey(key string) { set(&m.own(pb.Key).Headers, MessageKey, key) }

// With makes a new message that has m's type, topic and metadata, and the given body.
func (m *Message) With(body []byte) *Message {
	part := &Message{Body: body, Type: m.Type, ContentType: m.ContentType, Topic: m.Topic, removes: m.removes}
	part.inherit(m)
	return part
}

// Split makes a converter pass on parts in place of m. Make them with With. The same message has to give the same parts
// in the same order each time, since the host remembers by their index which parts an output has.
func (m *Message) Split(parts ...*Message) { m.replaced, m.parts = true, parts }

// Skip makes a converter drop m on purpose: it is settled, and goes no further.
func (m *Message) Skip() { m.Split() }

// RemoveTopic makes a converter's message remove its topic, in place of updating it. The path comes from Topic or the
// template, as usual. The message leaves the chain at once and without its body: no later converter or sink gets it.
// To pass something on as well, Split, and call this on one of the parts.
func (m *Message) RemoveTopic() { m.removes = true }

// SetResult gives a sink's answer. A service that replies uses the answer of its last sink.
func (m *Message) SetResult(result *Message) { m.result = result }

// Confirm lets a sink overlap its writes. Write starts the work and returns; wait is called once the rest of the
// batch has been started, in order, and its error is the message's outcome. It may still call SetResult.
func (m *Message) Confirm(wait func(context.Context) error) { m.confirm = wait }
