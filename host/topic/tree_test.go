package topic

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/embedded"
	"github.com/sluice-gateway/sluice/host/store/jetstream/jetstreamtest"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestTypesAndPathsSurviveARestart(t *testing.T) {
	onBoth(t, func(t *testing.T, c engine) {
		ctx, h := jetstreamtest.Context(t), start(t, c, Limits{})
		must(h.writer("a b&c", store.Properties{}).Publish(ctx, []Update{
			update("/a/*/> .%\r\n\x00\ufffd/", pb.Type_TYPE_STRING, []byte("é\n")),
			update("b/日本", pb.Type_TYPE_JSON, []byte("{\n \"a\": 1}")),
			update("c", pb.Type_TYPE_INT64, []byte("-9223372036854775808")),
			update("d", pb.Type_TYPE_DOUBLE, []byte("1e-7")),
			update("e", pb.Type_TYPE_BINARY, []byte{0xff}),
			update("f", pb.Type_TYPE_STRING, nil),
		}))
		h.shutDown()
		h = start(t, c, Limits{})
		var got []string
		for cursor := ""; len(got) == 0 || cursor != ""; {
			events, next, err := h.List(ctx, nil, cursor, 4)
			h.check(err)
			for _, e := range events {
				start, _, _ := strings.Cut(string(e.JSON()), `,"timestamp":"20`)
				got = append(got, start)
			}
			cursor = next
		}
		h.same(got,
			`{"path":"a/*/\u003e .%\r\n\u0000`+"\ufffd"+`","type":"STRING","value":"é\n","sequence":1`,
			`{"path":"b/日本","type":"JSON","value":{"a":1},"sequence":2`,
			`{"path":"c","type":"INT64","value":-9223372036854775808,"sequence":3`,
			`{"path":"d","type":"DOUBLE","value":1e-7,"sequence":4`,
			`{"path":"e","type":"BINARY","value":"/w==","sequence":5`,
			`{"path":"f","type":"STRING","value":"","sequence":6`)
		if _, err := h.writer("x", store.Properties{}).Publish(ctx, updates("c=text")); err == nil {
			t.Error("a topic forgot its type")
		}
	})
}

func TestBadUpdateStopsItsBatch(t *testing.T) {
	t.Parallel()
	h := start(t, inMemory(), Limits{Topics: 3, PathBytes: 8, ValueBytes: 20, Depth: 2})
	w := h.writer("s", store.Properties{})
	h.publish(h.writer("other", store.Properties{Persistence: store.Server}), "memory=1")
	h.publish(w, "b=1")
	for _, c := range []struct {
		want, path string
		t          pb.Type
		value      string
	}{
		{"empty", "/", pb.Type_TYPE_STRING, ""},
		{"empty level", "a//b", pb.Type_TYPE_STRING, ""},
		{"not UTF-8", "\xff", pb.Type_TYPE_STRING, ""},
		{"limit for a path", "123456789", pb.Type_TYPE_STRING, ""},
		{"limit for a topic value", "b", pb.Type_TYPE_STRING, strings.Repeat("x", 21)},
		{"limit of 3 topics", "new", pb.Type_TYPE_STRING, ""},
		{"limit of 2", "b", pb.Type_TYPE_JSON, `["]",[[]]]`},
		{"valid JSON", "b", pb.Type_TYPE_JSON, `{"[[[":`},
		{"valid STRING", "b", pb.Type_TYPE_STRING, "\xff"},
		{"valid INT64", "b", pb.Type_TYPE_INT64, "007"},
		{"valid DOUBLE", "b", pb.Type_TYPE_DOUBLE, "NaN"},
		{"valid DOUBLE", "b", pb.Type_TYPE_DOUBLE, "1e999"},
		{"no type", "b", 99, ""},
		{"has the type STRING", "a", pb.Type_TYPE_INT64, "1"},
		{`created by service "other"`, "memory", pb.Type_TYPE_STRING, ""},
	} {
		batch := updates("a="+c.want[:5], "", "b=2")
		batch[1] = update(c.path, c.t, []byte(c.value))
		stored, err := w.Publish(t.Context(), batch)
		if failure.KindOf(err) != failure.BadMessage || stored != 1 || !strings.Contains(err.Error(), c.want) {
			t.Errorf("stored %d with %v, want 1 with %q", stored, err, c.want)
		}
		h.same(h.list(), "a="+c.want[:5], "b=1", "memory=1")
	}
	h.check(h.Remove(t.Context(), Scope{must(ParseSelector("memory"))}))
	h.publish(w, "memory=now on disk")
}

