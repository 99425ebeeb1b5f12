package sdk

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/invopop/jsonschema"
)

// Secret is a parameter that the host keeps out of every log and reply. It prints as stars; string(s) is its value.
type Secret string

// String hides the value.
func (Secret) String() string { return "***" }

// JSONSchema marks the parameter for the host.
func (Secret) JSONSchema() *jsonschema.Schema {
	return &jsonschema.Schema{Type: "string", WriteOnly: true}
}

// File is a parameter that names a file to read. The host makes it absolute, starting from the configuration file,
// and `sluice check` verifies that it exists.
type File string

// JSONSchema marks the parameter for the host.
func (File) JSONSchema() *jsonschema.Schema {
	return &jsonschema.Schema{Type: "string", Format: "file"}
}

// Path is like File, but need not exist.
type Path string

// JSONSchema marks the parameter for the host.
func (Path) JSONSchema() *jsonschema.Schema {
	return &jsonschema.Schema{Type: "string", Format: "path"}
}

func reflectSchema[P any]() *jsonschema.Schema {
	reflector := jsonschema.Reflector{Anonymous: true, DoNotReference: true, RequiredFromJSONSchemaTags: true}
	schema := reflector.ReflectFromType(reflect.TypeFor[P]())
	// The library leaves the items of a list's default as strings, whatever their type.
	for field := schema.Properties.Oldest(); field != nil; field = field.Next() {
		if items, ok := field.Value.Default.([]any); ok && field.Value.Items.Type != "string" {
			for i, item := range items {
				items[i] = json.RawMessage(fmt.Sprint(item))
			}
		}
	}
	return schema
}

func schemaOf[P any]() (string, error) {
	if reflect.TypeFor[P]() == reflect.TypeFor[struct{}]() {
		return "", nil
	}
	text, err := json.Marshal(reflectSchema[P]())
	return string(text), err
}

// decodeParameters starts from the defaults in P's tags, so that they hold in a test without a host too.
func decodeParameters[P any](text string) (P, error) {
	var parameters P
	given := map[string]json.RawMessage{}
	if text != "" {
		if err := json.Unmarshal([]byte(text), &given); err != nil {
			return parameters, fmt.Errorf("parameters: %w", err)
		}
	}
	schema := reflectSchema[P]()
	for _, name := range schema.Required {
		if given[name] == nil {
			return parameters, fmt.Errorf("the parameter %q is required", name)
		}
	}
	for field := schema.Properties.Oldest(); field != nil; field = field.Next() {
		if field.Value.Default == nil || given[field.Key] != nil {
			continue
		}
		value, err := json.Marshal(field.Value.Default)
		if err != nil {
			return parameters, err
		}
		given[field.Key] = value
	}
	merged, err := json.Marshal(given)
	if err != nil {
		return parameters, err
	}
	decoder := json.NewDecoder(strings.NewReader(string(merged)))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	if err := decoder.Decode(&parameters); err != nil {
		return parameters, fmt.Errorf("parameters: %w", err)
	}
	return parameters, nil
}
