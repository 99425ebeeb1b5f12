package converters

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// protoWriter writes the JSON that protojson would, straight from the wire, in a small part of the time that building
// a dynamic message takes. It does so for a regular message: one of an ordinary type, encoded as the usual libraries
// do it. Any other message, at whatever level, is left to protojson.
type protoWriter struct {
	*protobufToJSON
	limit size
	out   []byte
	spans []protoSpan // a stack, with those of each open message
}

// message writes a value that starts at the given level of the JSON.
func (w *protoWriter) message(layout *protoLayout, data []byte, level int) error {
	base := len(w.spans)
	var regular bool
	w.spans, regular = layout.scan(w.spans, data)
	spans := w.spans[base:]
	var err error
	switch {
	case !regular || level == 1 && len(spans) == 0 && len(data) > 0:
		err = w.throughLibrary(layout.descriptor, data, level)
	case layout.form == timestampForm:
		err = w.timestamp(layout, data, spans, level)
	case layout.form == wrapperForm:
		err = w.value(&layout.fields[0], rangeOf(0, spans).in(data), level)
	default:
		err = w.object(layout, data, spans, level)
	}
	w.spans = w.spans[:base]
	if err == nil && len(w.out) > w.limit.bytes {
		return w.limit.exceeded()
	}
	return err
}

func (w *protoWriter) object(layout *protoLayout, data []byte, spans []protoSpan, level int) error {
	if level > w.depth {
		return w.tooDeep()
	}
	w.out = append(w.out, '{')
	for i := range layout.fields {
		f, n := &layout.fields[i], 0
		for n < len(spans) && int(spans[n].field) == i {
			n++
		}
		if n == 0 && f.optional {
			continue
		}
		w.out = appendKey(w.out, f.key)
		var err error
		switch {
		case f.shape == singleShape:
			err = w.value(f, rangeOf(int32(i), spans[:n]).in(data), level+1)
		case level >= w.depth:
			err = w.tooDeep()
		case f.shape == listShape:
			err = w.list(f, data, spans[:n], level+1)
		default:
			err = w.entries(f.message, data, spans[:n], level+1)
		}
		if err != nil {
			return err
		}
		spans = spans[n:]
	}
	w.out = append(w.out, '}')
	return nil
}

func (w *protoWriter) list(f *protoField, data []byte, spans []protoSpan, level int) error {
	w.out = append(w.out, '[')
	for _, s := range spans {
		content := s.value.in(data)
		if f.wire == protowire.BytesType {
			w.out = appendComma(w.out)
			if err := w.value(f, content, level+1); err != nil {
				return err
			}
			continue
		}
		for len(content) > 0 {
			bits, width := f.number(content)
			if width < 0 {
				return w.mismatch(fmt.Errorf("a number of the field %s is cut short", f.name))
			}
			if w.out = f.appendNumber(appendComma(w.out), bits); len(w.out) > w.limit.bytes {
				return w.limit.exceeded()
			}
			content = content[width:]
		}
	}
	w.out = append(w.out, ']')
	return nil
}

func (w *protoWriter) entries(entry *protoLayout, data []byte, spans []protoSpan, level int) error {
	w.out = append(w.out, '{')
	for _, s := range spans {
		w.out = appendComma(w.out)
		name := len(w.out)
		if err := w.value(&entry.fields[0], s.key.in(data), level); err != nil {
			return err
		}
		if w.out[name] != '"' {
			w.out = append(slices.Insert(w.out, name, '"'), '"')
		}
		w.out = append(w.out, ':')
		if err := w.value(&entry.fields[1], s.value.in(data), level+1); err != nil {
			return err
		}
	}
	w.out = append(w.out, '}')
	return nil
}

func (w *protoWriter) value(f *protoField, content []byte, level int) (err error) {
	switch f.kind {
	case protoreflect.MessageKind:
		return w.message(f.message, content, level)
	case protoreflect.StringKind:
		if w.out, err = jsontext.AppendQuote(w.out, content); err != nil {
			return w.mismatch(fmt.Errorf("the field %s is not UTF-8", f.name))
		}
	case protoreflect.BytesKind:
		w.out = appendBase64(w.out, content)
	default:
		bits, _ := f.number(content)
		w.out = f.appendNumber(w.out, bits)
	}
	if len(w.out) > w.limit.bytes {
		return w.limit.exceeded()
	}
	return nil
}

func (w *protoWriter) timestamp(layout *protoLayout, data []byte, spans []protoSpan, level int) error {
	seconds, _ := protowire.ConsumeVarint(rangeOf(0, spans).in(data))
	nanos, _ := protowire.ConsumeVarint(rangeOf(1, spans).in(data))
	t := timestamppb.Timestamp{Seconds: int64(seconds), Nanos: int32(nanos)}
	if !t.IsValid() {
		return w.throughLibrary(layout.descriptor, data, level)
	}
	w.out = t.AsTime().AppendFormat(append(w.out, '"'), time.RFC3339Nano)
	w.out = w.out[:len(w.out)-len("Z")]
	if t.Nanos > 0 { // the fraction has 3, 6 or 9 digits
		digits := len(w.out) - 1 - bytes.LastIndexByte(w.out, '.')
		w.out = append(w.out, "00"[:(9-digits)%3]...)
	}
	w.out = append(w.out, `Z"`...)
	return nil
}

func (w *protoWriter) mismatch(err error) error {
	return fmt.Errorf("the body is not a %s: %w", w.root.descriptor.FullName(), err)
}
