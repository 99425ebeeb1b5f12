package sdk_test

import (
	"context"
	"testing"

	"github.com/sluice-gateway/sluice/proto/pb"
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

func TestOnlyTheBodyThatWasCheckedPassesForJSON(t *testing.T) {
	server := sdk.NewServer(nil, sdk.Convert("x", func(_ context.Context, m *sdk.Message) error {
		if m.CheckJSON(7) == nil && m.Body[0] == '1' {
			m.Body[0] = 'x'
		}
		return nil
	}))
	if _, err := server.Configure(t.Context(), &pb.ConfigureRequest{Kind: pb.Kind_KIND_CONVERTER, Name: "x", Parameters: "{}"}); err != nil {
		t.Fatal(err)
	}
	for body, want := range map[string]uint32{"2": 7, "1": 0, "{": 0} {
		response, err := server.Convert(t.Context(), &pb.BatchRequest{Instances: []uint64{0}, Messages: []*pb.Message{{Body: []byte(body)}}})
		if err != nil {
			t.Fatal(err)
		}
		if got := response.Outcomes[0].Messages[0].JsonDepth; got != want {
			t.Errorf("%s: json_depth is %d, want %d", body, got, want)
		}
	}
}
