// Command sluice-plugin-mask is an example of a converter with parameters. It hides fields of a JSON object.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sluice-gateway/sluice/sdk"
)

func main() { sdk.Serve(component) }

var component = sdk.NewConverter("mask", newMask).
	Summary("Hides fields of a JSON object.").
	Produces(sdk.JSON)

type parameters struct {
	Fields []string `json:"fields" jsonschema:"required,minItems=1" jsonschema_description:"The top-level fields to hide."`
	With   string   `json:"with" jsonschema:"default=***" jsonschema_description:"What stands in their place."`
}

type mask struct {
	fields []string
	with   json.RawMessage
}

func newMask(_ context.Context, p parameters) (*mask, error) {
	with, err := json.Marshal(p.With)
	return &mask{fields: p.Fields, with: with}, err
}

// Convert leaves the other values as raw JSON, so that large numbers keep their digits.
func (c *mask) Convert(_ context.Context, m *sdk.Message) error {
	var object map[string]json.RawMessage
	if err := json.Unmarshal(m.Body, &object); err != nil {
		return fmt.Errorf("the body is not a JSON object: %w", err)
	}
	if object == nil {
		return errors.New("the body is null, not a JSON object")
	}
	for _, field := range c.fields {
		if _, present := object[field]; present {
			object[field] = c.with
		}
	}
	body, err := json.Marshal(object)
	m.Body, m.Type = body, sdk.JSON
	return err
}
