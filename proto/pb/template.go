package pb

import (
	"fmt"
	"strings"
)

// Template is text with ${name} placeholders. Topic paths and the parameters of sinks share it.
type Template struct {
	// parts alternates between literal text and names, and starts and ends with text.
	parts []string
}

// ParseTemplate reads a template.
func ParseTemplate(text string) (Template, error) {
	var parts []string
	for rest := text; ; {
		literal, placeholder, found := strings.Cut(rest, "${")
		parts = append(parts, literal)
		if !found {
			return Template{parts}, nil
		}
		name, after, closed := strings.Cut(placeholder, "}")
		if name = strings.TrimSpace(name); !closed || name == "" || strings.Contains(name, "${") {
			return Template{}, fmt.Errorf("%q has an unfinished placeholder: write ${name}", text)
		}
		parts, rest = append(parts, name), after
	}
}

// Fill replaces each placeholder by its value, passed through escape unless that is nil. A value that is missing,
// empty or not of a simple type is an error.
func (t Template) Fill(lookup func(name string) *Value, escape func(string) string) (string, error) {
	if len(t.parts) == 1 {
		return t.parts[0], nil
	}
	out := make([]byte, 0, 128)
	for i, part := range t.parts {
		if i%2 == 0 {
			out = append(out, part...)
			continue
		}
		value := lookup(part)
		text := value.Format()
		switch {
		case value == nil:
			return "", fmt.Errorf("the message has no header, property or annotation for ${%s}", part)
		case text == "":
			return "", fmt.Errorf("the message's value for ${%s} is empty", part)
		case value.GetJson() != "":
			return "", fmt.Errorf("the message's value for ${%s} is a list or map", part)
		case escape != nil:
			text = escape(text)
		}
		out = append(out, text...)
	}
	return string(out), nil
}
