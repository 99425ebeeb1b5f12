package sdk_test

import (
	"bytes"
	"context"
	"fmt"

	"github.com/sluice-gateway/sluice/sdk"
)

// This is a whole plugin.
func ExampleServe() {
	sdk.Serve(sdk.Convert("trim", func(_ context.Context, m *sdk.Message) error {
		m.Body = bytes.TrimSpace(m.Body)
		return nil
	}))
}

func ExampleNewConverter() {
	type parameters struct {
		Separator string `json:"separator" jsonschema:"default=;" jsonschema_description:"Where to split."`
	}
	sdk.Serve(sdk.NewConverter("split", func(_ context.Context, p parameters) (sdk.Func, error) {
		return func(_ context.Context, m *sdk.Message) error {
			var parts []*sdk.Message
			for piece := range bytes.SplitSeq(m.Body, []byte(p.Separator)) {
				parts = append(parts, m.With(piece))
			}
			m.Split(parts...)
			return nil
		}, nil
	}).Summary("Splits a text.").Accepts(sdk.String))
}

func ExampleMessage_With() {
	m := &sdk.Message{Body: []byte("a;b"), Type: sdk.String}
	m.SetProperty("region", "eu")
	part := m.With([]byte("a"))
	part.SetProperty("index", 0)
	fmt.Println(len(m.Properties()), len(part.Properties()), part.Lookup("region").Format())
	// Output: 1 2 eu
}

func ExampleTemplate_Fill() {
	template, _ := sdk.ParseTemplate("prices/${symbol}")
	m := &sdk.Message{}
	m.SetProperty("symbol", "ACME")
	fmt.Println(template.Fill(m, nil))
	// Output: prices/ACME <nil>
}

func ExamplePassing() {
	err := fmt.Errorf("saving: %w", sdk.Passing(context.DeadlineExceeded))
	fmt.Println(sdk.IsPassing(err), sdk.Passing(nil))
	// Output: true <nil>
}

func ExampleSecret() {
	password := sdk.Secret("hunter2")
	fmt.Println(password, len(string(password)))
	// Output: *** 7
}
