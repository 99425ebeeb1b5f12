package converters

import (
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

const dotNet = "@\x06string\x083http://schemas.microsoft.com/2003/10/Serialization/\x99\x02{}"

func TestMessageAndTypeConverters(t *testing.T) {
	text, json := sdktest.Text, sdktest.JSON
	type cases []struct {
		in   sdktest.Message
		want string
	}
	for name, cases := range map[string]cases{
		"$TextMessageToStringConverter": {
			{text("é"), "é"}, {raw("é"), "é"}, {raw(""), ""}, {json("null"), ""}, {json("42"), "42"},
			{labelled("\xe9", `text/plain; Charset="ISO-8859-1"`), "é"},
			{labelled("\xc3\xa9", "text/plain; charset=windows-1252"), "Ã©"},
			{labelled("\x00a", "text/plain; charset=utf-16be"), "a"},
			{raw("\xff\xfea\x00"), "a"},
			{raw("\xe9"), "error: not UTF-8"},
			{raw("\uFEFF\xe9"), "error: not UTF-8"},
			{labelled("\x81", "text/plain; charset=shift_jis"), "error: not text in the charset"},
			{labelled("a", "text/plain; charset=klingon"), "error: is unknown"},
			{json(`{"a":1}`), "error: $MapMessageToJSONConverter"},
			{raw(dotNet), "error: .NET"},
		},
		"$BytesMessageToJSONConverter": {
			{raw(`{ "n": 9007199254740993, "n": "\ud800" }`), `{ "n": 9007199254740993, "n": "\ud800" }`},
			{raw("\uFEFF[]"), "[]"}, {text("\uFEFF[]"), "[]"}, {raw("\xfe\xff\x001"), "1"},
			{raw(`"` + strings.Repeat(`[\"`, 300) + `"`), `"` + strings.Repeat(`[\"`, 300) + `"`},
			{raw(strings.Repeat("[", 200) + strings.Repeat("]", 200)), strings.Repeat("[", 200) + strings.Repeat("]", 200)},
			{raw(strings.Repeat("[", 201) + strings.Repeat("]", 201)), "error: host.limits.nestingDepth"},
			{raw(""), "error: empty"}, {raw(`{"a":}`), "error: offset 5"}, {raw("{}\n{}"), "error: more follows"},
			{raw("\"\xff\""), "error: not UTF-8"}, {raw(dotNet), "error: .NET"},
		},
		"$TextMessageToJSONConverter":    {{text("[1]"), "[1]"}, {text("hello"), "error: not JSON"}},
		"$MapMessageToJSONConverter":     {{json(`{"a":1}`), `{"a":1}`}},
		"$BytesMessageToBinaryConverter": {{raw(dotNet), dotNet}, {text("é"), "é"}, {json("[]"), "error: $MapMessageToJSONConverter"}},
		"$MessageToJSONConverter": {
			{raw("\xff"), `{"body":"/w==","bodyEncoding":"base64","applicationProperties":{},"properties":{}}`},
			{json("[1]"), `{"body":[1],"applicationProperties":{},"properties":{}}`},
			{
				sdktest.Message{Body: "\xe9", ContentType: "a/b;charset=latin1", Properties: map[string]any{"n": uint64(1<<64 - 1)}, Fields: map[string]any{"subject": "s"}},
				`{"body":"é","applicationProperties":{"n":18446744073709551615},"properties":{"contentType":"a/b;charset=latin1","subject":"s"}}`,
			},
			{raw(dotNet), "error: .NET"},
		},
		"$Object_to_String": {{json(` "a\n" `), "a\n"}, {json("[1]"), "[1]"}},
		"$JSON_to_String":   {{json(`"a"`), `"a"`}, {text("a"), "error: takes JSON"}},
		"$Object_to_Long": {
			{text(" +9223372036854775807\r\n"), "9223372036854775807"}, {json(`"-7"`), "-7"}, {json("42.0"), "42"},
			{text("9223372036854775808"), "error: does not fit"}, {text("1.5"), "error: whole"}, {text("1.000"), "error: whole"},
			{text("7.00"), "7"}, {text("1.0.00"), "error: whole"}, {text("1."), "error: whole"},
		},
		"$Object_to_Double": {
			{text(".50"), "0.5"}, {json("1E300"), "1e+300"}, {text("9007199254740992"), "9007199254740992"},
			{text("9007199254740993"), "error: rounded"}, {text("NaN"), "error: finite"}, {text("1e999"), "error: finite"},
			{text("0x1p2"), "error: finite"}, {text("1,5"), "error: finite"}, {text("1_0"), "error: finite"},
		},
	} {
		converter := use(t, name, "")
		for _, c := range cases {
			expect(t, converter, c.in, c.want)
		}
	}
}

func TestContentTypeStaysTrue(t *testing.T) {
	for _, c := range []struct{ converter, before, after string }{
		{"$TextMessageToStringConverter", "text/csv; charset=latin1", "text/csv; charset=utf-8"},
		{"$TextMessageToStringConverter", anyBytes, plainText},
		{"$BytesMessageToJSONConverter", "text/plain; charset=latin1", plainJSON},
		{"$BytesMessageToJSONConverter", "application/cloudevents+json", "application/cloudevents+json"},
		{"$BytesMessageToBinaryConverter", "text/csv; charset=latin1", "text/csv; charset=latin1"},
		{"$Object_to_Long", plainJSON, plainText},
	} {
		if got := use(t, c.converter, "").One(labelled("1", c.before)).ContentType; got != c.after {
			t.Errorf("%s made %s into %s", c.converter, c.before, got)
		}
	}
}

var quote = []byte(`{"symbol":"EURUSD","sequence":9007199254740993,"bid":1.08421,"ask":1.08424,"venue":"primary","levels":[1,2,3],"note":"` +
	strings.Repeat("x", 136) + `"}`)

func BenchmarkBytesToJSON(b *testing.B) {
	l, m := hostLimits(), &sdk.Message{}
	for b.ReportAllocs(); b.Loop(); {
		*m = sdk.Message{Body: quote, Type: sdk.Binary}
		if err := l.toJSON(b.Context(), m); err != nil {
			b.Fatal(err)
		}
	}
}
