package store

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/proto/pb"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestRanges(t *testing.T) {
	for text, want := range map[string]Range{" ": {}, "LIMIT 3": {Limit: 3}, "last 5 Ms": {Last: 5 * time.Millisecond}, "last 2h  limit 7": {7, 2 * time.Hour}} {
		if got := must(ParseRange(text)); got != want {
			t.Errorf("%q gave %v", text, got)
		}
	}
	for _, bad := range []string{"limit", "limit 0", "limit -1", "last 5", "last 5m", "limit 1 limit 2", "limit 1last 1s", "last 9999999999h"} {
		if _, err := ParseRange(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		r := Range{rapid.IntRange(0, 1<<30).Draw(t, "limit"), time.Duration(rapid.Uint32().Draw(t, "last")) * time.Millisecond}
		if got := must(ParseRange(r.String())); got != r {
			t.Fatalf("read back as %v", got)
		}
	})
}

func FuzzRange(f *testing.F) {
	f.Add("last 10S limit 5")
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := ParseRange(text); err == nil && must(ParseRange(r.String())) != r {
			t.Errorf("%v does not read back", r)
		}
	})
}

func TestAnOrderIsReadAsItWasWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := rapid.Make[Order]().Draw(t, "order")
		if got := ParseOrder(string(o.Append(nil))); got != o.Lasting() {
			t.Fatalf("got %+v", got)
		}
	})
}

func TestAnOriginIsReadAsItWasWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := NewOrigin(rapid.String().Draw(t, "service"), pb.Type(rapid.IntRange(0, 5).Draw(t, "type")), Properties{
			Persistence: Persistence(rapid.IntRange(0, 3).Draw(t, "policy")), TimeSeries: rapid.Bool().Draw(t, "series"), DontRetain: rapid.Bool().Draw(t, "passing"),
			Retained: Range{Limit: rapid.IntRange(0, 9).Draw(t, "limit")}, ExpireAfter: time.Duration(rapid.Uint32().Draw(t, "expiry")) * time.Millisecond,
		})
		if got := must(ParseOrigin(o.Text)); *got != *o {
			t.Fatalf("%+v is read back as %+v", o, got)
		}
	})
}

func FuzzOrigin(f *testing.F) {
	f.Add("JSON n=limit+1&r=last+5ms&s=prices&x=60000")
	f.Fuzz(func(t *testing.T, text string) {
		if o, err := ParseOrigin(text); err == nil && must(ParseOrigin(o.Text)).Text != o.Text {
			t.Errorf("%q does not read back", o.Text)
		}
	})
}
