package cluster_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/sluice-gateway/sluice/host/cluster"
	"github.com/sluice-gateway/sluice/host/cluster/clustertest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, c cluster.Config, want string) {
	t.Helper()
	n, err := cluster.Join(clustertest.Context(t), c, hclog.NewNullLogger())
	if err == nil {
		n.Close()
	}
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want %q and no password", err, want)
	}
}

func TestDataDirectory(t *testing.T) {
	t.Parallel()
	ctx, c := clustertest.Context(t), cluster.Config{DataDir: t.TempDir()}
	n := clustertest.Join(t, c)
	check(t, n.Healthy(ctx))
	check(t, n.State().Put(ctx, "kept", []byte("yes")))
	must(n.Acquire(ctx, "job"))
	refused(t, c, "in use by another Sluice host")
	n.Close()

	n = clustertest.Join(t, c)
	if got := must(n.State().Get(ctx, "kept")); string(got) != "yes" {
		t.Errorf("after a restart the state has %q", got)
	}
	if must(n.TryAcquire(ctx, "job")) == nil {
		t.Error("the host waits for its own old lease")
	}
	n.Close()
	check(t, os.WriteFile(filepath.Join(c.DataDir, "format"), []byte("2\n"), 0o600))
	refused(t, c, `has format "2"`)
}

func TestUnfitServers(t *testing.T) {
	t.Parallel()
	url := func(adjust func(*server.Options)) string { return clustertest.Server(t, adjust).ClientURL() }
	plain := clustertest.Server(t, nil)
	refused(t, cluster.Config{URL: url(func(o *server.Options) { o.JetStream = false })}, "JetStream is off")
	refused(t, cluster.Config{URL: plain.ClientURL(), MaxPayload: 16 << 20}, "max_payload is 1048576")
	refused(t, cluster.Config{URL: plain.ClientURL(), Replicas: 3}, "not clustered")
	refused(t, cluster.Config{URL: url(func(o *server.Options) { o.JetStreamMaxMemory, o.JetStreamMaxStore = 1, 1 })}, "no room")
	refused(t, cluster.Config{URL: url(func(o *server.Options) { o.Authorization = "right" }), Token: "hunter2"}, "credentials")
	refused(t, cluster.Config{URL: "nats://u:hunter2@127.0.0.1:port"}, "not a list of URLs")
	refused(t, cluster.Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0"}, "needs a password")
	refused(t, cluster.Config{DataDir: t.TempDir(), Listen: plain.Addr().String(), ListenPassword: "hunter2"}, "address already in use")
}

func TestStateIsSharedWithinOneGateway(t *testing.T) {
	t.Parallel()
	ctx, url := clustertest.Context(t), clustertest.Server(t, nil).ClientURL()
	a, b := clustertest.Join(t, cluster.Config{URL: url, ID: "a.b"}), clustertest.Join(t, cluster.Config{URL: url, ID: "a.b"})
	other := clustertest.Join(t, cluster.Config{URL: url, ID: "a_b"})
	changes := must(b.State().Watch(ctx))
	for _, key := range []string{"", "s/ü *.>", "s/empty", "s/gone", "t"} {
		check(t, a.State().Put(ctx, key, nil))
	}
	check(t, a.State().Delete(ctx, "s/gone"))
	<-changes
	if got := slices.Sorted(maps.Keys(must(b.State().List(ctx, "s/")))); !slices.Equal(got, []string{"s/empty", "s/ü *.>"}) {
		t.Errorf("listed %q", got)
	}
	if must(b.State().Get(ctx, "s/empty")) == nil || must(b.State().Get(ctx, "s/gone")) != nil {
		t.Error("an empty value and a deleted one are mixed up")
	}
	if len(must(other.State().List(ctx, ""))) != 0 || len(must(other.Hosts(ctx))) != 1 {
		t.Error("gateways with different ids see each other")
	}
	a.Announce([]string{"orders"})
	clustertest.Eventually(t, "the other host hears of the service", func() bool {
		hosts := must(b.Hosts(ctx))
		return len(hosts) == 2 && hosts[0].ID == a.ID() && slices.Equal(hosts[0].Services, []string{"orders"})
	})
}

func TestLeasePassesOnRelease(t *testing.T) {
	t.Parallel()
	ctx, c := clustertest.Context(t), cluster.Config{URL: clustertest.Server(t, nil).ClientURL()}
	a, b := clustertest.Join(t, c), clustertest.Join(t, c)
	first := must(a.Acquire(ctx, "job"))
	if must(b.TryAcquire(ctx, "job")) != nil || must(a.TryAcquire(ctx, "job")) != nil {
		t.Fatal("the lease has two holders")
	}
	first.Release()
	second := must(b.TryAcquire(ctx, "job"))
	if second == nil || second.Term() <= first.Term() {
		t.Fatalf("after a release the standby got %v", second)
	}
	b.Close()
	if must(a.TryAcquire(ctx, "job")) == nil {
		t.Error("a host that left keeps its lease")
	}
}

func TestCutOffHolderLosesBeforeItsSuccessorStarts(t *testing.T) {
	t.Parallel()
	ctx, nats := clustertest.Context(t), clustertest.Server(t, nil)
	proxy := clustertest.NewProxy(t, nats.Addr().String())
	a, b := clustertest.Join(t, cluster.Config{URL: proxy.URL()}), clustertest.Join(t, cluster.Config{URL: nats.ClientURL()})
	var held, taken []*cluster.Lease
	for i := range 200 {
		held = append(held, must(a.Acquire(ctx, fmt.Sprint(i))))
	}
	proxy.Cut()
	for i, old := range held {
		taken = append(taken, must(b.Acquire(ctx, fmt.Sprint(i))))
		select {
		case <-old.Lost():
		default:
			t.Fatalf("lease %d has two holders", i)
		}
	}
	proxy.Mend()
	taken[0].Release()
	must(a.Acquire(ctx, "0"))
	if must(a.TryAcquire(ctx, "1")) != nil {
		t.Error("the old holder took a lease back")
	}
}
