package converters

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

func component(t testing.TB, name string) *sdk.Component {
	t.Helper()
	description, err := sdk.NewServer(nil, All()...).Describe(t.Context(), nil)
	check(t, err)
	for i, c := range description.Components {
		if c.Name == name {
			return All()[i]
		}
	}
	t.Fatalf("no converter %s", name)
	return nil
}

func use(t testing.TB, name, parameters string) *sdktest.Instance {
	t.Helper()
	return sdktest.New(t, component(t, name), parameters)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func raw(body string) sdktest.Message { return sdktest.Binary([]byte(body)) }

func labelled(body, contentType string) sdktest.Message {
	return sdktest.Message{Body: body, ContentType: contentType}
}

// expect holds the output bodies, a line each, to want. "error: TEXT" wants a bad message with TEXT in its reason.
func expect(t *testing.T, converter *sdktest.Instance, m sdktest.Message, want string) {
	t.Helper()
	messages, err := converter.Call(m)
	var bodies []string
	for _, out := range messages {
		bodies = append(bodies, out.Body)
	}
	got := strings.Join(bodies, "\n")
	ok := err == nil && got == want
	if reason, fails := strings.CutPrefix(want, "error: "); fails {
		ok = err != nil && !sdk.IsPassing(err) && strings.Contains(err.Error(), reason) && !strings.Contains(err.Error(), "panic")
	}
	if !ok {
		t.Errorf("%s on %.80q:\n got %.400s, %v\nwant %.400s", converter.Description().Name, m.Body, got, err, want)
	}
}

func refused(t *testing.T, name, parameters, want string) {
	t.Helper()
	if _, err := sdktest.Configure(t, component(t, name), parameters, nil); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", parameters, err, want)
	}
}

func smallLimits(t *testing.T) {
	t.Setenv("SLUICE_MAX_MESSAGE_BYTES", "10000")
	t.Setenv("SLUICE_MAX_DECOMPRESSED_BYTES", "40000")
	t.Setenv("SLUICE_MAX_DEPTH", "10")
}

// schemaFile gives parameters that name a new file, followed by more.
func schemaFile(t testing.TB, name, content, more string) string {
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return `{"schemaFile":"` + path + `"` + more + `}`
}

func TestAllConform(t *testing.T) {
	special := map[string]struct {
		parameters string
		sample     sdktest.Message
	}{
		"$JSON_to_String":   {"", sdktest.JSON("1")},
		"$XML_to_JSON":      {"", raw("<a/>")},
		"$Decompress":       {"", raw(gzipped("a"))},
		"$JQ":               {`{"query":"setproperty(\"a\"; 1)"}`, raw("1")},
		"$Avro_to_JSON":     {schemaFile(t, "a.avsc", `"string"`, ""), raw("\x02a")},
		"$Protobuf_to_JSON": {schemaFile(t, "a.proto", orderProto, ""), raw("\x08\x01")},
	}
	description, err := sdk.NewServer(nil, All()...).Describe(t.Context(), nil)
	check(t, err)
	for i, c := range description.Components {
		t.Run(c.Name, func(t *testing.T) {
			use, ok := special[c.Name]
			if !ok {
				use.sample = raw("1")
			}
			sdktest.Conform(t, All()[i], use.parameters, use.sample)
		})
	}
}
