package codec

import (
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Annotations that describe one journey of a message, and would mislead on another.
const (
	// DeliveryCountAnnotation is where RabbitMQ's quorum queues count returns.
	DeliveryCountAnnotation = "x-delivery-count"
	// CopyToAnnotation makes RabbitMQ route a message by further keys, each time it is sent.
	CopyToAnnotation = "x-cc"
	// RoutingKeyAnnotation keeps a message's first routing key through a dead letter queue.
	RoutingKeyAnnotation = "x-sluice-routing-key"
	// These stay on a dead letter when it is resent: when it was set aside, when it first had its turn to be published,
	// and which outputs have it.
	SetAsideAnnotation = "x-sluice-time"
	TurnAnnotation     = "x-sluice-turn"
	ProgressAnnotation = "x-sluice-progress"
)

var defaultFields = map[string]*pb.Value{
	"durable":  {Kind: &pb.Value_Boolean{Boolean: true}},
	"priority": {Kind: &pb.Value_Uint8{Uint8: 4}},
}

// Encode writes a message to be sent. It is durable and has priority 4 unless its fields say otherwise, and it always
// has a body section, which RabbitMQ insists on.
func Encode(m *pb.Message) ([]byte, error) {
	edit := Edit{Fields: defaultFields}
	if given := m.GetMetadata().GetFields(); len(given) > 0 {
		edit.Fields = maps.Clone(defaultFields)
		for name, v := range given {
			if v.GetKind() != nil && name != "deliveryCount" {
				edit.Fields[name] = v
			}
		}
	}
	edit.Annotations = maps.Clone(m.GetMetadata().GetAnnotations())
	maps.DeleteFunc(edit.Annotations, func(name string, v *pb.Value) bool { return !travels(name, v, m.GetType()) })
	contentType := m.GetContentType()
	if contentType == "" && m.GetType() == pb.Type_TYPE_JSON {
		contentType = jsonContentType
	}

	var blank Message
	out, err := blank.appendHead(make([]byte, 0, len(m.GetBody())+192), edit, contentType)
	if err != nil {
		return nil, err
	}
	if out, err = blank.appendMap(out, applicationProperties, m.GetMetadata().GetProperties()); err != nil {
		return nil, err
	}
	return appendBody(out, m.GetBody(), m.GetType())
}

// travels reports whether an annotation may go out with a body of that type.
func travels(name string, v *pb.Value, t pb.Type) bool {
	switch name {
	case DeliveryCountAnnotation, CopyToAnnotation, RoutingKeyAnnotation, SetAsideAnnotation, TurnAnnotation, ProgressAnnotation:
		return false
	case jmsTypeAnnotation:
		// A JMS client believes it over the body, which a converter may have changed.
		kind, _ := Integer(v)
		return kind == jmsText && t == pb.Type_TYPE_STRING || kind == jmsBytes && t == pb.Type_TYPE_BINARY
	}
	// Other names are reserved, and RabbitMQ ends the session over one.
	return strings.HasPrefix(name, "x-")
}

func appendBody(out, body []byte, t pb.Type) ([]byte, error) {
	switch t {
	case pb.Type_TYPE_STRING:
		if !utf8.Valid(body) {
			return nil, fmt.Errorf("the body cannot be sent: %w", errNotUTF8)
		}
		return appendSized(appendDescriptor(out, value), codeString8, body), nil
	case pb.Type_TYPE_INT64:
		n, err := strconv.ParseInt(string(body), 10, 64)
		if err != nil {
			return nil, fmt.Errorf("the body %.40q has the type INT64 but is not a 64-bit integer", body)
		}
		return appendFixed(appendDescriptor(out, value), codeLong, uint64(n)), nil
	case pb.Type_TYPE_DOUBLE:
		f, err := strconv.ParseFloat(string(body), 64)
		if err != nil {
			return nil, fmt.Errorf("the body %.40q has the type DOUBLE but is not a number", body)
		}
		return appendFixed(appendDescriptor(out, value), codeDouble, math.Float64bits(f)), nil
	default:
		return appendSized(appendDescriptor(out, data), codeBinary8, body), nil
	}
}
