package converters

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"mime"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice-gateway/sluice/sdk"
)

const (
	plainText = "text/plain; charset=utf-8"
	plainJSON = "application/json"
	anyBytes  = "application/octet-stream"
)

var (
	errNotUTF8 = errors.New("the body is not UTF-8 text: have the sender name its charset in the content type")
	errDotNet  = errors.New("the body is wrapped in .NET binary XML (DataContractSerializer): " +
		"have the sender pass a stream or bytes, not an object")
)

// text gives the body as UTF-8. Bytes are read by their byte order mark, else in the charset of the content type,
// else in fallback, else as UTF-8.
func text(m *sdk.Message, fallback string) ([]byte, error) {
	body := m.Body
	if len(body) > 0 && body[0] == '@' &&
		bytes.Contains(body[:min(len(body), 128)], []byte("\x083http://schemas.microsoft.com/2003/10/Serialization/")) {
		return nil, errDotNet
	}
	if m.Type != sdk.Binary {
		return body, nil
	}
	charset := cmp.Or(charsetOf(m.ContentType), fallback, "utf-8")
	isUTF8 := strings.EqualFold(charset, "utf-8")
	if isUTF8 && utf8.Valid(body) {
		return body, nil
	}
	encoding, err := htmlindex.Get(charset)
	if err != nil {
		return nil, fmt.Errorf("the charset %.40q is unknown: have the sender use UTF-8", charset)
	}
	// Decoders do not fail: they put the replacement character for what they cannot read.
	decoded, _, err := transform.Bytes(unicode.BOMOverride(encoding.NewDecoder()), body)
	switch {
	case err == nil && !bytes.ContainsRune(decoded, utf8.RuneError):
		return decoded, nil
	case isUTF8:
		return nil, errNotUTF8
	}
	return nil, fmt.Errorf("the body is not text in the charset %.40q: have the sender name the right one", charset)
}

// document is text for a parser: without a byte order mark.
func document(m *sdk.Message, fallback string) ([]byte, error) {
	body, err := text(m, fallback)
	return bytes.TrimPrefix(body, []byte("\uFEFF")), err
}

func charsetOf(contentType string) string {
	if !strings.Contains(contentType, ";") {
		return ""
	}
	_, parameters, _ := mime.ParseMediaType(contentType) // a malformed type names no charset
	return parameters["charset"]
}

// setText makes m the given text. The content type stays as far as it is still true.
func setText(m *sdk.Message, body []byte) {
	m.Body, m.Type = body, sdk.String
	if m.ContentType == anyBytes {
		m.ContentType = plainText
	} else if charset := charsetOf(m.ContentType); charset != "" && !strings.EqualFold(charset, "utf-8") {
		mediaType, _, _ := strings.Cut(m.ContentType, ";")
		m.ContentType = mediaType + "; charset=utf-8"
	}
}
