package config

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

// validate reports the constraints that the walk has not already found broken.
func (r *reader) validate(root *node, schema *jsonschema.Schema, value any) {
	failure, ok := errors.AsType[*jsonschema.ValidationError](schema.Validate(value))
	if !ok || value == nil {
		return
	}
	// Recording waits until all are judged, because a fault marks the nodes above it.
	type broken struct {
		at              *node
		problem, remedy string
	}
	var all []broken
	for _, cause := range causes(failure) {
		n := root.near(cause.InstanceLocation...)
		required, ok := cause.ErrorKind.(*kind.Required)
		if !ok {
			if !r.faulty[n] {
				problem, remedy := explain(cause.ErrorKind)
				all = append(all, broken{n, problem, remedy})
			}
			continue
		}
		for _, key := range required.Missing {
			if !r.faulty[n.fields[key]] && !r.meant[absence{n, key}] {
				all = append(all, broken{n, fmt.Sprintf("%q is missing", key), "add it"})
			}
		}
	}
	// The validator's order changes from run to run.
	slices.SortStableFunc(all, func(a, b broken) int { return strings.Compare(a.at.place(), b.at.place()) })
	for _, b := range all {
		r.fault(b.at, b.problem, b.remedy)
	}
}

// causes flattens the validator's tree, but keeps alternatives together, since no one of them is the fault.
func causes(failure *jsonschema.ValidationError) []*jsonschema.ValidationError {
	switch failure.ErrorKind.(type) {
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		var all []*jsonschema.ValidationError
		for _, cause := range failure.Causes {
			all = append(all, causes(cause)...)
		}
		return all
	}
	return []*jsonschema.ValidationError{failure}
}

// explain stands in for the validator's own messages, which quote the value.
func explain(broken jsonschema.ErrorKind) (problem, remedy string) {
	const small, large, form = "the number is too small", "the number is too large", "the value has the wrong form"
	switch k := broken.(type) {
	case *kind.Minimum:
		return small, "use " + bound(k.Want) + " or more"
	case *kind.ExclusiveMinimum:
		return small, "use more than " + bound(k.Want)
	case *kind.Maximum:
		return large, "use " + bound(k.Want) + " or less"
	case *kind.ExclusiveMaximum:
		return large, "use less than " + bound(k.Want)
	case *kind.MinLength:
		if k.Got == 0 {
			return "the text is empty", "give it a value"
		}
		return "the text is too short", fmt.Sprintf("use at least %d characters", k.Want)
	case *kind.MaxLength:
		return "the text is too long", fmt.Sprintf("use at most %d characters", k.Want)
	case *kind.MinItems:
		return "the list is too short", fmt.Sprintf("give at least %d", k.Want)
	case *kind.MaxItems:
		return "the list is too long", fmt.Sprintf("give at most %d", k.Want)
	case *kind.UniqueItems:
		return fmt.Sprintf("items %d and %d are the same", k.Duplicates[0], k.Duplicates[1]), "keep one of the two"
	case *kind.Enum:
		return "the value is not allowed", "use one of " + string(encode(k.Want))
	case *kind.Type:
		return "the value is of the wrong type", "write " + describe(k.Want)
	case *kind.Pattern:
		return form, "make it match " + k.Want
	case *kind.Format:
		return form, "write it in the format " + k.Want
	case *kind.AnyOf, *kind.OneOf:
		return "the value fits none of the allowed forms, or several", seeReference
	}
	return fmt.Sprintf("the value breaks the schema's rule %q", strings.Join(broken.KeywordPath(), "/")), seeReference
}

const seeReference = "see docs/configuration.md, or `sluice plugins` for a component's parameters"

func bound(limit *big.Rat) string {
	digits, _ := limit.FloatPrec()
	return limit.FloatString(digits)
}
