package sdk_test

import (
	"context"
	"testing"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

// An unchanged body is not sent back, so one that is changed in place must not pass for it.
func TestABodyChangedInPlaceComesBack(t *testing.T) {
	in := sdktest.New(t, sdk.Convert("x", func(_ context.Context, m *sdk.Message) error {
		m.Body[0] = 'x'
		return nil
	}), "")
	for body, want := range map[string]string{"abc": "xbc", "xyz": "xyz"} {
		if got := in.One(sdktest.Text(body)).Body; got != want {
			t.Errorf("%s: got %s, want %s", body, got, want)
		}
	}
}
