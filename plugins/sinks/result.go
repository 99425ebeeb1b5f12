package sinks

import (
	"cmp"
	"fmt"
	"math"
	"mime"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/htmlindex"

	"github.com/sluice-gateway/sluice/sdk"
)

// output collects an answer, up to the limit on messages.
type output struct {
	body  []byte
	limit int
	err   error
}

func (o *output) Write(p []byte) (int, error) {
	if len(o.body)+len(p) > o.limit {
		o.err = fmt.Errorf("the answer is larger than %d bytes (host.limits.messageBytes)", o.limit)
		return 0, o.err
	}
	o.body = append(o.body, p...)
	return len(p), nil
}

// result types an answer by its content type. Without one, an object or array is JSON and other UTF-8 is text. An empty
// answer is no result.
func result(body []byte, contentType string) *sdk.Message {
	if len(body) == 0 {
		return nil
	}
	mediaType, parameters, _ := mime.ParseMediaType(contentType) // a malformed type says nothing
	if encoding, err := htmlindex.Get(parameters["charset"]); err == nil && !strings.EqualFold(parameters["charset"], "utf-8") {
		if decoded, err := encoding.NewDecoder().Bytes(body); err == nil {
			body, contentType = decoded, mediaType+"; charset=utf-8"
		}
	}
	kind := jsontext.Value(body).Kind()
	saysJSON := strings.HasSuffix(mediaType, "json") || mediaType == "" && (kind == '{' || kind == '[')
	saysText := saysJSON || mediaType == "" || strings.HasPrefix(mediaType, "text/") || strings.HasSuffix(mediaType, "xml") || parameters["charset"] != ""
	m := &sdk.Message{Body: body, Type: sdk.Binary, ContentType: contentType}
	switch {
	case !saysText || !utf8.Valid(body):
	case saysJSON && isJSON(body):
		m.Type = sdk.JSON
		m.ContentType = contentTypeOf(m)
	default:
		m.Type = sdk.String
	}
	return m
}

func isJSON(text []byte) bool { return sdk.CheckJSON(text, math.MaxInt) == nil }

// contentTypeOf gives a message's content type, or the one that its type implies.
func contentTypeOf(m *sdk.Message) string {
	implied := "text/plain; charset=utf-8"
	switch m.Type {
	case sdk.JSON:
		implied = "application/json"
	case sdk.Binary:
		implied = "application/octet-stream"
	default:
	}
	return cmp.Or(m.ContentType, implied)
}
