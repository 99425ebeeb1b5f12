package converters

import (
	"bytes"
	"cmp"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// protoSpan is where a message's data holds one string, bytes or message of a field, a run of its numbers, or an entry
// of its map.
type protoSpan struct {
	field      int32
	key, value protoRange
}

// An empty protoRange stands for the default value.
type protoRange struct{ from, to int32 }

func (r protoRange) in(data []byte) []byte { return data[r.from:r.to] }

// rangeOf finds the value of a singular field.
func rangeOf(field int32, spans []protoSpan) protoRange {
	for _, s := range spans {
		if s.field == field {
			return s.value
		}
	}
	return protoRange{}
}

// scan appends the spans of the known fields in the order that JSON has: fields as the schema declares them, and
// entries by key. It tells whether the message is regular, without looking into the messages that it holds.
func (l *protoLayout) scan(stack []protoSpan, data []byte) (_ []protoSpan, regular bool) {
	if l.form == libraryForm {
		return stack, false
	}
	base := len(stack)
	if stack, regular = l.collect(stack, data, 0); !regular {
		return stack, false
	}
	order := func(a, b protoSpan) int {
		if f := &l.fields[a.field]; a.field == b.field && f.shape == mapShape {
			return f.message.fields[0].compare(a.key.in(data), b.key.in(data))
		}
		return int(a.field - b.field)
	}
	spans := stack[base:]
	if !slices.IsSortedFunc(spans, order) {
		slices.SortStableFunc(spans, order)
	}
	// Two values where there is room for one are now neighbours, as the fields of a oneof are declared in a row.
	required := 0
	for i, s := range spans {
		f := &l.fields[s.field]
		if i > 0 && f.slot == l.fields[spans[i-1].field].slot &&
			(f.shape == singleShape || f.shape == mapShape && order(spans[i-1], s) == 0) {
			return stack, false
		}
		if f.required {
			required++
		}
	}
	return stack, required == l.required
}

// collect appends the spans of data from the offset at, as they come.
func (l *protoLayout) collect(stack []protoSpan, data []byte, at int) (_ []protoSpan, regular bool) {
	for at < len(data) {
		number, wire, tag := protowire.ConsumeTag(data[at:])
		if tag < 0 || number > protowire.MaxValidNumber {
			return stack, false
		}
		from := at + tag
		width := protowire.ConsumeFieldValue(number, wire, data[from:])
		if width < 0 {
			return stack, false
		}
		at = from + width
		index := l.indexOf(number)
		if index < 0 {
			continue
		}
		if wire == protowire.BytesType {
			_, length := protowire.ConsumeVarint(data[from:])
			from += length
		}
		f, span := &l.fields[index], protoSpan{field: index, value: protoRange{int32(from), int32(at)}}
		if !f.takes(wire) {
			return stack, false
		}
		if f.shape == mapShape {
			pair, regular := f.message.collect(stack[len(stack):], data[:at], from)
			if !regular || len(pair) > 2 || len(pair) == 2 && pair[0].field == pair[1].field {
				return stack, false
			}
			span.key, span.value = rangeOf(0, pair), rangeOf(1, pair)
		}
		stack = append(stack, span)
	}
	return stack, true
}

// takes tells whether the field can come in this wire type, as itself or packed. Groups are not regular.
func (f *protoField) takes(wire protowire.Type) bool {
	return f.kind != protoreflect.GroupKind && (wire == f.wire || wire == protowire.BytesType && f.shape == listShape)
}

// compare orders two keys of a map.
func (f *protoField) compare(a, b []byte) int {
	if f.kind == protoreflect.StringKind {
		return bytes.Compare(a, b)
	}
	x, _ := f.number(a)
	y, _ := f.number(b)
	if f.kind == protoreflect.Uint64Kind || f.kind == protoreflect.Fixed64Kind {
		return cmp.Compare(x, y)
	}
	return cmp.Compare(int64(x), int64(y))
}