func TestAPluginsCheckCountsOnlyWithinTheLimits(t *testing.T) {
	limits := Limits{ValueBytes: 20, Depth: 2}
	for value, depth := range map[string]int{"[[[]]]": 3, "\"\xff\"": 2, strings.Repeat("1", 21): 2} {
		if limits.checkValue(&Update{Type: pb.Type_TYPE_JSON, Value: []byte(value), JSONDepth: depth}) == nil {
			t.Errorf("%q passed", value)
		}
	}
}

func TestLargestValues(t *testing.T) {
	t.Parallel()
	ctx, h := jetstreamtest.Context(t), start(t, inMemory(), Limits{})
	value := bytes.Repeat([]byte{7}, 16<<20)
	must(h.writer("s", store.Properties{}).Publish(ctx, []Update{update("a", pb.Type_TYPE_BINARY, value), update("b", pb.Type_TYPE_BINARY, value[:1])}))
	if events := must(h.subscribe("a", "").Next(ctx)); !bytes.Equal(events[0].Value, value) {
		t.Errorf("got %d other bytes", len(events[0].Value))
	}
}

func TestFullStoreIsAnOutage(t *testing.T) {
	t.Parallel()
	h := start(t, onDisk(embedded.Config{Dir: "store", FS: vfs.NewMem(), MaxBytes: 1 << 20}), Limits{})
	w, safe := h.writer("s", store.Properties{}), 0
	var err error
	for err == nil {
		if _, err = w.Publish(t.Context(), []Update{update(fmt.Sprint(safe), pb.Type_TYPE_BINARY, make([]byte, 1000))}); err == nil {
			safe++
		}
	}
	if listed := len(h.list()); failure.KindOf(err) != failure.Outage || !strings.Contains(err.Error(), "no room") || safe == 0 || listed != safe {
		t.Errorf("%d topics were confirmed and %d are there, after %v", safe, listed, err)
	}
}

func TestTimeSeries(t *testing.T) {
	onBoth(t, func(t *testing.T, c engine) {
		ctx, h := jetstreamtest.Context(t), start(t, c, Limits{})
		w := h.writer("s", store.Properties{TimeSeries: true, Retained: store.Range{Limit: 5}, Subscription: store.Range{Limit: 2}})
		h.publish(w, "a=1", "a=2", "b=1", "a=3", "a=4", "a=5", "a=6")
		timed := h.writer("s", store.Properties{TimeSeries: true, Retained: store.Range{Last: time.Millisecond}})
		h.publish(timed, "t=1", "t=2")
		time.Sleep(3 * time.Millisecond) // so that the next event is out of their range
		h.same(h.history("t"), "t=1", "t=2")
		h.publish(timed, "t=3", "t=4")
		h.shutDown()
		h = start(t, c, Limits{})
		h.same(h.history("a"), "a=2", "a=3", "a=4", "a=5", "a=6")
		h.same(h.history("t"), "t=3", "t=4")
		h.same(h.list(), "a=6", "b=1", "t=4")
		h.expect(h.subscribe("#a////t", ""), "t=4", "a=5", "a=6", "a stale", "t stale")
		if _, _, err := h.History(ctx, "none", "", 1); !errors.Is(err, ErrNotFound) {
			t.Errorf("the history of no topic gave %v", err)
		}
	})
}

