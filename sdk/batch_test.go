package sdk_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

var errorsByBody = map[string]error{
	"bad":    errors.New("no"),
	"unsure": sdk.Uncertain(errors.New("perhaps")),
	"away":   sdk.Passing(errors.New("later")),
	"busy":   sdk.Passing(fmt.Errorf("wrapped: %w", sdk.RetryAfter(errors.New("slow down"), 30*time.Second))),
}

var judge = sdk.Convert("judge", func(_ context.Context, m *sdk.Message) error { return errorsByBody[string(m.Body)] })

func splitAt(separator string) *sdk.Component {
	return sdk.Convert("split at "+separator, func(_ context.Context, m *sdk.Message) error {
		var parts []*sdk.Message
		for part := range bytes.SplitSeq(m.Body, []byte(separator)) {
			parts = append(parts, m.With(part))
		}
		m.Split(parts...)
		return nil
	})
}

func TestABadPartFailsAlone(t *testing.T) {
	chain := sdktest.Chain(t, sdktest.Step{Component: splitAt(";")}, sdktest.Step{Component: splitAt(",")}, sdktest.Step{Component: judge})
	for body, want := range map[string]string{
		"a;bad;c":    "STRING a\nfailed part: judge: no\nSTRING c\n",
		"bad,b;c":    "failed part: judge: no\nSTRING b\nSTRING c\n",
		"bad":        "error: judge: no\n",
		"bad;unsure": "uncertain: judge: perhaps\n",
		"a;b,away":   "outage: judge: later\n",
		"a;busy":     "outage for 30s: judge: wrapped: slow down\n",
	} {
		if got := chain.Batch(sdktest.Text(body))[0].String(); got != want {
			t.Errorf("%s gave %q, want %q", body, got, want)
		}
	}
}

func TestSendKeepsTheKindOfAnError(t *testing.T) {
	sink := sdktest.New(t, sdk.Write("s", func(ctx context.Context, m *sdk.Message) error {
		return sdk.Send(ctx, "", &sdk.Target{Name: "q"}, m)[0]
	}), "")
	sink.Broker = func(sent sdktest.Sent) error { return errorsByBody[sent.Message.Body] }
	for body, cause := range errorsByBody {
		want := sdktest.Outcome{Err: fmt.Errorf("s: %w", cause)}.String()
		if got := sink.Batch(sdktest.Text(body))[0].String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestWhereAConvertCallStops(t *testing.T) {
	server := sdk.NewServer(nil, judge)
	if _, err := server.Configure(t.Context(), &pb.ConfigureRequest{Instance: 1, Kind: pb.Kind_KIND_CONVERTER, Name: "judge"}); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		body        string
		answerBytes uint64
		want        int
	}{
		{"good", 0, 5}, {"bad", 0, 5}, {"unsure", 0, 1}, {"away", 0, 1},
		{"good", 1, 1}, {"good", 3 * (4 + pb.PartBytes), 3}, {"", 2 * pb.PartBytes, 2},
	} {
		response, err := server.Convert(t.Context(), &pb.BatchRequest{
			Instances: []uint64{1}, Messages: slices.Repeat([]*pb.Message{{Body: []byte(c.body)}}, 5), AnswerBytes: c.answerBytes,
		})
		if got := len(response.GetOutcomes()); got != c.want {
			t.Errorf("%+v: got %d outcomes and the error %v", c, got, err)
		}
	}
}

func TestARemovalLeavesTheChain(t *testing.T) {
	remove := sdk.Convert("remove", func(_ context.Context, m *sdk.Message) error {
		if m.Topic = "orders/1"; string(m.Body) == "bad" {
			m.RemoveTopic()
		}
		return nil
	})
	chain := sdktest.Chain(t, sdktest.Step{Component: splitAt(",")}, sdktest.Step{Component: remove}, sdktest.Step{Component: judge})
	want := "STRING a\n  topic orders/1\nremoves the topic\n  topic orders/1\n"
	if got := chain.Batch(sdktest.Text("a,bad"))[0].String(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
