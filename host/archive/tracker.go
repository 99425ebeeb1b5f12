package archive

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/itchyny/gojq"

	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	// maxFieldBytes bounds a tracked value, which travels in the annotations of a dead letter.
	maxFieldBytes = 1024
	// queryTimeout ends a query that loops, so that tracking cannot hold up a service.
	queryTimeout = time.Second
)

// Tracker takes from a message the fields by which an operator will look for it. It is safe for concurrent use.
type Tracker struct {
	names   map[string]string
	queries map[string]*gojq.Code
}

// NewTracker maps each label to the name of a header, property or annotation, or to a jq path into a JSON body if it
// starts with a dot. With no fields it gives nil, which tracks nothing.
func NewTracker(fields map[string]string) (*Tracker, error) {
	if len(fields) == 0 {
		return nil, nil
	}
	t := &Tracker{names: map[string]string{}, queries: map[string]*gojq.Code{}}
	for _, label := range slices.Sorted(maps.Keys(fields)) {
		switch source := fields[label]; {
		case label == "" || strings.Contains(label, "="):
			return nil, fmt.Errorf("the tracked field %q could not be searched as LABEL=VALUE: give it a label without =", label)
		case source == "":
			return nil, fmt.Errorf("the tracked field %q is empty: give a property name, or a jq path such as .order.id", label)
		case !strings.HasPrefix(source, "."):
			t.names[label] = source
		default:
			query, err := gojq.Parse(source)
			if err == nil {
				t.queries[label], err = gojq.Compile(query)
			}
			if err != nil {
				return nil, fmt.Errorf("the tracked field %q is not a jq path such as .order.id: %w", label, err)
			}
		}
	}
	return t, nil
}

// Fields gives the tracked values of a message as text. What is missing, null or empty is left out: tracking never
// fails a message.
func (t *Tracker) Fields(body []byte, lookup func(string) *pb.Value) map[string]string {
	if t == nil {
		return nil
	}
	fields := make(map[string]string, len(t.names)+len(t.queries))
	keep := func(label, text string) {
		if len(text) > maxFieldBytes {
			text = strings.ToValidUTF8(strings.Clone(text[:maxFieldBytes]), "")
		}
		if text != "" {
			fields[label] = text
		}
	}
	for label, name := range t.names {
		keep(label, lookup(name).Format())
	}
	if len(t.queries) == 0 {
		return fields
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\uFEFF"))))
	decoder.UseNumber()
	var document any
	if decoder.Decode(&document) != nil {
		return fields
	}
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	for label, query := range t.queries {
		result, _ := query.RunWithContext(ctx, document).Next()
		keep(label, format(result))
	}
	return fields
}

func format(result any) string {
	switch r := result.(type) {
	case nil, error:
		return ""
	case string:
		return r
	}
	text, _ := gojq.Marshal(result) // every result of a query has a JSON form
	return string(text)
}

// Matches reports whether fields has every one of the wanted values.
func Matches(fields, wanted map[string]string) bool {
	for label, value := range wanted {
		if got, found := fields[label]; !found || got != value {
			return false
		}
	}
	return true
}
