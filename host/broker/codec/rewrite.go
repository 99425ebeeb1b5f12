package codec

import (
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Edit names what to change in a message. A nil value removes its entry.
type Edit struct {
	Fields      map[string]*pb.Value
	Annotations map[string]*pb.Value
}

// Rewrite gives the message with an edit made, to be sent on. Every other value keeps its exact bytes. The delivery
// annotations are left out, as they were meant for one hop.
func (m *Message) Rewrite(e Edit) ([]byte, error) {
	size := 256
	for _, encoded := range m.encoded {
		size += len(encoded)
	}
	out, err := m.appendHead(make([]byte, 0, size), e, "")
	if err != nil {
		return nil, err
	}
	for _, encoded := range m.encoded[applicationProperties:] {
		out = append(out, encoded...)
	}
	return out, nil
}

// Annotate gives the same message with these message annotations set.
func Annotate(raw []byte, annotations map[string]*pb.Value) ([]byte, error) {
	m, err := Parse(raw, 0)
	if err != nil {
		return nil, err
	}
	return m.Rewrite(Edit{Annotations: annotations})
}

// list holds the encoded elements of the header or the properties that are to change.
type list [mostFields][]byte

// appendHead writes the header, the message annotations and the properties. An empty contentType changes nothing.
func (m *Message) appendHead(out []byte, e Edit, contentType string) (_ []byte, err error) {
	var changes [properties + 1]list
	scratch := make([]byte, 0, 128)
	for name, v := range e.Fields {
		f := fieldNamed(name)
		if f == nil {
			return nil, errUnknownField(name)
		}
		start := len(scratch)
		if v.GetKind() == nil {
			scratch = append(scratch, codeNull)
		} else if scratch, err = f.write(scratch, v); err != nil {
			return nil, fmt.Errorf("the field %s cannot be sent: %w", name, err)
		}
		changes[f.section][f.index] = scratch[start:]
	}
	if contentType != "" {
		if changes[properties][contentTypeIndex], err = appendSymbol(nil, contentType); err != nil {
			return nil, fmt.Errorf("the content type cannot be sent: %w", err)
		}
	}
	out = m.appendList(out, header, &changes[header])
	if out, err = m.appendMap(out, messageAnnotations, e.Annotations); err != nil {
		return nil, err
	}
	return m.appendList(out, properties, &changes[properties]), nil
}

// appendList writes a section with some elements replaced, and without trailing nulls.
func (m *Message) appendList(out []byte, s section, changes *list) []byte {
	var count, length int
	elements, changed, c := make([]byte, 0, 128), false, m.elements(s)
	for i, change := range changes {
		it, element := c.nextEncoded()
		if change != nil && (change[0] != codeNull || it.code != codeNull) {
			element, changed = change, true
		}
		if len(element) == 0 || element[0] == codeNull {
			elements = append(elements, codeNull)
			continue
		}
		elements = append(elements, element...)
		count, length = i+1, len(elements)
	}
	if !changed {
		return append(out, m.encoded[s]...)
	}
	return appendSection(out, s, count, elements[:length])
}

// appendMap writes a section with some entries replaced. New ones are sorted, so equal messages have equal bytes.
func (m *Message) appendMap(out []byte, s section, changes map[string]*pb.Value) (_ []byte, err error) {
	if len(changes) == 0 {
		return append(out, m.encoded[s]...), nil
	}
	elements, count := make([]byte, 0, 256), 0
	for c := m.elements(s); c.more(); {
		key, encodedKey := c.nextEncoded()
		_, encodedValue := c.nextEncoded()
		if _, replaced := changes[key.name()]; !replaced {
			elements, count = append(append(elements, encodedKey...), encodedValue...), count+2
		}
	}
	appendKey, noun := appendString, "property"
	if s == messageAnnotations {
		appendKey, noun = appendSymbol, "annotation"
	}
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		if changes[name] == nil {
			continue
		}
		if elements, err = appendKey(elements, name); err == nil {
			elements, err = appendValue(elements, changes[name])
		}
		if err != nil {
			return nil, fmt.Errorf("the %s %.40q cannot be sent: %w", noun, name, err)
		}
		count += 2
	}
	return appendSection(out, s, count, elements), nil
}
