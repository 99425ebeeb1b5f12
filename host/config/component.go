package config

import "os"

// Component is one use of a service type, converter or sink.
type Component struct {
	Name, Place string

	parameters *node
	// hostKeys were taken out of the parameters by the host.
	hostKeys []string
	// unreadable says why parameters is nil, if it is not simply that there are none.
	unreadable Faults
}

// NewComponent gives a component that no configuration names. Its files resolve against the working directory.
func NewComponent(name, parametersJSON, place string) Component {
	c := Component{Name: name, Place: place}
	if parametersJSON == "" {
		return c
	}
	dir, _ := os.Getwd() // Without it, paths stay relative to the same directory.
	r := newReader()
	c.parameters = r.parse([]byte(parametersJSON), &origin{name: place, dir: dir})
	if c.unreadable = r.faults(); c.unreadable == nil {
		r.expandAll(c.parameters)
	}
	return c
}

// Parameters gives the component's parameters as a JSON object that fits the plugin's schema, and the secrets among
// them. An empty schema takes no parameters. References have the values that they had when the document was loaded.
// It is safe for concurrent use.
func (c Component) Parameters(schema string) (parameters string, secrets []string, faults Faults) {
	if c.unreadable != nil {
		return "", nil, c.unreadable
	}
	if schema == "" {
		schema = `{"type":"object","additionalProperties":false}`
	}
	wanted, err := compile(schema)
	if err != nil {
		return "", nil, Faults{{c.Place, "the plugin's schema for " + c.Name + " is not valid: " + err.Error(), "correct or replace the plugin"}}
	}
	given := c.parameters
	if given == nil {
		given = &node{shape: object, origin: &origin{name: c.Place}}
	}
	r := newReader()
	r.hostKeys = c.hostKeys
	value := r.conform(given, wanted)
	return string(encode(value)), distinct(r.secrets), r.faults()
}

type componentKeys struct {
	Name       string   `json:"name" jsonschema:"required,minLength=1,format=verbatim"`
	Parameters deferred `json:"parameters"`
}

// components leaves out entries without a name, which have their fault already.
func components(entries *node, keys []componentKeys) []Component {
	var all []Component
	for i, entry := range entries.elements() {
		if i < len(keys) && keys[i].Name != "" {
			all = append(all, Component{Name: keys[i].Name, Place: entry.place(), parameters: entry.objectAt("parameters")})
		}
	}
	return all
}
