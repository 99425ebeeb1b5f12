package sdk

import (
	"maps"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// place is a message's position in its batch.
type place struct {
	batch *batch
	index int
}

// read gives metadata that has the sections s, and asks the host if it has left them out.
func (m *Message) read(s pb.Sections) *pb.Metadata {
	if m.batch == nil {
		return m.metadata
	}
	m.batch.read.Or(uint32(s))
	if m.metadata.Lacks(s) {
		if response, _ := m.batch.metadata(); m.index < len(response.GetMetadata()) {
			m.metadata = m.metadata.Over(response.Metadata[m.index])
		}
	}
	return m.metadata
}

// own copies sections before their first change, because the parts of a message share them.
func (m *Message) own(s pb.Sections) *pb.Metadata {
	if s &^= m.changed; s == 0 {
		return m.metadata
	}
	shared := m.read(s)
	if shared == nil {
		// The message was made by hand, so all that it has is its own.
		shared, s = &pb.Metadata{}, pb.AllSections
	}
	m.changed, m.metadata = m.changed|s, shared.Only(pb.AllSections)
	if s&pb.Properties != 0 {
		m.metadata.Properties = maps.Clone(shared.Properties)
	}
	if s&pb.Fields != 0 {
		m.metadata.Fields = maps.Clone(shared.Fields)
	}
	return m.metadata
}

// inherit gives m the metadata of the message that it is a part of.
func (m *Message) inherit(whole *Message) {
	m.metadata, m.place = whole.metadata, whole.place
	m.own(whole.changed)
}

func set(values *map[string]*Value, name string, native any) {
	value, wrapped := native.(*Value)
	if native == nil || wrapped && value == nil {
		delete(*values, name)
		return
	}
	if !wrapped {
		var err error
		if value, err = pb.ValueOf(native); err != nil {
			panic("the value for " + name + " cannot be sent: " + err.Error())
		}
	}
	if *values == nil {
		*values = map[string]*Value{}
	}
	(*values)[validText(name)] = value
}
