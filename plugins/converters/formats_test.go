package converters

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

func TestCSV(t *testing.T) {
	smallLimits(t)
	const row = `[{"b":"007","a":"é"}]`
	comma := use(t, "$CSV_to_JSON", "")
	for body, want := range map[string]string{
		"b,a\n007,é":                           row,
		"\uFEFF\"b\", a\r\n\r\n007,é\r\n,\r\n": row,
		"b, a\n007, \"é\"":                     row,
		"b,a\n007, é":                          `[{"b":"007","a":" é"}]`,
		"b,a\r007,é\r":                         row,
		"b,a,,\n007,é,,\n":                     row,
		"sep=;\r\nb;a\r\n007;é":                row,
		"\xff\xfea\x00\n\x00\xe9\x00":          `[{"a":"é"}]`,
		"a\r\"x,\"\"y\"\"\rz\"\r":              `[{"a":"x,\"y\"\rz"}]`,
		"a,b\n":                                "[]",
		"":                                     "error: no header",
		"b;a\n007;é":                           "error: parameter separator",
		"b\ta\n007\té":                         "error: parameter separator",
		"\"b\";\"a\"\n007;é":                   "error: parameter separator",
		"name;price, net\nx;1,5":               "error: parameter separator",
		"a,a\n1,2":                             `error: "a" twice`,
		"a,\n1,2":                              "error: column 2",
		"Report\na,b\n1,2":                     "error: line 2 has 2 fields",
		"a\n\"1":                               "error: quotes",
		"a\n\xe9":                              "error: parameter charset",
		"a\x00\n\x00":                          "error: UTF-16",
		strings.Repeat("h", 200) + strings.Repeat("\n1", 100): "error: host.limits.messageBytes",
	} {
		expect(t, comma, raw(body), want)
	}
	excel := use(t, "$CSV_to_JSON", `{"separator":";","charset":"windows-1252"}`)
	expect(t, excel, raw("b;a\r\n007;\xe9\r\n"), row)
	expect(t, excel, raw("b,a\n1,2"), "error: parameter separator")
	refused(t, "$CSV_to_JSON", `{"separator":"\""}`, "separator")
	refused(t, "$CSV_to_JSON", `{"charset":"klingon"}`, "charset")
}

func TestCSVReadsWhatWasWritten(t *testing.T) {
	converter := use(t, "$CSV_to_JSON", "")
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringMatching(`[a-zé,;"\n\\{\[ ]*`).Draw(t, "value")
		var body bytes.Buffer
		writer := csv.NewWriter(&body)
		writer.UseCRLF = rapid.Bool().Draw(t, "crlf")
		_ = writer.WriteAll([][]string{{"id", "value"}, {"1", value}})
		var rows []map[string]string
		if err := json.Unmarshal([]byte(converter.One(raw(body.String())).Body), &rows); err != nil || len(rows) != 1 || rows[0]["value"] != value {
			t.Fatalf("got %q, %v", rows, err)
		}
	})
}

func gzipped(text string) string {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write([]byte(text))
	writer.Close()
	return packed.String()
}

// zstdStreamed makes a frame that does not declare its size.
func zstdStreamed(text string) string {
	var packed bytes.Buffer
	writer, _ := zstd.NewWriter(&packed, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<16))
	_, _ = writer.Write([]byte(text))
	_ = writer.Flush()
	writer.Close()
	return packed.String()
}

func TestDecompress(t *testing.T) {
	smallLimits(t)
	converter, most := use(t, "$Decompress", ""), strings.Repeat("x", 40000)
	for _, pack := range []func(string) string{gzipped, zstdStreamed} {
		expect(t, converter, raw(pack(most)), most)
		expect(t, converter, raw(pack("a")+pack("b")), "ab")
		expect(t, converter, raw(pack(most+"x")), "error: host.limits.decompressedBytes")
		expect(t, converter, raw(strings.Repeat(pack(most), 50000)), "error: host.limits.decompressedBytes")
		expect(t, converter, raw(pack("abc")[:12]), "error: cut short")
	}
	overstated := gzipped("a")
	expect(t, converter, raw(overstated[:len(overstated)-4]+"\xff\xff\xff\xff"), "error: damaged")
	expect(t, converter, raw("plain text"), "error: neither")
	got := converter.One(sdktest.Message{Body: gzipped("a"), ContentType: "application/gzip", Fields: map[string]any{"contentEncoding": "gzip"}})
	if got.ContentType != "" || len(got.Fields) > 0 {
		t.Errorf("got %v", got)
	}
}

// FuzzFormats feeds one body to each reader, which must fail or give valid JSON.
func FuzzFormats(f *testing.F) {
	l := hostLimits()
	l.message.bytes = 1 << 16
	var schema avroParameters
	check(f, json.Unmarshal([]byte(schemaFile(f, "a.avsc", orderAvro, "")), &schema))
	avro, err := l.newAvro(f.Context(), schema)
	check(f, err)
	for _, seed := range []string{"a,b\r1,\"2\"", "<a b='c'>d<e/><e/></a>", strings.Repeat("\x00", 40)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, converter := range []sdk.Converter{&csvToJSON{limits: l}, &xmlToJSON{limits: l}, avro} {
			if m := (&sdk.Message{Body: body, Type: sdk.Binary}); converter.Convert(t.Context(), m) == nil && !json.Valid(m.Body) {
				t.Errorf("%T made %q", converter, m.Body)
			}
		}
	})
}
