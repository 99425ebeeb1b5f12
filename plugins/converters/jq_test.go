package converters

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

func query(t *testing.T, text string) *sdktest.Instance {
	return use(t, "$JQ", fmt.Sprintf(`{"query":%q,"maxSteps":100000}`, text))
}

func TestJQ(t *testing.T) {
	smallLimits(t)
	m := sdktest.Message{
		Body:       `{"id":9007199254740993,"price":1.10,"items":["a","\u00e9"]}`,
		Properties: map[string]any{"big": int64(1<<63 - 1)},
		Headers:    map[string]any{"routingKey": "eu"},
	}
	for text, want := range map[string]string{
		"{price, next: (.id + 1)}": `{"next":9007199254740994,"price":1.10}`,
		"select(.price > 2)":       "",
		".items[]":                 "\"a\"\n\"é\"",
		"1, halt, 2":               "1",
		`[property("routingKey"), property("none"), properties, fields]`: `["eu",null,{"big":9223372036854775807},{}]`,
		`setproperty("a"; 1) | property("a")`:                            "1",
		"[env, $ENV]":                                                    "[{},{}]",
		`1, error("no stock")`:                                           "error: no stock",
		`setproperty("a"; [])`:                                           "error: tojson",
		`settopic(null)`:                                                 "error: takes a path",
		"repeat(1)":                                                      "error: host.limits.decompressedBytes",
		"[repeat(1)]":                                                    "error: maxSteps",
		"try (def f: f; f) catch 1":                                      "error: maxSteps",
		"reduce range(11) as $i (1; [.])":                                "error: host.limits.nestingDepth",
		"reduce range(9) as $i (1; [.,.,.,.,.,.,.,.,.,.,.,.,.,.])": "error: host.limits.messageBytes",
	} {
		expect(t, query(t, text), m, want)
	}
	expect(t, use(t, "$JQ", `{"query":".","maxSteps":9223372036854775807}`), raw("1"), "1")
	expect(t, query(t, "."), raw("hello"), "error: not JSON")
	expect(t, use(t, "$JQ", `{"query":"length","rawInput":true}`), raw("héllo"), "5")
	for text, want := range map[string]string{"{a:": "offset", "input": "input", `import "a" as a; .`: "cannot load", "nope": "nope"} {
		refused(t, "$JQ", fmt.Sprintf(`{"query":%q}`, text), want)
	}
}

func TestJQEditsApplyToTheirOwnOutputs(t *testing.T) {
	m := sdktest.Message{Body: "[9007199254740993,2]", Properties: map[string]any{"old": 1, "kept": 1}}
	got, err := query(t, `setproperty("old"; null) | .[] | if . > 2 then setproperty("n"; .) | settopic("big") end`).Call(m)
	check(t, err)
	if want := map[string]any{"kept": int64(1), "n": int64(9007199254740993)}; !reflect.DeepEqual(got[0].Properties, want) || got[0].Topic != "big" {
		t.Errorf("first: %v", got[0])
	}
	if want := map[string]any{"kept": int64(1)}; !reflect.DeepEqual(got[1].Properties, want) || got[1].Topic != "" {
		t.Errorf("second: %v", got[1])
	}
}

func TestJQSkipsKeepTheirPlaceInABatch(t *testing.T) {
	messages := make([]sdktest.Message, 1000)
	for i := range messages {
		messages[i] = raw(fmt.Sprint(i))
	}
	for i, outcome := range query(t, "select(. % 4 != 0)").Batch(messages...) {
		if outcome.Err != nil || len(outcome.Messages) != min(i%4, 1) || i%4 > 0 && outcome.Messages[0].Body != messages[i].Body {
			t.Fatalf("message %d: %v", i, outcome)
		}
	}
}

// agreesWithStandardJSON holds the tree's reader and writer to encoding/json.
func agreesWithStandardJSON(body []byte) error {
	l := hostLimits()
	if !utf8.Valid(body) || l.checkDepth(body, 1) != nil {
		return nil
	}
	standard := func(text []byte) (tree any) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		_ = decoder.Decode(&tree)
		return tree
	}
	tree, err := l.parseTree(body)
	if (err == nil) != json.Valid(body) {
		return fmt.Errorf("%q: %w", body, err)
	} else if err != nil {
		return nil
	}
	m := &sdk.Message{Body: body}
	err = l.setTree(m, tree)
	out := m.Body
	if err != nil || !json.Valid(out) || !reflect.DeepEqual(standard(out), standard(body)) {
		return fmt.Errorf("%q became %q: %w", body, out, err)
	}
	return nil
}

func TestTreeAgreesWithStandardJSON(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"[", "]", "{", "}", ",", ":", " ", `"a":`, `"é\n"`, `""`, "-1.50e3", "null", "true", "[1,[]]", `{"b":{"c":false}}`})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(pieces, 0, 4).Draw(t, "pieces"), "")
		for _, body := range []string{text, "[" + text + "]", `{"k":` + text + "}"} {
			if err := agreesWithStandardJSON([]byte(body)); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func FuzzTree(f *testing.F) {
	f.Add(quote)
	f.Fuzz(func(t *testing.T, body []byte) { check(t, agreesWithStandardJSON(body)) })
}

func BenchmarkJQ(b *testing.B) {
	q, err := hostLimits().newJQ(b.Context(), jqParameters{Query: "{symbol, sequence, mid: ((.bid + .ask) / 2)}"})
	check(b, err)
	for b.ReportAllocs(); b.Loop(); {
		if err := q.Convert(b.Context(), &sdk.Message{Body: quote, Type: sdk.Binary}); err != nil {
			b.Fatal(err)
		}
	}
}

func TestJQRemovesTopics(t *testing.T) {
	got := query(t, `.[] | settopic(.id) | if .done then removetopic end`).Batch(sdktest.JSON(`[{"id":"a","done":true},{"id":"b"}]`))[0]
	if len(got.Messages) != 2 || !got.Messages[0].RemoveTopic || got.Messages[0].Topic != "a" || got.Messages[1].RemoveTopic {
		t.Errorf("got %v", got)
	}
}
