package sdk_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

// quitter is a service that gives up at the first message that reaches it.
type quitter struct{}

func (quitter) Plan() *sdk.Plan { return &sdk.Plan{Source: &sdk.Source{Name: "q"}} }

func (q quitter) Run(_ context.Context, host *sdk.Host) error {
	consumer, err := host.Open(q.Plan().Source)
	if err != nil {
		return err
	}
	options := sdk.ExecuteOptions{Executions: 1, Process: sdk.ProcessOptions{Settle: true}, OwnMediaType: "text/own"}
	return consumer.Execute(options, func(d *sdk.Delivery) error { return errors.New("got " + string(d.Message.Body)) })
}

func TestExecuteHandsOverOnlyWhatIsAskedForAndEndsWithItsHandlersError(t *testing.T) {
	run := sdktest.New(t, sdk.NewService("Q", func(context.Context, struct{}) (quitter, error) { return quitter{}, nil }), "").Start()
	fates := run.Deliver(sdktest.Text("a"), sdktest.Message{Body: "b", ContentType: "Text/Own; v=1"})
	if len(fates[0].Processed) != 1 || !fates[1].Released {
		t.Errorf("got %+v", fates)
	}
	if err := run.Stop(); err == nil || !strings.Contains(err.Error(), "got b") {
		t.Errorf("got %v", err)
	}
}
