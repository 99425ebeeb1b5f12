// Package codec reads and writes the sections of one AMQP 1.0 message.
//
// Reading is lazy: Parse finds and checks the sections, and a value is decoded only when it is asked for. Rewriting
// keeps the bytes of everything that it does not change.
package codec

import (
	"errors"
	"fmt"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// defaultDepth bounds nesting when the caller gives no limit.
const defaultDepth = 200

// section is a part of a message, in the order of the wire.
type section uint8

const (
	header section = iota
	deliveryAnnotations
	messageAnnotations
	properties
	applicationProperties
	data
	sequence
	value
	footer

	// firstDescriptor is the numeric descriptor of the header. The others follow in order.
	firstDescriptor = 0x70
)

var sections = [...]struct {
	symbol string
	holds  class // classUnknown: anything
}{
	header:                {"amqp:header:list", classList},
	deliveryAnnotations:   {"amqp:delivery-annotations:map", classMap},
	messageAnnotations:    {"amqp:message-annotations:map", classMap},
	properties:            {"amqp:properties:list", classList},
	applicationProperties: {"amqp:application-properties:map", classMap},
	data:                  {"amqp:data:binary", classBinary},
	sequence:              {"amqp:amqp-sequence:list", classList},
	value:                 {"amqp:amqp-value:*", classUnknown},
	footer:                {"amqp:footer:map", classMap},
}

func (s section) isBody() bool { return s >= data && s <= value }

// Message is a view of an encoded message, whose bytes must not change while it is in use.
type Message struct {
	// encoded holds each section as it was written. The body, of whatever form and however many sections, is at data.
	encoded  [footer + 1][]byte
	form     section // of the body, if there is one
	cutShort bool
}

// Parse finds the sections of a message and checks their structure, without allocating. Lists and maps may be nested
// maxDepth deep; 0 means 200. With an error it gives the sections before the faulty one.
func Parse(raw []byte, maxDepth int) (Message, error) {
	var m Message
	if maxDepth <= 0 {
		maxDepth = defaultDepth
	}
	k := checker{maxDepth: maxDepth, empties: int64(len(raw)) + spareEmptyElements}
	previous := header
	for start := 0; start < len(raw); {
		s, content, rest, err := readSection(raw[start:])
		if err == nil {
			err = k.check(content, s.depth(), false)
		}
		end := len(raw) - len(rest)
		if err == nil {
			err = m.add(s, previous, raw, start, end)
		}
		if err != nil {
			m.cutShort = s < data && previous < applicationProperties
			return m, fmt.Errorf("the AMQP message cannot be read, in the section at byte %d: %w", start, err)
		}
		start, previous = end, s
	}
	return m, nil
}

// depth is the level of a section's own list or map. Only that of a body counts as nesting.
func (s section) depth() int {
	if s.isBody() {
		return 1
	}
	return 0
}

// add notes raw[start:end] as section s. The order of sections is not enforced, as nothing depends on it.
func (m *Message) add(s, previous section, raw []byte, start, end int) error {
	slot := s
	if s.isBody() {
		slot = data
	}
	if s == previous && (s == data || s == sequence) {
		start -= len(m.encoded[slot])
	} else if m.encoded[slot] != nil {
		return fmt.Errorf("%s follows a section of the same kind, or another body", sections[s].symbol)
	}
	if m.encoded[slot] = raw[start:end]; s.isBody() {
		m.form = s
	}
	return nil
}

// readSection takes one section off b.
func readSection(b []byte) (s section, content item, rest []byte, err error) {
	if len(b) < 2 || b[0] != codeDescribed {
		return 0, null, nil, errors.New("it does not start with a descriptor")
	}
	descriptor, rest, err := readData(b[1], b[2:])
	if err != nil {
		return 0, null, nil, err
	}
	s, known := sectionOf(descriptor)
	if !known {
		return 0, null, nil, errors.New("its descriptor is not that of a message section")
	}
	if content, rest, err = read(rest); err != nil {
		return 0, null, nil, err
	}
	if holds := sections[s].holds; holds != classUnknown && content.class() != holds && content.code != codeNull {
		return 0, null, nil, fmt.Errorf("%s holds a value of another type", sections[s].symbol)
	}
	return s, content, rest, nil
}

func sectionOf(descriptor item) (section, bool) {
	if descriptor.class() == classUnsigned {
		n := descriptor.unsigned() - firstDescriptor
		return section(n), n <= uint64(footer)
	}
	for s := range sections {
		if descriptor.class() == classText && string(descriptor.data) == sections[s].symbol {
			return section(s), true
		}
	}
	return 0, false
}

// elements walks a section that is a list or a map. A missing section has no elements.
func (m *Message) elements(s section) cursor {
	if m.encoded[s] == nil {
		return cursor{}
	}
	content, _, _ := read(m.encoded[s]) // Parse has checked it
	return content.elements()
}

// find gives the first entry of that name in a section that is a map.
func (m *Message) find(s section, name string) (item, bool) {
	for c := m.elements(s); c.more(); {
		if key, it := c.next(), c.next(); key.is(name) {
			return it, true
		}
	}
	return null, false
}

// Property gives an application property, or nil if there is none of that name.
func (m *Message) Property(name string) *pb.Value { return m.entry(applicationProperties, name) }

// Annotation gives a message annotation, or nil if there is none of that name.
func (m *Message) Annotation(name string) *pb.Value { return m.entry(messageAnnotations, name) }

func (m *Message) entry(s section, name string) *pb.Value {
	if it, found := m.find(s, name); found {
		return it.value()
	}
	return nil
}

// Field gives a field of the header or the properties by its name in pb.Metadata, or nil if it is not set.
func (m *Message) Field(name string) *pb.Value {
	if f := fieldNamed(name); f != nil {
		return m.field(f)
	}
	return nil
}

func (m *Message) field(f *field) *pb.Value {
	if it := m.at(f.section, f.index); it.code != codeNull {
		return it.value()
	}
	return nil
}

// FirstAcquirer reports whether the header says that no consumer has had the message before.
func (m *Message) FirstAcquirer() bool { return m.at(header, firstAcquirerIndex).boolean() }

// Created gives the creation-time in milliseconds, or 0.
func (m *Message) Created() int64 {
	if it := m.at(properties, creationTimeIndex); it.code == codeTimestamp {
		return it.signed()
	}
	return 0
}

// HasAllProperties is false if Parse has failed before the body, so that a property which seems missing may not be.
func (m *Message) HasAllProperties() bool { return !m.cutShort }

// at gives an element of a section that is a list.
func (m *Message) at(s section, index int) item {
	c := m.elements(s)
	for ; index > 0 && c.more(); index-- {
		c.next()
	}
	return c.next()
}

// Metadata decodes those of the properties, annotations and fields that are in s.
func (m *Message) Metadata(s pb.Sections) *pb.Metadata {
	metadata := &pb.Metadata{Omitted: uint32(pb.AllSections &^ s)}
	if s&pb.Properties != 0 {
		metadata.Properties = m.entries(applicationProperties)
	}
	if s&pb.Annotations != 0 {
		metadata.Annotations = m.entries(messageAnnotations)
	}
	if s&pb.Fields != 0 {
		metadata.Fields = m.Fields()
	}
	return metadata
}

// Fields decodes all the fields that are set.
func (m *Message) Fields() map[string]*pb.Value {
	values := map[string]*pb.Value{}
	for i := range fields {
		if v := m.field(&fields[i]); v != nil {
			values[fields[i].name] = v
		}
	}
	return values
}

func (m *Message) entries(s section) map[string]*pb.Value {
	c := m.elements(s)
	if !c.more() {
		return nil
	}
	all := make(map[string]*pb.Value, min(c.left/2, 64))
	for c.more() {
		if name, it := c.next().name(), c.next(); all[name] == nil {
			all[name] = it.value()
		}
	}
	return all
}
