package converters

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/bufbuild/protocompile"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/sluice-gateway/sluice/sdk"
)

type protobufParameters struct {
	SchemaFile  sdk.File   `json:"schemaFile" jsonschema:"required" jsonschema_description:"A .proto file, or a descriptor set as protoc --include_imports -o or buf build -o writes it."`
	MessageType string     `json:"messageType" jsonschema_description:"The message's full name, such as shop.Order. It may be left out if the file defines only one."`
	ImportPaths []sdk.Path `json:"importPaths" jsonschema_description:"Where a .proto file's imports are, if not beside it. The well-known types are built in."`
	ProtoNames  bool       `json:"protoNames" jsonschema_description:"Name fields as the schema does (order_id), rather than in lower camel case (orderId)."`
}

type protobufToJSON struct {
	limits
	root  *protoLayout
	read  proto.UnmarshalOptions
	write protojson.MarshalOptions
}

func (l limits) newProtobuf(ctx context.Context, p protobufParameters) (*protobufToJSON, error) {
	load := readDescriptorSet
	if filepath.Ext(string(p.SchemaFile)) == ".proto" {
		load = compileProto
	}
	files, main, err := load(ctx, p)
	if err != nil {
		return nil, fmt.Errorf("schemaFile: %w", err)
	}
	types, name, own := dynamicpb.NewTypes(files), protoreflect.FullName(p.MessageType), main.Messages()
	if name == "" && own.Len() == 1 {
		name = own.Get(0).FullName()
	}
	message, err := types.FindMessageByName(name)
	if err != nil {
		var names []protoreflect.FullName
		for i := range own.Len() {
			names = append(names, own.Get(i).FullName())
		}
		return nil, fmt.Errorf("messageType: %q names no message of the schema: use a full name such as one of %v", name, names)
	}
	root := protoLayouts{p.ProtoNames, map[protoreflect.FullName]*protoLayout{}}.of(message.Descriptor())
	return &protobufToJSON{l, root, proto.UnmarshalOptions{Resolver: types},
		protojson.MarshalOptions{Resolver: types, UseProtoNames: p.ProtoNames, EmitDefaultValues: true}}, nil
}

func compileProto(ctx context.Context, p protobufParameters) (*protoregistry.Files, protoreflect.FileDescriptor, error) {
	dir, name := filepath.Split(string(p.SchemaFile))
	sources := &protocompile.SourceResolver{ImportPaths: []string{dir}}
	for _, path := range p.ImportPaths {
		sources.ImportPaths = append(sources.ImportPaths, string(path))
	}
	compiled, err := (&protocompile.Compiler{Resolver: protocompile.WithStandardImports(sources)}).Compile(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	files := &protoregistry.Files{}
	return files, compiled[0], register(files, compiled[0])
}

// register adds a file and all that it imports.
func register(files *protoregistry.Files, file protoreflect.FileDescriptor) error {
	if _, err := files.FindFileByPath(file.Path()); err == nil {
		return nil
	}
	for i := range file.Imports().Len() {
		if err := register(files, file.Imports().Get(i).FileDescriptor); err != nil {
			return err
		}
	}
	return files.RegisterFile(file)
}

func readDescriptorSet(_ context.Context, p protobufParameters) (*protoregistry.Files, protoreflect.FileDescriptor, error) {
	data, err := os.ReadFile(string(p.SchemaFile))
	if err != nil {
		return nil, nil, err
	}
	set := &descriptorpb.FileDescriptorSet{}
	if proto.Unmarshal(data, set) != nil || len(set.File) == 0 {
		return nil, nil, errors.New("it is not a descriptor set, and its name does not end in .proto")
	}
	files, err := protodesc.NewFiles(set)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: make the descriptor set with --include_imports", err)
	}
	main, err := files.FindFileByPath(set.File[len(set.File)-1].GetName()) // imports come first
	return files, main, err
}

func (p *protobufToJSON) Convert(_ context.Context, m *sdk.Message) error {
	return p.setWritten(m, func(out []byte, limit size) ([]byte, error) {
		w := protoWriter{p, limit, out, make([]protoSpan, 0, 64)}
		err := w.message(p.root, m.Body, 1)
		return w.out, err
	})
}

// throughLibrary writes any message, by building it first.
func (w *protoWriter) throughLibrary(descriptor protoreflect.MessageDescriptor, data []byte, level int) error {
	if least, err := w.leastSize(data, descriptor, 1); err != nil {
		return err
	} else if least > w.limit.bytes {
		return w.limit.exceeded()
	}
	message := dynamicpb.NewMessage(descriptor)
	if err := w.unmarshal(data, message); err != nil {
		return w.mismatch(err)
	}
	// Unknown fields come from a newer schema. With nothing else, they more likely come from another message type.
	if level == 1 && len(data) > 0 && len(message.GetUnknown()) == len(data) {
		return fmt.Errorf("the body has no field of %s: check the parameter messageType", descriptor.FullName())
	}
	text, err := w.write.Marshal(message)
	if err != nil {
		return fmt.Errorf("the %s has no JSON form: %w", w.root.descriptor.FullName(), err)
	}
	// protojson varies its spaces from build to build.
	if err := (*jsontext.Value)(&text).Compact(); err != nil {
		return err
	}
	w.out = append(w.out, text...)
	return w.checkDepth(text, level)
}

// unmarshal explains the library's panic at a map entry whose key is repeated in another wire type.
func (p *protobufToJSON) unmarshal(data []byte, message proto.Message) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it is malformed (%v)", cause)
		}
	}()
	return p.read.Unmarshal(data, message)
}

// leastSize estimates the least JSON that the nested messages in data make, before any is built: two bytes on the
// wire stand for a message with all its defaults. Malformed data is left for the decoder to explain.
func (p *protobufToJSON) leastSize(data []byte, message protoreflect.MessageDescriptor, level int) (int, error) {
	if level > p.depth {
		return 0, p.tooDeep()
	}
	fields, least := message.Fields(), 0
	for i := range fields.Len() {
		if field := fields.Get(i); !field.HasPresence() && !message.IsMapEntry() {
			least += len(field.JSONName()) + len(`"":0,`)
		}
	}
	least = max(least, 16)
	for len(data) > 0 {
		number, kind, width := protowire.ConsumeField(data)
		if width < 0 {
			break
		}
		if field := fields.ByNumber(number); field != nil && field.Message() != nil && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(data)
			content, _ := protowire.ConsumeBytes(data[tag:])
			nested, err := p.leastSize(content, field.Message(), level+1)
			if err != nil {
				return 0, err
			}
			least += nested
		}
		data = data[width:]
	}
	return least, nil
}
