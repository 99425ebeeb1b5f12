package sdktest

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/sdk"
)

// pump is a service that hands everything to the host, unless it is told to fail.
type pump struct {
	Fail bool `json:"fail"`
}

func (pump) Plan() *sdk.Plan { return &sdk.Plan{} }

func (p pump) Run(_ context.Context, host *sdk.Host) error {
	consumer, err := host.Open(&sdk.Source{})
	if err != nil || p.Fail {
		return errors.New("as told")
	}
	return consumer.Pump(sdk.PumpOptions{})
}

var pumpService = sdk.NewService("PUMP", func(_ context.Context, p pump) (pump, error) { return p, nil })

func TestAPumpConforms(t *testing.T) { Conform(t, pumpService, "", Text("a"), Text("b")) }

func TestConformanceFindsFaults(t *testing.T) {
	converter := func(convert func(*sdk.Message)) *sdk.Component {
		return sdk.Convert("c", func(_ context.Context, m *sdk.Message) error {
			convert(m)
			return nil
		})
	}
	samples := []Message{Text("a")}
	for want, err := range map[string]error{
		"index out of range":      handlesOddBodies(New(t, converter(func(m *sdk.Message) { m.Body[0]++ }), ""), samples),
		"which is not JSON":       succeeds(New(t, converter(func(m *sdk.Message) { m.Type = sdk.JSON }), ""), samples),
		"that it produces INT64":  succeeds(New(t, converter(func(*sdk.Message) {}).Produces(sdk.Int64), ""), samples),
		"would pause the service": runsTwice(New(t, pumpService, `{"fail": true}`), samples),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
