package services

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/sdk"
)

func TestAnEnvelopeKeepsItsDocuments(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bodies := rapid.SliceOfN(rapid.SliceOf(rapid.Byte()), 1, 5).Draw(t, "bodies")
		text, number := rapid.String().Draw(t, "text"), rapid.Int64().Draw(t, "number")
		sent := []document{{ID: "text", Body: &text, Properties: map[string]json.RawMessage{"n": []byte(strconv.FormatInt(number, 10))}}}
		for i, body := range bodies {
			sent = append(sent, document{ID: strconv.Itoa(i), BodyBase64: append([]byte{}, body...)})
		}
		envelope, err := pack(sent)
		if err != nil {
			t.Fatal(err)
		}
		got, err := unpack(envelope)
		if err != nil || len(got) != len(sent) {
			t.Fatalf("got %d of %d documents: %v", len(got), len(sent), err)
		}
		if string(got[0].Body) != text || got[0].Type != sdk.String || got[0].Properties()["n"].Native() != number {
			t.Fatalf("the text document became %+v", got[0])
		}
		for i, m := range got[1:] {
			if !bytes.Equal(m.Body, bodies[i]) || m.Type != sdk.Binary || len(m.Properties()) > 0 || m.Lookup(sdk.MessageKey).Format() != strconv.Itoa(i) {
				t.Fatalf("document %d became %+v", i, m)
			}
		}
	})
}

func TestABrokenEnvelopeNamesTheCause(t *testing.T) {
	for body, want := range map[string]string{
		`{"format":2,"documents":[{"body":""}]}`:                          "format 2",
		`{"format":1,"documents":[]}`:                                     "empty",
		`{"format":1,"documents":[{"body":"a"},{}]}`:                      "document 1",
		`{"format":1,"documents":[{"body":"a","bodyBase64":"YQ=="}]}`:     "either body or bodyBase64",
		`{"format":1,"documents":[{"body":"a","propertys":{}}]}`:          "propertys",
		`{"format":1,"documents":[{"body":"","properties":{"n":1e999}}]}`: "too large",
		`{"format":1,"documents":[{"body":"a"}]}{}`:                       "more after",
		"{\"format\":1,\"documents\":[{\"body\":\"\xff\"}]}":              "UTF-8",
	} {
		_, err := unpack(&sdk.Message{Body: []byte(body), ContentType: strings.ToUpper(envelopeType) + "; charset=utf-8"})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", body, err, want)
		}
	}
}

func FuzzEnvelope(f *testing.F) {
	f.Add([]byte(`{"format":1,"documents":[{"id":"a","body":"text","properties":{"n":1,"l":[1]}},{"bodyBase64":"AP8=","contentType":"x/y"}]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		messages, err := unpack(&sdk.Message{Body: body, ContentType: envelopeType})
		if err == nil && len(messages) == 0 {
			t.Fatal("an envelope was read as having no documents")
		}
		for _, m := range messages {
			d, err := documentOf(m)
			if err != nil {
				t.Fatal(err)
			}
			if again, err := d.onto(&sdk.Message{}); err != nil || !bytes.Equal(again.Body, m.Body) {
				t.Fatalf("%q did not survive: %v", m.Body, err)
			}
		}
	})
}
