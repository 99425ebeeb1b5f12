package topic

import (
	"errors"
	"net"
	"slices"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/sluice-gateway/sluice/host/cluster"
	"github.com/sluice-gateway/sluice/host/cluster/clustertest"
)

func TestTwoHostsSurviveTheLeader(t *testing.T) {
	t.Parallel()
	servers, url := clustertest.Cluster(t)
	ctx, c := clustertest.Context(t), cluster.Config{URL: url, Replicas: 3}
	a, b := start(t, c, Limits{}), start(t, c, Limits{})
	sub := b.subscribe("?.*", "")
	fenced := must(a.Writer(ctx, "s", Properties{}, must(a.node.Acquire(ctx, "s"))))
	clustertest.Eventually(t, "the other host knows of the service", func() bool { return b.node.Flagged(liveFlag("s")) })
	for _, pair := range []string{"a=1", "a=2", "a=3"} {
		a.publish(fenced, pair)
	}
	a.publish(fenced, "b=1", "a=4")
	cursors := b.expect(sub, "a=1", "a=2", "a=3", "b=1", "a=4")
	a.expect(a.subscribe("?.*", cursors[3]), "a=4")

	w := b.writer("s", Properties{})
	clustertest.Stop(servers[slices.IndexFunc(servers, func(s *server.Server) bool { return s.JetStreamIsStreamLeader("$G", w.stream.name) })])
	clustertest.Eventually(t, "a write goes through again", func() bool {
		_, err := w.Publish(ctx, updates("b=2", "c=1"))
		return err == nil
	})
	clustertest.Eventually(t, "the other host has it", func() bool {
		events, _, err := a.List(ctx, nil, "", 1000)
		return err == nil && slices.Equal(show(events), []string{"a=4", "b=2", "c=1"})
	})
}

func TestFormerHolderIsFenced(t *testing.T) {
	t.Parallel()
	ctx, c := clustertest.Context(t), cluster.Config{URL: clustertest.Server(t, nil).ClientURL()}
	a, b := start(t, c, Limits{}), start(t, c, Limits{})
	lease := must(a.node.Acquire(ctx, "s"))
	old := must(a.Writer(ctx, "s", Properties{}, lease))
	a.publish(old, "a=old")
	lease.Release()
	b.publish(must(b.Writer(ctx, "s", Properties{}, must(b.node.Acquire(ctx, "s")))), "a=new")

	if _, err := old.Publish(ctx, updates("a=late")); !errors.Is(err, errFenced) {
		t.Errorf("a late write gave %v", err)
	}
	prepare := func(w *Writer, pair string) *request {
		return &request{records: must(w.check(nil, updates(pair))), fence: w.fence, done: make(chan error, 1)}
	}
	late, bystander := prepare(old, "a=late"), prepare(a.writer("other", Properties{}), "b=1")
	old.stream.answer([]*request{bystander, late})
	if a.check(<-bystander.done); !errors.Is(<-late.done, errFenced) {
		t.Error("a late write went through in a shared batch")
	}
	if _, err := a.Writer(ctx, "s", Properties{}, lease); !errors.Is(err, errFenced) {
		t.Errorf("a late writer gave %v", err)
	}
	a.same(a.list(), "a=new", "b=1")
}

func TestMissedUpdatesAreNeverSilent(t *testing.T) {
	t.Parallel()
	nats := clustertest.Server(t, nil)
	proxy := clustertest.NewProxy(t, nats.Addr().String())
	a, b := start(t, cluster.Config{URL: nats.ClientURL()}, Limits{}), start(t, cluster.Config{URL: proxy.URL()}, Limits{})
	w := a.writer("s", Properties{TimeSeries: true})
	b.writer("s", Properties{TimeSeries: true})
	a.publish(w, "a=1")
	sub := b.subscribe("a", "")
	cursor := b.expect(sub, "a=1")[0]
	proxy.Cut()
	a.publish(w, "a=2", "a=3")
	proxy.Mend()
	if _, err := sub.Next(clustertest.Context(t)); !errors.Is(err, ErrInterrupted) {
		t.Fatalf("after the gap the subscriber got %v", err)
	}
	b.expect(b.subscribe("a", cursor), "a=2", "a=3")
}

func TestSessionTopicsGoWithTheLastHost(t *testing.T) {
	t.Parallel()
	ctx, nats := clustertest.Context(t), clustertest.Server(t, nil)
	proxy := clustertest.NewProxy(t, nats.Addr().String())
	a, b := start(t, cluster.Config{URL: proxy.URL()}, Limits{}), start(t, cluster.Config{URL: nats.ClientURL()}, Limits{})
	a.publish(a.writer("s", Properties{Persistence: Service}), "a=1")
	a.check(a.node.Refresh(ctx))
	b.publish(b.writer("t", Properties{Persistence: Session}), "b=1")
	b.writer("s", Properties{Persistence: Service})
	b.check(b.Leave(ctx, "s", ServicePaused))
	sub := b.subscribe("a", "")
	b.expect(sub, "a=1")
	proxy.Cut()
	b.expect(sub, "a stale", "a removed")
	b.same(b.list(), "b=1")
}

func TestSessionTopicsGoAfterALoneHostCrashes(t *testing.T) {
	t.Parallel()
	nats := clustertest.Server(t, nil)
	proxy := clustertest.NewProxy(t, nats.Addr().String())
	h := start(t, cluster.Config{URL: proxy.URL()}, Limits{})
	h.publish(h.writer("s", Properties{Persistence: Session}), "a=1")
	h.publish(h.writer("t", Properties{Persistence: Server}), "b=1")
	proxy.Cut()
	h.same(start(t, cluster.Config{URL: nats.ClientURL()}, Limits{}).list(), "b=1")
}

func TestServerRestartLosesOnlyMemoryTopics(t *testing.T) {
	t.Parallel()
	ctx, dir := clustertest.Context(t), t.TempDir()
	nats := clustertest.Server(t, func(o *server.Options) { o.StoreDir = dir })
	address := must(net.ResolveTCPAddr("tcp", nats.Addr().String()))
	h := start(t, cluster.Config{URL: nats.ClientURL()}, Limits{})
	w := must(h.Writer(ctx, "s", Properties{Persistence: Server}, must(h.node.Acquire(ctx, "s"))))
	h.publish(w, "a=1", "b=1")
	cursor := h.expect(h.subscribe("?.*", ""), "a=1", "b=1")[1]
	h.publish(h.writer("s", Properties{}), "disk=1")
	clustertest.Stop(nats)
	clustertest.Server(t, func(o *server.Options) { o.StoreDir, o.Port = dir, address.Port })
	clustertest.Eventually(t, "the host is back", func() bool { return h.node.Healthy(ctx) == nil })
	h.publish(w, "b=2")
	h.same(h.list(), "b=2", "disk=1")
	h.expect(h.subscribe("b", cursor), "b=2")
}
