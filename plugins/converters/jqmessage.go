package converters

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"

	"github.com/itchyny/gojq"

	"github.com/sluice-gateway/sluice/sdk"
)

// This file lets a jq query reach the message around the body. Compiled code is shared between goroutines, so each
// run travels in a variable, which these definitions pass to the functions in Go.
const jqPrelude = `
def property($name): _property($_run; $name);
def properties: _properties($_run);
def fields: _fields($_run);
def setproperty($name; $value): _setproperty($_run; $name; $value);
def settopic($path): _settopic($_run; $path);
def removetopic: _removetopic($_run);
.`

func compileWithMessage(query *gojq.Query) (*gojq.Code, error) {
	prelude, err := gojq.Parse(jqPrelude)
	if err != nil {
		return nil, err
	}
	query.FuncDefs = append(prelude.FuncDefs, query.FuncDefs...)
	reader := func(name string, arity int, read func(*jqRun, []any) any) gojq.CompilerOption {
		return gojq.WithFunction(name, arity+1, arity+1, func(_ any, args []any) any { return read(args[0].(*jqRun), args[1:]) })
	}
	writer := func(name string, arity int, write func(*jqRun, []any) (edit, error)) gojq.CompilerOption {
		return gojq.WithIterFunction(name, arity+1, arity+1, func(input any, args []any) gojq.Iter {
			run := args[0].(*jqRun)
			e, err := write(run, args[1:])
			if err != nil {
				return gojq.NewIter(err)
			}
			run.edits = append(run.edits, e)
			return &editScope{run: run, before: len(run.edits) - 1, input: input}
		})
	}
	return gojq.Compile(query, gojq.WithVariables([]string{"$_run"}),
		reader("_property", 1, (*jqRun).property),
		reader("_properties", 0, func(r *jqRun, _ []any) any { return r.tree(r.edited().Properties()) }),
		reader("_fields", 0, func(r *jqRun, _ []any) any { return r.tree(r.message.Fields()) }),
		writer("_setproperty", 2, (*jqRun).setProperty),
		writer("_settopic", 1, (*jqRun).setTopic),
		writer("_removetopic", 0, (*jqRun).removeTopic))
}

// jqRun is one query at work on one message.
type jqRun struct {
	limits
	message *sdk.Message
	edits   []edit // those on the way to where the query now stands
}

// edit changes a message, and tells how much memory that took.
type edit func(*sdk.Message) (bytes int)

// editScope passes its input on, and takes its edit back when the query returns for another value. So what is set for
// one item of a list never leaks to the next.
type editScope struct {
	run    *jqRun
	before int
	input  any
	passed bool
}

func (s *editScope) Next() (any, bool) {
	if s.passed {
		s.run.edits = s.run.edits[:min(s.before, len(s.run.edits))]
		return nil, false
	}
	s.passed = true
	return s.input, true
}

func (r *jqRun) apply(m *sdk.Message) (bytes int) {
	for _, e := range r.edits {
		bytes += e(m)
	}
	return bytes
}

// edited gives the message as the edits so far leave it.
func (r *jqRun) edited() *sdk.Message {
	if len(r.edits) == 0 {
		return r.message
	}
	m := r.message.With(nil)
	r.apply(m)
	return m
}

func (r *jqRun) property(args []any) any {
	name, ok := args[0].(string)
	if !ok {
		return errors.New("property takes a name as a string")
	}
	return r.tree(r.edited().Lookup(name))
}

// tree gives metadata as a jq value, or an error, which gojq raises.
func (r *jqRun) tree(metadata any) any {
	text, err := json.Marshal(metadata)
	if err != nil {
		return err
	}
	tree, err := r.parseTree(text)
	if err != nil {
		return err
	}
	if _, isMap := metadata.(map[string]*sdk.Value); isMap && tree == nil {
		return map[string]any{}
	}
	return tree
}

func (r *jqRun) setProperty(args []any) (edit, error) {
	name, ok := args[0].(string)
	if !ok || name == "" {
		return nil, errors.New("setproperty takes a name as a string that is not empty")
	}
	value, bytes := args[1], len(name)
	switch v := value.(type) {
	case map[string]any, []any:
		return nil, fmt.Errorf("the property %q cannot hold an object or array: use tojson", name)
	case string:
		bytes += len(v)
	case *big.Int:
		value = json.Number(v.String())
	}
	if n, ok := value.(json.Number); ok {
		if _, err := n.Float64(); err != nil {
			return nil, fmt.Errorf("the number for the property %q is out of range: use tostring", name)
		}
	}
	return func(m *sdk.Message) int {
		m.SetProperty(name, value)
		return bytes + partBytes*(1+len(m.Properties())/4)
	}, nil
}

func (*jqRun) setTopic(args []any) (edit, error) {
	path, ok := args[0].(string)
	if !ok || path == "" {
		return nil, errors.New("settopic takes a path as a string that is not empty")
	}
	return func(m *sdk.Message) int {
		m.Topic = path
		return len(path)
	}, nil
}

func (*jqRun) removeTopic([]any) (edit, error) {
	return func(m *sdk.Message) int {
		m.RemoveTopic()
		return 0
	}, nil
}
