package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	reflection "github.com/invopop/jsonschema"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The formats that steer the walk. Plugins know the first three.
const (
	formatFile = "file"
	formatPath = "path"
	// formatShared is the name of a shared configuration.
	formatShared = "shared-config"
	// formatVerbatim is text that is never expanded.
	formatVerbatim = "verbatim"
	// formatPublic is text that is no secret, even if it came from a reference.
	formatPublic = "public"
	// formatSkipped is a value that has no effect, or that is read on its own.
	formatSkipped = "skipped"
	// formatDeferred is an object whose schema only a plugin knows.
	formatDeferred = "deferred"
)

type (
	skipped  struct{}
	deferred map[string]any
)

// JSONSchema marks the key for the walk.
func (skipped) JSONSchema() *reflection.Schema { return &reflection.Schema{Format: formatSkipped} }

// JSONSchema marks the key for the walk.
func (deferred) JSONSchema() *reflection.Schema {
	return &reflection.Schema{Type: "object", Format: formatDeferred}
}

// compiled holds schemas by their text, and the host's own also by their Go type.
var compiled sync.Map

func compile(text string) (*jsonschema.Schema, error) {
	if cached, ok := compiled.Load(text); ok {
		return cached.(*jsonschema.Schema), nil
	}
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // A schema may refer to nothing outside itself.
	compiler.AssertFormat()                          // Otherwise the compiled schema forgets its formats.
	for _, name := range []string{formatFile, formatPath, formatShared, formatVerbatim, formatPublic, formatSkipped, formatDeferred} {
		compiler.RegisterFormat(&jsonschema.Format{Name: name, Validate: func(any) error { return nil }})
	}
	const address = "sluice:///parameters"
	if err := compiler.AddResource(address, document); err != nil {
		return nil, err
	}
	schema, err := compiler.Compile(address)
	if err != nil {
		return nil, err
	}
	compiled.Store(text, schema)
	return schema, nil
}

func schemaOf[T any]() *jsonschema.Schema {
	goType := reflect.TypeFor[T]()
	if cached, ok := compiled.Load(goType); ok {
		return cached.(*jsonschema.Schema)
	}
	reflector := reflection.Reflector{Anonymous: true, DoNotReference: true, RequiredFromJSONSchemaTags: true}
	schema, err := compile(string(encode(reflector.ReflectFromType(goType))))
	if err != nil {
		panic(fmt.Sprintf("the tags of %v give no schema: %v", goType, err))
	}
	compiled.Store(goType, schema)
	return schema
}

// anything is the schema of a value about which nothing is said.
var anything = &jsonschema.Schema{}

// narrow follows references and alternatives to the schema that describes a value of this shape.
func narrow(s *jsonschema.Schema, have shape) *jsonschema.Schema {
	for range maxDepth {
		if s.Types != nil || s.Properties != nil {
			break
		}
		branches := slices.Concat(s.AnyOf, s.OneOf, s.AllOf)
		if s.Ref != nil {
			branches = []*jsonschema.Schema{s.Ref}
		} else {
			branches = slices.DeleteFunc(branches, func(branch *jsonschema.Schema) bool { return !admits(branch, have) })
		}
		if len(branches) != 1 {
			break // The validator alone judges a value that several branches could describe.
		}
		s = branches[0]
	}
	return s
}

func typesOf(s *jsonschema.Schema) []string {
	if s.Types == nil {
		return nil
	}
	return s.Types.ToStrings()
}

func admits(s *jsonschema.Schema, have shape) bool {
	shapes := map[string]shape{"null": null, "object": object, "array": list, "string": scalar, "integer": scalar, "number": scalar, "boolean": scalar}
	return s.Types == nil || slices.ContainsFunc(typesOf(s), func(name string) bool { return shapes[name] == have })
}

func formatOf(s *jsonschema.Schema) string {
	if s.Format == nil {
		return ""
	}
	return s.Format.Name
}

// fieldSchema gives nil for a key that the schema forbids.
func fieldSchema(s *jsonschema.Schema, key string) *jsonschema.Schema {
	if field := s.Properties[key]; field != nil {
		return field
	}
	for pattern, field := range s.PatternProperties {
		if pattern.MatchString(key) {
			return field
		}
	}
	if field, ok := s.AdditionalProperties.(*jsonschema.Schema); ok {
		return field
	}
	if s.AdditionalProperties == false {
		return nil
	}
	return anything
}

func itemSchema(s *jsonschema.Schema, index int) *jsonschema.Schema {
	if index < len(s.PrefixItems) {
		return s.PrefixItems[index]
	}
	if s.Items2020 != nil {
		return s.Items2020
	}
	if item, ok := s.Items.(*jsonschema.Schema); ok {
		return item
	}
	return anything
}

func keysOf(s *jsonschema.Schema) []string { return slices.Sorted(maps.Keys(s.Properties)) }

// defaultsOf gives what a document means that leaves out every object which it may leave out.
func defaultsOf(s *jsonschema.Schema) map[string]any {
	defaults := map[string]any{}
	for key, field := range s.Properties {
		if field.Default != nil {
			defaults[key] = *field.Default
		} else if nested := defaultsOf(field); len(nested) > 0 && len(field.Required) == 0 {
			defaults[key] = nested
		}
	}
	return defaults
}
