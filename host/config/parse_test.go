package config

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

func sample(t testing.TB) string {
	t.Helper()
	text, err := os.ReadFile("testdata/adapter.json")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestAsEditorsSaveIt(t *testing.T) {
	for name, text := range map[string]string{"c.json": sample(t), "c.yaml": "---\n" + bare("", "sourceName: kräne") + "---\n"} {
		want, _ := loadText(name, text)
		little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
		variants := []string{"\uFEFF" + text, little, big, strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\r")}
		if name == "c.json" {
			variants = append(variants, strings.ReplaceAll(text, "  ", "\t"))
		}
		for _, variant := range variants {
			got, faults := loadText(name, variant)
			wantFaults(t, faults)
			for i, s := range want.Services {
				equal(t, got.Services[i].Fingerprint, s.Fingerprint)
				equal(t, got.Services[i].Place, s.Place)
			}
		}
	}
}

func TestSyntaxFaultsNameTheCause(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := 1; i < 40; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i, i, i-1, i-1)
	}
	for _, c := range []struct{ name, text, want string }{
		{"c.json", " \n", "c.json: the document is empty"},
		{"c.json", "{\n// note\n}", "c.json:2: JSON has no comments"},
		{"c.json", "{\"id\": \"a\",\n}", "c.json:1: JSON allows no trailing comma"},
		{"c.json", "{“id”: 1}", "smart"},
		{"c.json", "{\u00a0}", "no-break space"},
		{"c.json", `{"id": "C:\dir"}`, "backslash"},
		{"c.json", `{"id": "a"`, "ends too early"},
		{"c.json", "{\"id\": \"a\"\n\"host\": {}}", "c.json:2: a comma"},
		{"c.json", "{\"id\": \"a\",\n\"id\": \"b\"}", "c.json:2: id: duplicate key, first given on line 1"},
		{"c.json", "{\n\"id\": \"kr\xe4ne\"}", "c.json:2: the text is not UTF-8"},
		{"c.json", "[]", "not an object"},
		{"c.json", strings.Repeat("[", 100) + strings.Repeat("]", 100), "64 levels"},
		{"c.yaml", "# nothing\n", "empty"},
		{"c.yaml", "id: a\n---\nid: b\n", "c.yaml:2: a second YAML document"},
		{"c.yaml", "id: a\nid: b\n", "duplicate key"},
		{"c.yaml", "host:\n\tlisten: a\n", "c.yaml:2: the line is indented with a tab"},
		{"c.yaml", "id: “a”\n", "smart"},
		{"c.yaml", "id: *Hunter2\n", "alias"},
		{"c.yaml", "id: !Hunter2\n", "tag"},
		{"c.yaml", "id: &Hunter2\n", "anchor"},
		{"c.yaml", "diffusion:\n  url: ws://localhost\n  password: #Hunter2\n", "c.yaml:3: diffusion.password: the value is missing"},
		{"c.yaml", "a: &a [*a]\n", "aliases"},
		{"c.yaml", "a: &a {<<: [*a, *a]}\n", "aliases"},
		{"c.yaml", bomb, "aliases"},
		{"c.yaml", "a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 1000) + "]", "aliases"},
		{"c.yaml", "diffusion: {url: 'ws://localhost', password:Hunter2}", `diffusion["password:…"]: unknown key`},
		{"c.yaml", "id:\n", "id: the value is missing"},
		{"c.yaml", "id:\u00a0a\nhost: {}\n", "c.yaml:1: a colon is followed by a no-break space"},
		{"c.yaml", "```yaml\nid: a\n```\n", "Markdown"},
		{"c.json", `{"id": NaN}`, "NaN"},
	} {
		t.Run(c.want, func(t *testing.T) {
			_, faults := loadText(c.name, c.text)
			wantFaults(t, faults, c.want)
			equal(t, strings.Contains(faults.Error(), "Hunter2"), false)
		})
	}
}

func TestAnchors(t *testing.T) {
	c := mustLoad(t, `
services:
  - &first
    serviceName: a
    serviceType: T
    config: {application: {amqpServerConnection: {connectionUrl: "amqp://localhost"}, sourceName: q}}
  - <<: *first
    serviceName: b
`)
	equal(t, c.Services[1].Name, "b")
	equal(t, parameters(t, c.Services[1].Type, open), `{"sourceName":"q"}`)
}

func TestJSONAndYAMLKeepAnyParameters(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	word := rapid.StringMatching(`[a-zA-Z0-9.:#ä&*!{}_ -]{0,8}`)
	value := rapid.OneOf(word.AsAny(), rapid.Int64().AsAny(), rapid.Bool().AsAny(), rapid.SliceOf(word).AsAny())
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.MapOf(word, value).Draw(t, "parameters")
		asYAML, err := yaml.Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		for name, text := range map[string][]byte{"p.json": encode(want), "p.yaml": asYAML} {
			got, _, faults := NewComponent("x", string(text), name).Parameters(open)
			if got != string(encode(want)) {
				t.Fatalf("%s gave %s, %v", text, got, faults)
			}
		}
	})
}

func FuzzLoad(f *testing.F) {
	f.Add(sample(f))
	f.Add(bare("sinks: [&s {name: a, parameters: {b: 1}}, {<<: *s}], trackedFields: {a: .b}", "url: u, count: 1e3"))
	f.Fuzz(func(t *testing.T, text string) {
		// As from the API, so that no input reads this machine's files.
		c, faults := load([]byte(text), &origin{name: "c", api: &API{}})
		if c == nil && faults == nil {
			t.Fatal("neither a configuration nor a fault")
		}
		if c != nil {
			for _, s := range c.Services {
				_, _, more := s.Type.Parameters(sinkSchema)
				faults = append(faults, more...)
			}
		}
		for _, fault := range faults {
			if fault.Place == "" || fault.Problem == "" || fault.Remedy == "" {
				t.Fatalf("incomplete fault: %#v", fault)
			}
		}
	})
}
