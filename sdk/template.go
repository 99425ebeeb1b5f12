package sdk

import "github.com/sluice-gateway/sluice/proto/pb"

// Template is text with ${name} placeholders, as in a topic template.
type Template struct{ parsed pb.Template }

// ParseTemplate reads a template.
func ParseTemplate(text string) (Template, error) {
	parsed, err := pb.ParseTemplate(text)
	return Template{parsed}, err
}

// Fill replaces each placeholder by what Lookup finds in m, passed through escape unless that is nil. ${topic} is the
// message's topic, if it has one. A missing or empty value is an error.
func (t Template) Fill(m *Message, escape func(string) string) (string, error) {
	return t.parsed.Fill(func(name string) *Value {
		if name == "topic" && m.Topic != "" {
			return pb.Text(m.Topic)
		}
		return m.Lookup(name)
	}, escape)
}
