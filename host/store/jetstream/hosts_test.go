package jetstream_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/jetstream"
	"github.com/sluice-gateway/sluice/host/store/jetstream/jetstreamtest"
)

func refused(t *testing.T, c jetstream.Config, want string) {
	t.Helper()
	n, err := jetstream.Open(jetstreamtest.Context(t), c, hclog.NewNullLogger())
	if err == nil {
		n.Close()
	}
	if failure.KindOf(err) != failure.Refusal || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want a refusal with %q and no password", err, want)
	}
}

func TestUnfitServers(t *testing.T) {
	t.Parallel()
	url := func(adjust func(*server.Options)) string { return jetstreamtest.Server(t, adjust).ClientURL() }
	plain := jetstreamtest.Server(t, nil)
	refused(t, jetstream.Config{URL: url(func(o *server.Options) { o.JetStream = false })}, "JetStream is off")
	refused(t, jetstream.Config{URL: plain.ClientURL(), MaxPayload: 16 << 20}, "max_payload is 1048576")
	refused(t, jetstream.Config{URL: plain.ClientURL(), Replicas: 3}, "not clustered")
	refused(t, jetstream.Config{URL: url(func(o *server.Options) { o.JetStreamMaxMemory, o.JetStreamMaxStore = 1, 1 })}, "no room")
	refused(t, jetstream.Config{URL: url(func(o *server.Options) { o.Authorization = "right" }), Token: "hunter2"}, "credentials")
	refused(t, jetstream.Config{URL: "nats://u:hunter2@127.0.0.1:port"}, "not a list of URLs")
}

func TestStateIsSharedWithinOneGateway(t *testing.T) {
	t.Parallel()
	ctx, url := jetstreamtest.Context(t), jetstreamtest.Server(t, nil).ClientURL()
	a, b := jetstreamtest.Open(t, jetstream.Config{URL: url, ID: "a.b"}), jetstreamtest.Open(t, jetstream.Config{URL: url, ID: "a.b"})
	other := jetstreamtest.Open(t, jetstream.Config{URL: url, ID: "a_b"})
	changes := must(b.Watch(ctx))
	for _, key := range []string{"", "s/ü *.>", "s/empty", "s/gone", "t"} {
		check(t, put(ctx, a, key, []byte{}))
	}
	check(t, put(ctx, a, "s/gone", nil))
	<-changes
	if got := slices.Sorted(maps.Keys(must(b.List(ctx, "s/")))); !slices.Equal(got, []string{"s/empty", "s/ü *.>"}) {
		t.Errorf("listed %q", got)
	}
	if len(must(other.List(ctx, ""))) != 0 || len(must(other.Hosts(ctx))) != 1 {
		t.Error("gateways with different ids see each other")
	}
	a.Announce([]string{"orders"})
	jetstreamtest.Eventually(t, "the other host hears of the service", func() bool {
		hosts := must(b.Hosts(ctx))
		return len(hosts) == 2 && hosts[0].ID == a.ID() && slices.Equal(hosts[0].Services, []string{"orders"})
	})
}

func TestLeasePassesOnRelease(t *testing.T) {
	t.Parallel()
	ctx, c := jetstreamtest.Context(t), jetstream.Config{URL: jetstreamtest.Server(t, nil).ClientURL()}
	a, b := jetstreamtest.Open(t, c), jetstreamtest.Open(t, c)
	first := must(store.Acquire(ctx, a, "job"))
	if must(b.TryAcquire(ctx, "job")) != nil || must(a.TryAcquire(ctx, "job")) != nil {
		t.Fatal("the lease has two holders")
	}
	first.Release()
	second := must(b.TryAcquire(ctx, "job"))
	if second == nil {
		t.Fatalf("after a release the standby got %v", second)
	}
	b.Close()
	if must(a.TryAcquire(ctx, "job")) == nil {
		t.Error("a host that left keeps its lease")
	}
}

func TestCutOffHolderLosesBeforeItsSuccessorStarts(t *testing.T) {
	t.Parallel()
	ctx, nats := jetstreamtest.Context(t), jetstreamtest.Server(t, nil)
	proxy := jetstreamtest.NewProxy(t, nats.Addr().String())
	a, b := jetstreamtest.Open(t, jetstream.Config{URL: proxy.URL()}), jetstreamtest.Open(t, jetstream.Config{URL: nats.ClientURL()})
	var held, taken []store.Lease
	for i := range 200 {
		held = append(held, must(store.Acquire(ctx, a, fmt.Sprint(i))))
	}
	proxy.Cut()
	for i, old := range held {
		taken = append(taken, must(store.Acquire(ctx, b, fmt.Sprint(i))))
		select {
		case <-old.Lost():
		default:
			t.Fatalf("lease %d has two holders", i)
		}
	}
	proxy.Mend()
	taken[0].Release()
	must(store.Acquire(ctx, a, "0"))
	if must(a.TryAcquire(ctx, "1")) != nil {
		t.Error("the old holder took a lease back")
	}
}
