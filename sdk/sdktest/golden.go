package sdktest

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sluice-gateway/sluice/sdk"
)

var update = flag.Bool("update", false, "write the golden files of sdktest in place of comparing with them")

// Golden gives messages to a converter or sink as one batch, and compares the outcomes with the file
// testdata/NAME.golden. `go test -update` writes that file.
func (in *Instance) Golden(name string, messages ...Message) {
	in.t.Helper()
	var text strings.Builder
	for i, outcome := range in.Batch(messages...) {
		fmt.Fprintf(&text, "# message %d\n%s", i+1, outcome)
	}
	Golden(in.t, name, text.String())
}

// Golden compares any text with the file testdata/NAME.golden. `go test -update` writes that file.
func Golden(t testing.TB, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name+".golden")
	if *update {
		if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(got), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatalf("%v; `go test -update` writes it", err)
	}
	if got != string(want) {
		t.Errorf("%s differs; if the change is right, run `go test -update`\n--- want\n%s--- got\n%s", path, want, got)
	}
}

// String writes the outcome as it stands in a golden file.
func (o Outcome) String() string {
	switch {
	case sdk.RetryDelay(o.Err) > 0:
		return fmt.Sprintf("outage for %v: %v\n", sdk.RetryDelay(o.Err), o.Err)
	case sdk.IsUncertain(o.Err):
		return "uncertain: " + o.Err.Error() + "\n"
	case sdk.IsPassing(o.Err):
		return "outage: " + o.Err.Error() + "\n"
	case o.Err != nil:
		return "error: " + o.Err.Error() + "\n"
	case len(o.Messages) == 0:
		return "no output\n"
	}
	var text strings.Builder
	for _, m := range o.Messages {
		text.WriteString(m.String())
	}
	return text.String()
}

// String writes the message as it stands in a golden file: its type and body, then a line for everything else.
func (m Message) String() string {
	if m.Err != nil {
		return "failed part: " + m.Err.Error() + "\n"
	}
	var text strings.Builder
	if m.RemoveTopic {
		text.WriteString("removes the topic\n")
	} else if utf8.ValidString(m.Body) && !strings.ContainsFunc(m.Body, func(r rune) bool { return r < ' ' }) && m.Body == strings.TrimSpace(m.Body) && m.Body != "" {
		fmt.Fprintf(&text, "%s %s\n", m.Type.Name(), m.Body)
	} else {
		fmt.Fprintf(&text, "%s, quoted %q\n", m.Type.Name(), m.Body)
	}
	if m.ContentType != "" {
		fmt.Fprintf(&text, "  content type %s\n", m.ContentType)
	}
	if m.Topic != "" {
		fmt.Fprintf(&text, "  topic %s\n", m.Topic)
	}
	section := func(title string, natives map[string]any) {
		values := values(natives)
		for _, name := range slices.Sorted(maps.Keys(values)) {
			value, _ := json.Marshal(values[name]) // every value has a JSON form
			fmt.Fprintf(&text, "  %s %s = %s\n", title, name, value)
		}
	}
	section("property", m.Properties)
	section("annotation", m.Annotations)
	section("field", m.Fields)
	section("header", m.Headers)
	return text.String()
}
