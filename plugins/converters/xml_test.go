package converters

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestXML(t *testing.T) {
	converter := use(t, "$XML_to_JSON", `{"arrays":["list"]}`)
	for body, want := range map[string]string{
		"<o id='007'>\n <i>a &amp; b</i><!-- c --><i u='kg'> 2</i><i/>\n <list><![CDATA[<]]></list>\n</o>": `{"o":{"@id":"007","i":["a & b",{"#text":" 2","@u":"kg"},""],"list":["<"]}}`,
		`<s:a xmlns:s="urn:s">x<b/></s:a>`:                       `{"s:a":{"#text":"x","@xmlns:s":"urn:s","b":""}}`,
		"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>": `{"a":"é"}`,
		"\uFEFF<?xml version='1.0' encoding='utf-16'?><a>é</a>":  `{"a":"é"}`,
		"":                 "error: one root",
		"<a/><a/>":         "error: one root",
		"<a/>b":            "error: one root",
		"<a>\n<b></a>":     "error: line 2",
		"<a>":              "error: never closed",
		"<a b='1' b='2'/>": "error: twice",
		"<!DOCTYPE a [<!ENTITY e 'x'>]><a>&e;</a>": "error: entity",
		strings.Repeat("<a>", 100000):              "error: host.limits.nestingDepth",
	} {
		expect(t, converter, raw(body), want)
	}
}

func TestXMLLimits(t *testing.T) {
	smallLimits(t)
	converter := use(t, "$XML_to_JSON", "")
	expect(t, converter, raw(strings.Repeat("<a>", 10)+strings.Repeat("</a>", 10)), strings.Repeat(`{"a":`, 10)+`""`+strings.Repeat("}", 10))
	expect(t, converter, raw("<r>"+strings.Repeat("<a/><a>", 5)+strings.Repeat("</a>", 5)+"</r>"), "error: host.limits.nestingDepth")
	expect(t, converter, raw("<r>"+strings.Repeat("<a b=''/>", 1100)+"</r>"), "error: host.limits.messageBytes")
}

// agreesWithStandardXML holds the scanner's tokens, and its first error, to those of encoding/xml.
func agreesWithStandardXML(body string) error {
	if !utf8.ValidString(body) {
		return nil
	}
	var got, want strings.Builder
	s := newXMLScanner([]byte(body))
	decoder := xml.NewDecoder(strings.NewReader(s.text))
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	token, err := s.next()
	for ; err == nil && token != xmlEOF; token, err = s.next() {
		switch token {
		case xmlText:
			fmt.Fprintf(&got, "%q", s.content)
		case xmlStart:
			fmt.Fprintf(&got, "<%s%q", s.content, s.attributes)
		default:
		}
		if token == xmlEnd || token == xmlStart && s.empty {
			fmt.Fprintf(&got, "</%s", s.content)
		}
	}
	standard, standardErr := decoder.RawToken()
	for ; standardErr == nil; standard, standardErr = decoder.RawToken() {
		switch t := standard.(type) {
		case xml.CharData:
			fmt.Fprintf(&want, "%q", t)
		case xml.StartElement:
			var attributes []xmlAttribute
			for _, a := range t.Attr {
				attributes = append(attributes, xmlAttribute{qualified(a.Name), a.Value})
			}
			fmt.Fprintf(&want, "<%s%q", qualified(t.Name), attributes)
		case xml.EndElement:
			fmt.Fprintf(&want, "</%s", qualified(t.Name))
		}
	}
	if errors.Is(standardErr, io.EOF) {
		standardErr = nil
	}
	if got.String() != want.String() || fmt.Sprint(err) != fmt.Sprint(standardErr) {
		return fmt.Errorf("%q:\n got %s, %w\nwant %s, %w", body, &got, err, &want, standardErr)
	}
	return nil
}

func TestXMLScannerAgreesWithStandardXML(t *testing.T) {
	pieces := rapid.SampledFrom([]string{
		"<a>", "</a>", "<a/>", "text", "\r\n", "<s:b c='1' d=\"'\">", "<é f = '&lt;' />", "</s:b >", "&amp;", "&#xe9;", "é", "<!-- c -->",
		"<![CDATA[<]]>", "<?p?>", "<a", " b='", "'", ">", "/", "]]", ":", "<", "&", "1", "\x01", "\uFFFE", "\uFFFD",
	})
	rapid.Check(t, func(t *rapid.T) {
		if err := agreesWithStandardXML(strings.Join(rapid.SliceOfN(pieces, 0, 12).Draw(t, "pieces"), "")); err != nil {
			t.Fatal(err)
		}
	})
}

func FuzzXMLScanner(f *testing.F) {
	f.Add("<?xml version='1.0'?><s:a b='c' d=\"&lt;\">e&amp;<f/><![CDATA[g]]></s:a>")
	f.Fuzz(func(t *testing.T, body string) { check(t, agreesWithStandardXML(body)) })
}
