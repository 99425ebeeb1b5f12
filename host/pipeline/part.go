package pipeline

import (
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// part is one message that a job has become.
type part struct {
	job      *Job
	message  *pb.Message  // without metadata, which is built only for those who read it
	metadata *pb.Metadata // set once a plugin has changed it
	checked  int          // the plugin's json_depth for this body
	// place tells the parts of a split apart, as in "/2/0". The key in metadata has its first keyed bytes already.
	place string
	keyed int
	path  string // of its topic
	// routed says that it has left the chain.
	routed bool

	step    int
	trouble *Trouble    // at that step
	result  *pb.Message // the answer of the latest sink
}

// become takes a converter's answer.
func (p *part) become(m *pb.Message) {
	if m.Type == pb.Type_TYPE_UNSPECIFIED {
		m.Type = p.message.Type
	}
	if m.Metadata != nil {
		p.metadata, p.keyed, m.Metadata = m.Metadata, len(p.place), nil
	}
	// A plugin that copies json_depth from its input would have the host trust a body that nobody has checked.
	p.message, p.checked, m.JsonDepth = m, int(m.JsonDepth), 0
}

// advance moves the part past its step.
func (p *part) advance() { p.step, p.trouble = p.step+1, nil }

// advanceOrLeave is advance, but takes a removal straight to the step end. Converters and sinks know nothing of removals,
// and would fail on one or pass it on as a value.
func (p *part) advanceOrLeave(end int) {
	if p.advance(); p.message.RemoveTopic {
		p.step = end
	}
}

func (p *part) key() string {
	if own := p.metadata.GetHeaders()[pb.MessageKey]; own != nil {
		return own.Format() + p.place[p.keyed:]
	}
	return p.job.messageKey() + p.place[p.keyed:]
}

func (p *part) lookup(name string) *pb.Value {
	switch {
	case name == pb.MessageKey:
		return pb.Text(p.key())
	case p.metadata != nil:
		return p.metadata.Lookup(name)
	}
	return p.job.Origin.Lookup(name)
}

// sections gives the part's metadata, without what is not in s.
func (p *part) sections(s pb.Sections) (m *pb.Metadata) {
	if p.metadata != nil {
		m = p.metadata.Only(s)
	} else {
		m = p.job.Origin.Metadata(s)
	}
	if s&pb.Key != 0 {
		if m.Headers == nil {
			m.Headers = map[string]*pb.Value{}
		}
		m.Headers[pb.MessageKey] = pb.Text(p.key())
	}
	// Parts that left with the id of their message would be taken for repeats of each other.
	if id := m.Fields["messageId"]; id != nil && p.routed && p.place != "" && proto.Equal(id, p.job.messageID()) {
		m.Fields = maps.Clone(m.Fields)
		m.Fields["messageId"] = pb.Text(id.Format() + p.place)
	}
	return m
}

func (j *Job) messageID() *pb.Value {
	if j.standIn != nil {
		return j.standIn.Fields["messageId"]
	}
	return j.Origin.Field("messageId")
}
