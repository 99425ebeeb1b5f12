package topic

import (
	"errors"
	"net"
	"slices"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/jetstream/jetstreamtest"
)

func TestTwoHostsSurviveTheLeader(t *testing.T) {
	t.Parallel()
	servers, url := jetstreamtest.Cluster(t)
	ctx, c := jetstreamtest.Context(t), external(url, 3)
	a, b := start(t, c, Limits{}), start(t, c, Limits{})
	sub := b.subscribe("?.*", "")
	fenced := must(a.Writer(ctx, "s", store.Properties{}, must(store.Acquire(ctx, a.store, "s"))))
	jetstreamtest.Eventually(t, "the other host knows of the service", func() bool { return b.store.Flagged(liveFlag("s")) })
	for _, pair := range []string{"a=1", "a=2", "a=3"} {
		a.publish(fenced, pair)
	}
	a.publish(fenced, "b=1", "a=4")
	cursors := b.expect(sub, "a=1", "a=2", "a=3", "b=1", "a=4")
	a.expect(a.subscribe("?.*", cursors[3]), "a=4")

	w := b.writer("s", store.Properties{})
	jetstreamtest.Stop(servers[slices.IndexFunc(servers, func(s *server.Server) bool { return s.JetStreamIsStreamLeader("$G", "sluice_sluice_file1") })])
	jetstreamtest.Eventually(t, "a write goes through again", func() bool {
		_, err := w.Publish(ctx, updates("b=2", "c=1"))
		return err == nil
	})
	jetstreamtest.Eventually(t, "the other host has it", func() bool {
		events, _, err := a.List(ctx, nil, "", 1000)
		return err == nil && slices.Equal(show(events), []string{"a=4", "b=2", "c=1"})
	})
}

func TestFormerHolderIsFenced(t *testing.T) {
	t.Parallel()
	ctx, c := jetstreamtest.Context(t), external(jetstreamtest.Server(t, nil).ClientURL(), 1)
	a, b := start(t, c, Limits{}), start(t, c, Limits{})
	lease := must(store.Acquire(ctx, a.store, "s"))
	old := must(a.Writer(ctx, "s", store.Properties{}, lease))
	a.publish(old, "a=old")
	lease.Release()
	b.publish(must(b.Writer(ctx, "s", store.Properties{}, must(store.Acquire(ctx, b.store, "s")))), "a=new")

	if _, err := old.Publish(ctx, updates("a=late")); !errors.Is(err, store.ErrFenced) {
		t.Errorf("a late write gave %v", err)
	}
	prepare := func(w *Writer, pair string) *request {
		return &request{writer: w, updates: updates(pair), done: make(chan error, 1)}
	}
	late, bystander := prepare(old, "a=late"), prepare(a.writer("other", store.Properties{}), "b=1")
	old.committer.answer([]*request{bystander, late})
	if a.check(<-bystander.done); !errors.Is(<-late.done, store.ErrFenced) {
		t.Error("a late write went through in a shared batch")
	}
	if _, err := a.Writer(ctx, "s", store.Properties{}, lease); !errors.Is(err, store.ErrFenced) {
		t.Errorf("a late writer gave %v", err)
	}
	a.same(a.list(), "a=new", "b=1")
}

func TestMissedUpdatesAreNeverSilent(t *testing.T) {
	t.Parallel()
	nats := jetstreamtest.Server(t, nil)
	proxy := jetstreamtest.NewProxy(t, nats.Addr().String())
	a, b := start(t, external(nats.ClientURL(), 1), Limits{}), start(t, external(proxy.URL(), 1), Limits{})
	w := a.writer("s", store.Properties{TimeSeries: true})
	b.writer("s", store.Properties{TimeSeries: true})
	a.publish(w, "a=1")
	sub := b.subscribe("a", "")
	cursor := b.expect(sub, "a=1")[0]
	proxy.Cut()
	a.publish(w, "a=2", "a=3")
	proxy.Mend()
	if _, err := sub.Next(jetstreamtest.Context(t)); !errors.Is(err, ErrInterrupted) {
		t.Fatalf("after the gap the subscriber got %v", err)
	}
	b.expect(b.subscribe("a", cursor), "a=2", "a=3")
}

func TestSessionTopicsGoWithTheLastHost(t *testing.T) {
	t.Parallel()
	ctx, nats := jetstreamtest.Context(t), jetstreamtest.Server(t, nil)
	proxy := jetstreamtest.NewProxy(t, nats.Addr().String())
	a, b := start(t, external(proxy.URL(), 1), Limits{}), start(t, external(nats.ClientURL(), 1), Limits{})
	a.publish(a.writer("s", store.Properties{Persistence: store.Service}), "a=1")
	a.check(a.store.Refresh(ctx))
	b.publish(b.writer("t", store.Properties{Persistence: store.Session}), "b=1")
	b.writer("s", store.Properties{Persistence: store.Service})
	b.check(b.Leave(ctx, "s", ServicePaused))
	sub := b.subscribe("a", "")
	b.expect(sub, "a=1")
	proxy.Cut()
	b.expect(sub, "a stale", "a removed")
	b.same(b.list(), "b=1")
}

func TestSessionTopicsGoAfterALoneHostCrashes(t *testing.T) {
	t.Parallel()
	nats := jetstreamtest.Server(t, nil)
	proxy := jetstreamtest.NewProxy(t, nats.Addr().String())
	h := start(t, external(proxy.URL(), 1), Limits{})
	h.publish(h.writer("s", store.Properties{Persistence: store.Session}), "a=1")
	h.publish(h.writer("t", store.Properties{Persistence: store.Server}), "b=1")
	proxy.Cut()
	h.same(start(t, external(nats.ClientURL(), 1), Limits{}).list(), "b=1")
}

func TestServerRestartLosesOnlyMemoryTopics(t *testing.T) {
	t.Parallel()
	ctx, dir := jetstreamtest.Context(t), t.TempDir()
	nats := jetstreamtest.Server(t, func(o *server.Options) { o.StoreDir = dir })
	address := must(net.ResolveTCPAddr("tcp", nats.Addr().String()))
	h := start(t, external(nats.ClientURL(), 1), Limits{})
	w := must(h.Writer(ctx, "s", store.Properties{Persistence: store.Server}, must(store.Acquire(ctx, h.store, "s"))))
	h.publish(w, "a=1", "b=1")
	cursor := h.expect(h.subscribe("?.*", ""), "a=1", "b=1")[1]
	h.publish(h.writer("s", store.Properties{}), "disk=1")
	jetstreamtest.Stop(nats)
	jetstreamtest.Server(t, func(o *server.Options) { o.StoreDir, o.Port = dir, address.Port })
	jetstreamtest.Eventually(t, "the host is back", func() bool { return h.store.Healthy(ctx) == nil })
	h.publish(w, "b=2")
	h.same(h.list(), "b=2", "disk=1")
	h.expect(h.subscribe("b", cursor), "b=2")
}
