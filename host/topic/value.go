package topic

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// checkValue makes sure that a value can be shown to subscribers as its type.
func (l Limits) checkValue(u *Update) error {
	t, value := u.Type, u.Value
	if len(value) > l.ValueBytes {
		return fmt.Errorf("the value has %d bytes and the limit for a topic value is %d (host.limits.messageBytes)", len(value), l.ValueBytes)
	}
	var valid bool
	switch t {
	case pb.Type_TYPE_BINARY:
		valid = true
	case pb.Type_TYPE_STRING:
		valid = utf8.Valid(value)
	case pb.Type_TYPE_JSON:
		var err error
		if u.JSONDepth == 0 || u.JSONDepth > l.Depth {
			err = pb.CheckJSON(value, l.Depth)
		}
		if errors.Is(err, pb.ErrTooDeep) {
			return fmt.Errorf("the JSON value is nested deeper than the limit of %d (host.limits.nestingDepth)", l.Depth)
		}
		valid = err == nil && utf8.Valid(value)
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
