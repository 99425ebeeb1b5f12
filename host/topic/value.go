package topic

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// lenient takes all that RFC 8259 allows: repeated names, and lone surrogates in escapes.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// checkValue makes sure that a value can be shown to subscribers as its type.
func (l Limits) checkValue(t pb.Type, value []byte) error {
	if len(value) > l.ValueBytes {
		return fmt.Errorf("the value has %d bytes and the limit for a topic value is %d", len(value), l.ValueBytes)
	}
	var valid bool
	switch t {
	case pb.Type_TYPE_BINARY:
		valid = true
	case pb.Type_TYPE_STRING:
		valid = utf8.Valid(value)
	case pb.Type_TYPE_JSON:
		if deeperThan(value, l.Depth) {
			return fmt.Errorf("the JSON value is nested deeper than the limit of %d", l.Depth)
		}
		valid = jsontext.Value(value).IsValid(lenient...) && utf8.Valid(value)
	case pb.Type_TYPE_INT64:
		_, err := strconv.ParseInt(string(value), 10, 64)
		valid = err == nil && json.Valid(value)
	case pb.Type_TYPE_DOUBLE:
		_, err := strconv.ParseFloat(string(value), 64)
		valid = err == nil && json.Valid(value)
	default:
		return errors.New("the value has no type: a converter must set one")
	}
	if !valid {
		return fmt.Errorf("the value is not valid %s: fix the converter chain, or choose another topic type", t.Name())
	}
	return nil
}

func deeperThan(document []byte, limit int) bool {
	// Counting is far quicker than reading, and settles nearly every case.
	if bytes.Count(document, []byte("{"))+bytes.Count(document, []byte("[")) <= limit {
		return false
	}
	depth, quoted := 0, false
	for i := 0; i < len(document) && depth <= limit; i++ {
		switch c := document[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
	return depth > limit
}
