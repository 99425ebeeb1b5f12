package failure

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestAnErrorIsAnOutageUnlessItIsMarked(t *testing.T) {
	bad := BadMessage.Errorf("no")
	for err, want := range map[error]Kind{
		errors.New("unknown"): Outage, bad: BadMessage, fmt.Errorf("wrapped: %w", bad): BadMessage, Outage.Mark(bad): Outage,
	} {
		if got := KindOf(err); got != want {
			t.Errorf("%v is of kind %d, want %d", err, got, want)
		}
	}
}

func TestKindsCrossTheProtocol(t *testing.T) {
	for _, f := range []*pb.Failure{nil, {Reason: "A"}, {Reason: "B", Uncertain: true}, {Reason: "C", Passing: true, RetryAfterMs: 30_000}} {
		if got := ToProtocol(FromProtocol(f), strings.ToUpper); !proto.Equal(got, f) {
			t.Errorf("%v came back as %v", f, got)
		}
	}
	if got := RetryAfter(FromProtocol(&pb.Failure{Passing: true, RetryAfterMs: 2})); got != 2*time.Millisecond {
		t.Errorf("the wait is %v", got)
	}
	if f := ToProtocol(Refusal.Errorf("secret \xff"), strings.NewReplacer("secret", "***").Replace); !f.Passing || f.Reason != "*** \uFFFD" {
		t.Errorf("a refusal became %v", f)
	}
}
