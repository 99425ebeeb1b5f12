package pb

import (
	"maps"
	"strings"
)

// MessageKey is the header that stays the same on every attempt at a message.
const MessageKey = "messageKey"

// Sections is a set of the parts of metadata. Carrying all of them costs more than the rest of a small message's way,
// so a plugin gets only those that it reads, and returns only those that it changes.
type Sections uint32

// The sections, as Metadata.omitted numbers them.
const (
	Properties Sections = 1 << iota
	Annotations
	Fields
	Headers // the JMS headers and routingKey
	Key     // the header MessageKey

	AllSections = Key<<1 - 1
)

// HeaderSection gives the section of a header's name, or none if the host derives no such header.
func HeaderSection(name string) Sections {
	switch {
	case name == MessageKey:
		return Key
	case name == "routingKey", strings.HasPrefix(name, "JMS"):
		return Headers
	}
	return 0
}

// Lacks tells whether any of s is left out. Nil metadata lacks everything.
func (x *Metadata) Lacks(s Sections) bool { return x == nil || Sections(x.Omitted)&s != 0 }

// Only leaves out the sections that are not in s. It shares its maps with x.
func (x *Metadata) Only(s Sections) *Metadata {
	only := &Metadata{Omitted: x.Omitted | uint32(AllSections&^s), Headers: maps.Clone(x.Headers)}
	maps.DeleteFunc(only.Headers, func(name string, _ *Value) bool { return HeaderSection(name)&^s != 0 })
	only.take(s, x)
	return only
}

// Over fills in what x leaves out from base. It shares its maps with both.
func (x *Metadata) Over(base *Metadata) *Metadata {
	if x == nil {
		return base
	}
	whole := &Metadata{Omitted: x.Omitted & base.Omitted, Headers: x.Headers}
	if x.Lacks(Headers | Key) {
		whole.Headers = make(map[string]*Value, len(base.Headers))
		maps.Copy(whole.Headers, base.Headers)
		maps.Copy(whole.Headers, x.Headers)
	}
	whole.take(^Sections(x.Omitted), x)
	whole.take(Sections(x.Omitted), base)
	return whole
}

func (x *Metadata) take(s Sections, from *Metadata) {
	if s&Properties != 0 {
		x.Properties = from.Properties
	}
	if s&Annotations != 0 {
		x.Annotations = from.Annotations
	}
	if s&Fields != 0 {
		x.Fields = from.Fields
	}
}

// Lookup finds a name as templates and selectors do: among the headers, then the properties, then the annotations.
// It gives nil for a name that is in none.
func (x *Metadata) Lookup(name string) *Value {
	if v, ok := x.GetHeaders()[name]; ok {
		return v
	}
	if v, ok := x.GetProperties()[name]; ok {
		return v
	}
	return x.GetAnnotations()[name]
}
