package sdk

import (
	"context"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Converter changes, skips or splits messages.
type Converter interface {
	Convert(ctx context.Context, m *Message) error
}

// Sink takes messages out of Sluice. Returning nil promises that m is safe; see also [Message.Confirm].
type Sink interface {
	Write(ctx context.Context, m *Message) error
}

// Func makes a function a Converter or a Sink.
type Func func(ctx context.Context, m *Message) error

// Convert calls f.
func (f Func) Convert(ctx context.Context, m *Message) error { return f(ctx, m) }

// Write calls f.
func (f Func) Write(ctx context.Context, m *Message) error { return f(ctx, m) }

// Component is a converter, sink or service type that a plugin serves.
type Component struct {
	description *pb.Component
	// schema is called only by Describe, so that a start does not pay for it.
	schema func() (string, error)
	build  func(ctx context.Context, parameters string) (*instance, error)
}

// instance is one configured use of a component.
type instance struct {
	name    string
	accepts []Type
	handle  Func    // a converter's Convert or a sink's Write
	service Service // or a service
	close   func() error
	host    *link
}

// Convert makes a converter without parameters.
func Convert(name string, convert Func) *Component {
	return NewConverter(name, func(context.Context, struct{}) (Func, error) { return convert, nil })
}

// Write makes a sink without parameters.
func Write(name string, write Func) *Component {
	return NewSink(name, func(context.Context, struct{}) (Func, error) { return write, nil })
}

// NewConverter makes a converter with the parameters P. The constructor's context ends when it returns.
func NewConverter[P any, C Converter](name string, construct func(context.Context, P) (C, error)) *Component {
	return component(pb.Kind_KIND_CONVERTER, name, construct, func(c C, in *instance) { in.handle = c.Convert })
}

// NewSink makes a sink with the parameters P.
func NewSink[P any, S Sink](name string, construct func(context.Context, P) (S, error)) *Component {
	return component(pb.Kind_KIND_SINK, name, construct, func(s S, in *instance) { in.handle = s.Write })
}

// NewService makes a service type. P holds the keys of a service's `application` block.
func NewService[P any, S Service](name string, construct func(context.Context, P) (S, error)) *Component {
	return component(pb.Kind_KIND_SERVICE, name, construct, func(s S, in *instance) { in.service = s })
}

func component[P, T any](kind pb.Kind, name string, construct func(context.Context, P) (T, error), bind func(T, *instance)) *Component {
	return &Component{
		description: &pb.Component{Kind: kind, Name: name, FetchesMetadata: true},
		schema:      schemaOf[P],
		build: func(ctx context.Context, text string) (_ *instance, err error) {
			defer recovered(&err)
			parameters, err := decodeParameters[P](text)
			if err != nil {
				return nil, err
			}
			built, err := construct(ctx, parameters)
			if err != nil {
				return nil, err
			}
			in := &instance{name: name}
			bind(built, in)
			if closer, ok := any(built).(interface{ Close() error }); ok {
				in.close = closer.Close
			}
			return in, nil
		},
	}
}

// Summary sets the line that `sluice plugins` and the reference show.
func (c *Component) Summary(text string) *Component {
	c.description.Summary = text
	return c
}

// Accepts names the only types that the component takes. `sluice check` holds chains to it, and a message of another
// type fails.
func (c *Component) Accepts(types ...Type) *Component {
	c.description.Accepts = types
	return c
}

// Produces declares the type that a converter gives. The converter still sets Message.Type.
func (c *Component) Produces(t Type) *Component {
	c.description.Produces = t
	return c
}

// TouchesMachine declares that the component runs commands or writes files. A service added through the API may then
// use it only if the configuration file allows that.
func (c *Component) TouchesMachine() *Component {
	c.description.TouchesMachine = true
	return c
}

// Operation declares a call that the API exposes for services of this type, which must implement [Operator].
func (c *Component) Operation(name, summary string) *Component {
	c.description.Operations = append(c.description.Operations, &pb.Operation{Name: name, Summary: summary})
	return c
}
