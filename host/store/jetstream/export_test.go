package jetstream_test

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/jetstream"
	"github.com/sluice-gateway/sluice/host/store/jetstream/jetstreamtest"
)

// showExport leaves out epochs and sequences.
func showExport(t *testing.T, items iter.Seq2[store.Item, error]) (lines []string) {
	t.Helper()
	for item, err := range items {
		check(t, err)
		switch r := item.Record; {
		case r != nil:
			lines = append(lines, strings.TrimSpace(fmt.Sprint(show(*r)[0], " ", r.Millis, " ", r.Order.Key)))
		case item.Log != nil:
			lines = append(lines, string(item.Log.Log))
		default:
			lines = append(lines, fmt.Sprintf("%s: %s", item.State.Key, item.State.Value))
		}
	}
	return lines
}

func TestAnExportImportsIntoAnotherGateway(t *testing.T) {
	t.Parallel()
	from, to := newGateway(t), newGateway(t)
	h := start(t, from)
	ordered := records(plain, 1, "a=1", "gone=1", "gone", "moved=1", "moved", "a=2")
	ordered[5].Order.Key = "k=7"
	h.commit(leased(h.lead(plain), ordered))
	h.commit(records(lastTwoS, 1000, "s=old"))
	h.commit(records(lastTwoS, 5000, "s=1", "s=2", "moved=2"))
	h.commit(records(lastTen, 6, "again=1", "again", "again=2"))
	h.publish(inMemory, "memory=1")
	check(t, put(h.ctx, h, "key", []byte("value")))
	want := []string{"file0", "file1", "file10", "s=1 5000", "s=2 5000", "moved=2 5000", "gone 1", "a=2 1 k=7", "again=2 6", "key: value"}
	same(t, showExport(t, h.Export(h.ctx)), want...)

	start(t, to).Close()
	check(t, jetstream.Import(h.ctx, to, jetstream.Export(h.ctx, from)))
	same(t, showExport(t, jetstream.Export(h.ctx, to)), want...)
	before, after := must(h.Head("a")), must(start(t, to).Head("a"))
	if after.Sequence <= before.Sequence || after.Epoch == before.Epoch {
		t.Errorf("%+v was imported as %+v", before.Stamp, after.Stamp)
	}
}

func TestAnImportTakesOnlyAnUnusedGateway(t *testing.T) {
	t.Parallel()
	refuses := func(c jetstream.Config, want string) {
		t.Helper()
		err := jetstream.Import(t.Context(), c, func(func(store.Item, error) bool) {})
		if failure.KindOf(err) != failure.Refusal || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	c := newGateway(t)
	h := start(t, c)
	refuses(c, "is running")
	h.publish(inMemory, "a=1")
	h.Close()
	refuses(c, "1 topics")
	same(t, start(t, c).list(), "a=1")

	c.ID = "other"
	h = start(t, c)
	check(t, put(h.ctx, h, "key", []byte("value")))
	h.Close()
	refuses(c, "1 entries of state")
}

func TestAnInterruptedImportIsNoGateway(t *testing.T) {
	t.Parallel()
	h, to, cut := start(t, jetstream.Config{}), newGateway(t), errors.New("cut short")
	h.publish(plain, "a=1")
	err := jetstream.Import(h.ctx, to, func(yield func(store.Item, error) bool) {
		_ = yield(store.Item{Log: &store.Position{Log: lastTen.Log}}, nil) && yield(store.Item{State: &store.Pair{Key: "k", Value: []byte("v")}}, nil)
		for i := range 1500 {
			yield(store.Item{Record: &records(lastTen, 1, fmt.Sprint(i, "=1"))[0]}, nil)
		}
		yield(store.Item{}, cut)
	})
	if !errors.Is(err, cut) {
		t.Fatal(err)
	}
	if _, err := jetstream.Open(h.ctx, to, hclog.NewNullLogger()); failure.KindOf(err) != failure.Refusal || !strings.Contains(err.Error(), "not finished") {
		t.Errorf("a host got %v", err)
	}
	for _, err := range jetstream.Export(h.ctx, to) {
		if err == nil {
			t.Fatal("half a gateway was exported")
		}
	}
	check(t, jetstream.Import(h.ctx, to, h.Export(h.ctx)))
	same(t, showExport(t, jetstream.Export(h.ctx, to)), showExport(t, h.Export(h.ctx))...)
}

func TestAnExportKeepsTopicsThatMoveOnMeanwhile(t *testing.T) {
	t.Parallel()
	h := start(t, jetstream.Config{})
	lastTwo := origin(store.Properties{TimeSeries: true, Retained: store.Range{Limit: 2}})
	h.publish(plain, "a=1")
	h.publish(lastTwo, "s=1", "s=2")
	var got []string
	for item, err := range h.Export(h.ctx) {
		if check(t, err); item.Record != nil {
			got = append(got, show(*item.Record)...)
		} else if item.Log.Log == plain.Log {
			h.publish(plain, "a=2")
			h.publish(lastTwo, "s=3")
		}
	}
	same(t, got, "a=2", "s=2", "s=3")
}

func TestAnExportOfLargeValuesStoresNothing(t *testing.T) {
	t.Parallel()
	s := jetstreamtest.Server(t, func(o *server.Options) { o.MaxPayload = 8 << 20 })
	c := jetstream.Config{Options: []nats.Option{nats.InProcessServer(s)}}
	same(t, showExport(t, jetstream.Export(t.Context(), c)))
	if streams := must(client(t, s.ClientURL()).AccountInfo(t.Context())).Streams; streams != 0 {
		t.Errorf("the export made %d streams", streams)
	}
	h, large := start(t, jetstream.Config{URL: s.ClientURL()}), "s="+strings.Repeat("x", 7<<20)
	for range 6 {
		h.commit(records(lastTen, 1, large))
	}
	if got := showExport(t, jetstream.Export(h.ctx, c)); !slices.Equal(got[1:], slices.Repeat([]string{large + " 1"}, 6)) {
		t.Errorf("got %d items, want the log and 6 values", len(got))
	}
}