func TestPersistencePolicies(t *testing.T) {
	onBoth(t, func(t *testing.T, c engine) {
		ctx, h := jetstreamtest.Context(t), start(t, c, Limits{})
		for name, policy := range map[string]store.Persistence{"full": store.Full, "server": store.Server, "session": store.Session, "service": store.Service} {
			h.publish(h.writer("s", store.Properties{Persistence: policy, TimeSeries: policy == store.Service}), name+"=0", name+"=1")
		}
		sub := h.subscribe("service", "")
		cursor := h.expect(sub, "service=1")[0]
		h.SetLive("s", false)
		stale := h.expect(sub, "service stale")[0]
		h.SetLive("s", true)
		h.expect(sub, "service live")
		h.expect(h.subscribe("service", stale), "service live")
		h.SetLive("s", false)
		h.check(h.Leave(ctx, "s", ServicePaused))
		h.expect(sub, "service stale", "service removed")
		h.expect(h.subscribe("service", cursor), "service removed")
		h.same(h.list(), "full=1", "server=1", "session=1")
		h.check(h.Leave(ctx, "s", HostStopped))
		h.same(h.list(), "full=1", "server=1")
		h.shutDown()
		if h = start(t, c, Limits{}); strings.HasSuffix(t.Name(), "embedded") {
			h.same(h.list(), "full=1")
		} else {
			h.same(h.list(), "full=1", "server=1")
		}
		if h.Count() != len(h.list()) {
			t.Errorf("counts %d topics", h.Count())
		}
	})
}

func TestAnUpdateRemovesItsTopic(t *testing.T) {
	onBoth(t, func(t *testing.T, c engine) {
		h := start(t, c, Limits{Topics: 2})
		w, sub := h.writer("s", store.Properties{}), h.subscribe("?.*", "")
		remove := func(path string, o store.Order) Update { return Update{Path: path, Remove: true, Order: o} }
		h.put(w, updates("a=1")[0], remove("never", store.Order{}), remove("a", store.Order{}), update("a", pb.Type_TYPE_INT64, []byte("2")), ordered("b=1", store.Order{Key: "n=2"}))
		h.put(w, remove("a", store.Order{}), remove("b", store.Order{Key: "n=1"}))
		h.publish(w, "c=in the place of a")
		h.expect(sub, "a=1", "a removed", "a=2", "b=1", "a removed", "c=in the place of a")
		h.same(h.list(), "b=1", "c=in the place of a")
	})
}

func TestATopicExpiresOnlyWithoutUpdates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := inMemory()
		h := start(t, c, Limits{})
		w := h.writer("s", store.Properties{ExpireAfter: time.Minute})
		h.publish(w, "busy=1", "quiet=1")
		h.publish(h.writer("t", store.Properties{}), "lasting=1")
		sub := h.subscribe("quiet", "")
		time.Sleep(58 * time.Second)
		h.publish(w, "busy=2")
		h.same(h.list(), "busy=2", "lasting=1", "quiet=1")
		time.Sleep(4 * time.Second)
		h.expect(sub, "quiet=1", "quiet removed")
		h.publish(h.writer("u", store.Properties{ExpireAfter: time.Second, Persistence: store.Server, TimeSeries: true}), "brief=1")
		time.Sleep(3 * time.Second)
		h.same(h.list(), "busy=2", "lasting=1")
		h.shutDown()
		h = start(t, c, Limits{})
		time.Sleep(time.Minute)
		h.same(h.list(), "lasting=1")
	})
}

func TestOneOfSeveralHostsExpiresATopic(t *testing.T) {
	t.Parallel()
	c := external(jetstreamtest.Server(t, nil).ClientURL(), 1)
	a, b := start(t, c, Limits{}), start(t, c, Limits{})
	w := a.writer("s", store.Properties{ExpireAfter: 100 * time.Millisecond})
	jetstreamtest.Eventually(t, "the other host knows of the service", func() bool { return b.store.Flagged(liveFlag("s")) })
	sub := b.subscribe("?.*", "")
	a.publish(w, "a=1")
	b.expect(sub, "a=1", "a removed")
	a.publish(a.writer("s", store.Properties{}), "b=1")
	b.expect(sub, "b=1")
}

func TestWritersOfTwoLogsCreateATopicOnce(t *testing.T) {
	t.Parallel()
	h := start(t, inMemory(), Limits{})
	var writing sync.WaitGroup
	var created atomic.Int64
	for _, p := range []store.Properties{{}, {TimeSeries: true}, {Persistence: store.Server}} {
		w := h.writer("s", p)
		writing.Go(func() {
			for i := range 300 {
				stored, _ := w.Publish(t.Context(), updates(fmt.Sprint(i, "=1")))
				created.Add(int64(stored))
			}
		})
	}
	if writing.Wait(); created.Load() != 300 || h.Count() != 300 {
		t.Errorf("%d updates were taken for %d topics", created.Load(), h.Count())
	}
}
