package converters

import (
	"math"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// protoLayout is what protoWriter needs of a message type, looked up once.
type protoLayout struct {
	descriptor protoreflect.MessageDescriptor
	form       protoForm
	fields     []protoField
	required   int
	indexes    [64]int32 // of the fields with low numbers
}

type protoForm int

const (
	objectForm protoForm = iota
	timestampForm
	wrapperForm
	libraryForm // types that take extensions, and the other well-known ones
)

type protoField struct {
	name     protoreflect.FullName
	key      key
	kind     protoreflect.Kind
	wire     protowire.Type
	shape    protoShape
	optional bool // it is left out where it is not set
	required bool
	slot     int // the fields of a oneof share one
	message  *protoLayout
	symbols  map[protoreflect.EnumNumber][]byte
	null     bool // its type is google.protobuf.NullValue
}

type protoShape int

const (
	singleShape protoShape = iota
	listShape
	mapShape
)

// protoLayouts makes the layouts of one schema.
type protoLayouts struct {
	protoNames bool
	made       map[protoreflect.FullName]*protoLayout
}

func (ls protoLayouts) of(message protoreflect.MessageDescriptor) *protoLayout {
	if layout := ls.made[message.FullName()]; layout != nil {
		return layout
	}
	layout := &protoLayout{descriptor: message, form: formOf(message), required: message.RequiredNumbers().Len()}
	ls.made[message.FullName()] = layout
	for i := range message.Fields().Len() {
		layout.fields = append(layout.fields, ls.field(message.Fields().Get(i)))
	}
	for number := range layout.indexes {
		layout.indexes[number] = layout.find(protowire.Number(number))
	}
	return layout
}

func formOf(message protoreflect.MessageDescriptor) protoForm {
	wellKnown := message.FullName().Parent() == "google.protobuf"
	switch {
	case wellKnown && message.Name() == "Timestamp":
		return timestampForm
	case wellKnown && message.ParentFile().Path() == "google/protobuf/wrappers.proto":
		return wrapperForm
	case wellKnown || message.ExtensionRanges().Len() > 0:
		return libraryForm
	}
	return objectForm
}

func (ls protoLayouts) field(d protoreflect.FieldDescriptor) protoField {
	f := protoField{
		name: d.FullName(), key: newKey(d.JSONName()), kind: d.Kind(), wire: wireOf(d.Kind()), slot: d.Index(),
		optional: d.HasPresence(), required: d.Cardinality() == protoreflect.Required,
	}
	if ls.protoNames {
		f.key = newKey(d.TextName())
	}
	if d.IsMap() {
		f.shape = mapShape
	} else if d.IsList() {
		f.shape = listShape
	}
	if oneof := d.ContainingOneof(); oneof != nil {
		f.slot = oneof.Fields().Get(0).Index()
	}
	if d.Message() != nil {
		f.message = ls.of(d.Message())
	}
	if enum := d.Enum(); enum != nil {
		f.symbols, f.null = map[protoreflect.EnumNumber][]byte{}, enum.FullName() == "google.protobuf.NullValue"
		for i := enum.Values().Len() - 1; i >= 0; i-- { // of aliases, the first counts
			symbol := enum.Values().Get(i)
			f.symbols[symbol.Number()] = appendQuoted(nil, string(symbol.Name()))
		}
	}
	return f
}

func wireOf(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	default:
		return protowire.VarintType
	}
}

// indexOf gives -1 for a number that no field has.
func (l *protoLayout) indexOf(number protowire.Number) int32 {
	if int(number) < len(l.indexes) {
		return l.indexes[number]
	}
	return l.find(number)
}

func (l *protoLayout) find(number protowire.Number) int32 {
	if field := l.descriptor.Fields().ByNumber(number); field != nil {
		return int32(field.Index())
	}
	return -1
}

// number reads the first number in content, widened to 64 bits. With none there, it gives 0 and a negative width.
func (f *protoField) number(content []byte) (bits uint64, width int) {
	switch f.wire {
	case protowire.Fixed32Type:
		var low uint32
		low, width = protowire.ConsumeFixed32(content)
		bits = uint64(low)
	case protowire.Fixed64Type:
		bits, width = protowire.ConsumeFixed64(content)
	default:
		bits, width = protowire.ConsumeVarint(content)
	}
	switch f.kind {
	case protoreflect.BoolKind:
		bits = min(bits, 1)
	case protoreflect.Int32Kind, protoreflect.Sfixed32Kind, protoreflect.EnumKind:
		bits = uint64(int32(bits))
	case protoreflect.Uint32Kind:
		bits &= math.MaxUint32
	case protoreflect.Sint32Kind:
		bits = uint64(protowire.DecodeZigZag(bits & math.MaxUint32))
	case protoreflect.Sint64Kind:
		bits = uint64(protowire.DecodeZigZag(bits))
	default:
	}
	return bits, width
}

func (f *protoField) appendNumber(out []byte, bits uint64) []byte {
	switch f.kind {
	case protoreflect.BoolKind:
		return strconv.AppendBool(out, bits == 1)
	case protoreflect.FloatKind:
		return appendFloat(out, float64(math.Float32frombits(uint32(bits))), 32)
	case protoreflect.DoubleKind:
		return appendFloat(out, math.Float64frombits(bits), 64)
	case protoreflect.Int64Kind, protoreflect.Sint64Kind, protoreflect.Sfixed64Kind:
		return append(strconv.AppendInt(append(out, '"'), int64(bits), 10), '"')
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return append(strconv.AppendUint(append(out, '"'), bits, 10), '"')
	case protoreflect.EnumKind:
		if f.null {
			return append(out, "null"...)
		} else if symbol, named := f.symbols[protoreflect.EnumNumber(bits)]; named {
			return append(out, symbol...)
		}
	default:
	}
	return strconv.AppendInt(out, int64(bits), 10)
}
