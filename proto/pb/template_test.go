package pb_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/proto/pb"
)

func fill(text string, lookup func(string) *pb.Value, escape func(string) string) (string, error) {
	template, err := pb.ParseTemplate(text)
	if err != nil {
		return "", err
	}
	return template.Fill(lookup, escape)
}

func TestTemplate(t *testing.T) {
	metadata := &pb.Metadata{
		Headers: map[string]*pb.Value{"both": pb.Text("header")},
		Properties: map[string]*pb.Value{
			"both": pb.Text("property"), "city": pb.Text("a b/${n}"), "n": valueOf(t, 7), "empty": pb.Text(""), "null": {},
			"list": valueOf(t, []int{1}),
		},
		Annotations: map[string]*pb.Value{"x-a": valueOf(t, true)},
	}
	for text, want := range map[string]string{
		"":                  "",
		"$5 {a} }":          "$5 {a} }",
		"a b/${ city }${n}": "a b/a%20b%2F$%7Bn%7D7",
		"$${both}/${x-a}":   "$header/true",
		"${ghost}":          "error: the message has no header, property or annotation for ${ghost}",
		"${empty}":          "error: the message's value for ${empty} is empty",
		"${null}":           "error: the message's value for ${null} is empty",
		"${list}":           "error: the message's value for ${list} is a list or map",
		"${n":               `error: "${n" has an unfinished placeholder: write ${name}`,
		"${ }":              `error: "${ }" has an unfinished placeholder: write ${name}`,
		"${a${n}}":          `error: "${a${n}}" has an unfinished placeholder: write ${name}`,
	} {
		got, err := fill(text, metadata.Lookup, url.PathEscape)
		if err != nil {
			got = fmt.Sprint("error: ", err)
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestTemplateNeverRereadsAValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var text, want string
		values := map[string]*pb.Value{}
		for i := range rapid.IntRange(0, 5).Draw(t, "placeholders") {
			literal, name := rapid.StringMatching(`[a/$}é]*`).Draw(t, "literal"), fmt.Sprint("n.", i)
			value := rapid.StringMatching(`(\$\{n\.0\}|[a/${}東])+`).Draw(t, "value")
			text, want, values[name] = text+literal+"${"+name+"}", want+literal+value, pb.Text(value)
		}
		if got, err := fill(text, (&pb.Metadata{Properties: values}).Lookup, nil); err != nil || got != want {
			t.Fatalf("%q gives %q (%v), want %q", text, got, err, want)
		}
	})
}

func FuzzTemplate(f *testing.F) {
	for _, text := range []string{"", "a/${b}/${ c }", "${", "$${a}}", "${a${b}}"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var asked int
		got, err := fill(text, func(name string) *pb.Value {
			if asked++; name == "" || strings.Contains(name, "}") {
				t.Errorf("%q asks for %q", text, name)
			}
			return pb.Text("v")
		}, nil)
		if err == nil && (asked != strings.Count(text, "${") || strings.Contains(got, "${") || asked == 0 && got != text) {
			t.Errorf("%q gives %q after %d lookups", text, got, asked)
		}
	})
}
