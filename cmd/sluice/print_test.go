package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/plugin"
)

func printed(terminal bool, text string) string {
	var out strings.Builder
	p := printer{w: bufio.NewWriter(&out), terminal: terminal}
	p.text(text)
	_ = p.flush()
	return out.String()
}

func TestOnlyATerminalGetsEscapes(t *testing.T) {
	t.Parallel()
	const text = "é\x1b[2J\u009b\r\x7f\xff\u202e\tok\n"
	if got := printed(true, text); got != `é\u001b[2J\u009b\u000d\u007f\xff\u202e`+"\tok\n" {
		t.Errorf("a terminal gets %q", got)
	}
	if got := printed(false, text); got != text {
		t.Errorf("a pipe gets %q", got)
	}
}

func TestTable(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	p := printer{w: bufio.NewWriter(&out)}
	p.table("", nil)
	p.table("A B C", [][]string{{"été", "", "x\ty"}, {"a\n", "long", "z"}})
	_ = p.flush()
	if want := "A    B     C\nété        x\\u0009y\na\\n  long  z\n"; out.String() != want {
		t.Errorf("got:\n%s", &out)
	}
}

func TestEscapedJSONMeansTheSame(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text")
		encoded, _ := json.Marshal(text)
		var decoded string
		if err := json.Unmarshal([]byte(printed(true, string(encoded))), &decoded); err != nil || decoded != text {
			t.Fatalf("got %q, %v", decoded, err)
		}
	})
}

func FuzzOneLine(f *testing.F) {
	f.Add("a\x1b\n\xc2\x9b\xc2")
	f.Fuzz(func(t *testing.T, text string) {
		if got := oneLine(text); !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) {
			t.Errorf("got %q", got)
		}
	})
}

// Whatever the input, the events read from it are read again from their own text.
func FuzzReadEvents(f *testing.F) {
	f.Add("event: stale\nid: 1\ndata: {\"a\": 1}\n\n: comment\n\ndata: cut")
	read := func(t *testing.T, text string) (events []event) {
		err := readEvents(strings.NewReader(text), func(e event) error {
			events = append(events, e)
			return nil
		})
		if !errors.Is(err, io.EOF) {
			t.Errorf("ended with %v", err)
		}
		return events
	}
	f.Fuzz(func(t *testing.T, text string) {
		events := read(t, text)
		var again strings.Builder
		for _, e := range events {
			fmt.Fprintf(&again, "event: %s\nid: %s\ndata: %s\n\n", e.name, e.id, e.data)
		}
		if got := read(t, again.String()); !reflect.DeepEqual(got, events) {
			t.Errorf("got %q, want %q", got, events)
		}
	})
}

func TestReference(t *testing.T) {
	t.Parallel()
	components, err := componentsOf([]plugin.Binary{{Path: "/somewhere", Version: "1.2.3", Components: []plugin.Component{
		{Kind: "sink", Name: "out", Summary: "Writes", Schema: json.RawMessage(`{"required":["url"],"properties":{
			"url":{"type":"string","writeOnly":true,"description":"a|b"},
			"tls":{"type":"object","properties":{"ca":{"type":"string","format":"file"}}},
			"mode":{"enum":["A","B"],"default":"A"},"anything":true}}`)},
		{Kind: "converter", Name: "trim", Accepts: []string{"STRING"}, Produces: "JSON"},
	}}})
	want := strings.ReplaceAll(`
## Converters

### 'trim'

Takes STRING. Gives JSON.

## Sinks

### 'out'

Writes.

| Parameter | Type | Default | Meaning |
|---|---|---|---|
| 'url' | secret | required | a\|b |
| 'tls' | object |  |  |
| 'tls.ca' | file |  |  |
| 'mode' | A, B | '"A"' |  |
| 'anything' | any |  |  |
`, "'", "`")
	if got := reference(components); err != nil || got != referenceHead+want {
		t.Errorf("got %v:\n%s", err, got)
	}
}
