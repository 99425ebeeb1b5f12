package sdktest

import (
	"errors"

	"github.com/sluice-gateway/sluice/proto/pb"
	"github.com/sluice-gateway/sluice/sdk"
)

// Message is a message as plain data, to write as a literal and to compare with reflect.DeepEqual. The maps take what
// sdk.Message.SetProperty does, and come back as sdk.Value.Native gives them, so an int returns as an int64.
type Message struct {
	// Body may hold any bytes.
	Body string
	// Type is sdk.Binary if left out.
	Type        sdk.Type
	ContentType string
	Topic       string
	// RemoveTopic is set only in a converter's outcome, by sdk.Message.RemoveTopic. There is no body then.
	RemoveTopic bool

	Properties  map[string]any
	Annotations map[string]any
	// Fields are those of sdk.Message.Fields.
	Fields map[string]any
	// Headers are what the host derives: the JMS headers, routingKey and sdk.MessageKey.
	Headers map[string]any

	// Err is set only in the outcome of a [Chain], on a part of a split that a later converter has failed.
	Err error
}

// Text makes a message of type STRING.
func Text(body string) Message { return Message{Body: body, Type: sdk.String} }

// JSON makes a message of type JSON.
func JSON(body string) Message { return Message{Body: body, Type: sdk.JSON} }

// Binary makes a message of type BINARY.
func Binary(body []byte) Message { return Message{Body: string(body), Type: sdk.Binary} }

func (m Message) wire() *pb.Message {
	if m.Type == pb.Type_TYPE_UNSPECIFIED {
		m.Type = sdk.Binary
	}
	return &pb.Message{Body: []byte(m.Body), Type: m.Type, ContentType: m.ContentType, Topic: m.Topic, Metadata: &pb.Metadata{
		Properties: values(m.Properties), Annotations: values(m.Annotations), Fields: values(m.Fields), Headers: values(m.Headers),
	}}
}

func fromWire(w *pb.Message) Message {
	return Message{
		Body: string(w.Body), Type: w.Type, ContentType: w.ContentType, Topic: w.Topic, RemoveTopic: w.RemoveTopic,
		Properties: natives(w.Metadata.GetProperties()), Annotations: natives(w.Metadata.GetAnnotations()),
		Fields: natives(w.Metadata.GetFields()), Headers: natives(w.Metadata.GetHeaders()),
		Err: fromFailure(w.Failure),
	}
}

func values(natives map[string]any) map[string]*pb.Value {
	values := make(map[string]*pb.Value, len(natives))
	for name, native := range natives {
		value, err := pb.ValueOf(native)
		if err != nil {
			panic("sdktest: the value for " + name + " cannot be sent: " + err.Error())
		}
		values[name] = value
	}
	return values
}

func natives(values map[string]*pb.Value) map[string]any {
	if len(values) == 0 {
		return nil
	}
	natives := make(map[string]any, len(values))
	for name, value := range values {
		natives[name] = value.Native()
	}
	return natives
}

func toFailure(err error) *pb.Failure {
	if err == nil {
		return nil
	}
	return &pb.Failure{Reason: err.Error(), Passing: sdk.IsPassing(err), Uncertain: sdk.IsUncertain(err), RetryAfterMs: sdk.RetryDelay(err).Milliseconds()}
}

func fromFailure(f *pb.Failure) error {
	switch {
	case f == nil:
		return nil
	case f.Passing:
		return sdk.RetryAfter(errors.New(f.Reason), pb.Milliseconds(f.RetryAfterMs))
	case f.Uncertain:
		return sdk.Uncertain(errors.New(f.Reason))
	}
	return errors.New(f.Reason)
}
