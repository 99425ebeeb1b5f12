package topic

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-gateway/sluice/host/cluster"
	"github.com/sluice-gateway/sluice/host/cluster/clustertest"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestTypesAndPathsSurviveARestart(t *testing.T) {
	onBoth(t, func(t *testing.T, c cluster.Config) {
		ctx, h := clustertest.Context(t), start(t, c, Limits{})
		must(h.writer("a b&c", Properties{}).Publish(ctx, []Update{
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
		if _, err := h.writer("x", Properties{}).Publish(ctx, updates("c=text")); err == nil {
			t.Error("a topic forgot its type")
		}
	})
}

func TestBadUpdateStopsItsBatch(t *testing.T) {
	t.Parallel()
	h := start(t, cluster.Config{}, Limits{Topics: 3, PathBytes: 8, ValueBytes: 20, Depth: 2})
	w := h.writer("s", Properties{})
	h.publish(h.writer("other", Properties{Persistence: Server}), "memory=1")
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
		if limits.checkValue(Update{Type: pb.Type_TYPE_JSON, Value: []byte(value), JSONDepth: depth}) == nil {
			t.Errorf("%q passed", value)
		}
	}
}

func TestLargestValues(t *testing.T) {
	t.Parallel()
	ctx, h := clustertest.Context(t), start(t, cluster.Config{}, Limits{})
	value := bytes.Repeat([]byte{7}, 16<<20)
	must(h.writer("s", Properties{}).Publish(ctx, []Update{update("a", pb.Type_TYPE_BINARY, value), update("b", pb.Type_TYPE_BINARY, value[:1])}))
	if events := must(h.subscribe("a", "").Next(ctx)); !bytes.Equal(events[0].Value, value) {
		t.Errorf("got %d other bytes", len(events[0].Value))
	}
}

func TestFullStoreIsAnOutage(t *testing.T) {
	t.Parallel()
	h := start(t, cluster.Config{MaxStoreBytes: 64 << 10}, Limits{})
	w, safe := h.writer("s", Properties{}), 0
	for range 100 {
		var batch []Update
		for i := range 10 {
			batch = append(batch, update(fmt.Sprint(safe+i), pb.Type_TYPE_BINARY, make([]byte, 1000)))
		}
		stored, err := w.Publish(clustertest.Context(t), batch)
		if safe += stored; err != nil {
			if failure.KindOf(err) != failure.Outage {
				t.Fatalf("a full store blames the message: %v", err)
			}
			// The server does not answer the batch that fills it, only those after.
			if strings.Contains(err.Error(), "no room") {
				break
			}
		}
	}
	if listed := len(h.list()); safe == 0 || safe > 100 || listed < safe {
		t.Errorf("%d topics were confirmed and %d are there", safe, listed)
	}
}

func TestTimeSeries(t *testing.T) {
	onBoth(t, func(t *testing.T, c cluster.Config) {
		ctx, h := clustertest.Context(t), start(t, c, Limits{})
		w := h.writer("s", Properties{TimeSeries: true, Retained: Range{Limit: 5}, Subscription: Range{Limit: 2}})
		h.publish(w, "a=1", "a=2", "b=1", "a=3", "a=4", "a=5", "a=6")
		timed := h.writer("s", Properties{TimeSeries: true, Retained: Range{Last: time.Millisecond}})
		h.publish(timed, "t=1", "t=2")
		time.Sleep(3 * time.Millisecond) // so that the next event is out of their range
		h.same(h.history("t"), "t=1", "t=2")
		h.publish(timed, "t=3", "t=4")
		clustertest.Eventually(t, "the series is trimmed", func() bool {
			return must(h.js.Stream(ctx, timed.stream.name)).CachedInfo().State.Msgs == 2
		})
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
	onBoth(t, func(t *testing.T, c cluster.Config) {
		ctx, h := clustertest.Context(t), start(t, c, Limits{})
		for name, policy := range map[string]Persistence{"full": Full, "server": Server, "session": Session, "service": Service} {
			h.publish(h.writer("s", Properties{Persistence: policy, TimeSeries: policy == Service}), name+"=0", name+"=1")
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
		if h = start(t, c, Limits{}); c.URL == "" {
			h.same(h.list(), "full=1")
		} else {
			h.same(h.list(), "full=1", "server=1")
		}
		if h.Count() != len(h.list()) {
			t.Errorf("counts %d topics", h.Count())
		}
	})
}

func TestNATSClientsReadTopics(t *testing.T) {
	t.Parallel()
	c := cluster.Config{DataDir: t.TempDir()}
	h := start(t, c, Limits{})
	h.publish(h.writer("s", Properties{}), "a/b.c=old")
	h.shutDown()
	c.Listen, c.ListenPassword = "127.0.0.1:0", "secret"
	h = start(t, c, Limits{})
	if _, err := nats.Connect(h.node.ListenAddress(), nats.UserInfo("reader", "wrong")); err == nil {
		t.Fatal("a wrong password was let in")
	}
	faults := make(chan error, 2)
	conn := must(nats.Connect(h.node.ListenAddress(), nats.UserInfo("reader", "secret"),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { faults <- err })))
	defer conn.Close()
	live := must(conn.SubscribeSync("sluice.sluice.live.topic.a.>"))
	const stored = "sluice.sluice.store.file1.topic.a.b%2Ec"
	last := must(conn.Request("$JS.API.DIRECT.GET.sluice_sluice_file1."+stored, nil, time.Minute))
	h.publish(h.writer("s", Properties{}), "a/b.c=new")
	h.same([]string{string(last.Data), string(must(live.NextMsg(time.Minute)).Data)}, "old", "new")
	for _, subject := range []string{stored, "$JS.API.STREAM.INFO.sluice_sluice_state"} {
		h.check(conn.Publish(subject, nil))
		if err := <-faults; !errors.Is(err, nats.ErrPermissionViolation) {
			t.Errorf("writing to %s gave %v", subject, err)
		}
	}
}
