package jetstream_test

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/jetstream"
	"github.com/sluice-gateway/sluice/host/store/jetstream/jetstreamtest"
)

// Each host writes through another server, so records and answers race each other on their way.
func TestEveryHostHearsEveryHostInOrder(t *testing.T) {
	t.Parallel()
	const rounds = 100
	servers, _ := jetstreamtest.Cluster(t)
	var hosts []host
	var listeners []*listener
	for _, s := range servers {
		h := start(t, jetstream.Config{URL: s.ClientURL(), Replicas: 3})
		check(t, h.OpenLog(h.ctx, plain.Log, "s", nil))
		hosts, listeners = append(hosts, h), append(listeners, h.listen())
	}
	var running sync.WaitGroup
	defer running.Wait()
	for i, h := range hosts {
		running.Go(func() {
			for round := range rounds {
				padding := fmt.Sprintf("padding/%d=%s", i, strings.Repeat("x", round%10<<15))
				if err := h.Commit(h.ctx, plain.Log, records(plain, 1, fmt.Sprintf("n/%d=%d", i, round), padding)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for _, l := range listeners {
		next := map[string]int{}
		for _, pair := range l.take(t, 2*rounds*len(hosts)) {
			if path, value, _ := strings.Cut(pair, "="); !strings.HasPrefix(path, "padding") {
				if value != strconv.Itoa(next[path]) {
					t.Fatalf("%s got %s, want %d", path, value, next[path])
				}
				next[path]++
			}
		}
	}
}

// The writer here is a bare connection that never reads its answer, and whose records come after it. It packs them as
// release 1 of the feed did.
func TestAWriteIsHeardWithoutItsWriter(t *testing.T) {
	t.Parallel()
	c := newGateway(t)
	h, conn, names := start(t, c), client(t, c.URL).Conn(), jetstream.NamesOf("")
	check(t, h.OpenLog(h.ctx, plain.Log, "s", nil))
	l := h.listen()
	answers := must(conn.SubscribeSync(names.Subject("feed.answer.file1.1.X")))
	check(t, conn.PublishRequest(names.Stored(plain.Log, "a"), answers.Subject, []byte("stored")))
	must(answers.NextMsg(time.Minute))
	check(t, conn.Publish(names.Subject("feed.records.file1.1.X"), []byte("\x01\x0c1 STRING s=s\x01a\x09announced")))
	l.expect(t, "a=announced")
}

func TestATakeoverSkipsNothing(t *testing.T) {
	t.Parallel()
	c := newGateway(t)
	a, b := start(t, c), start(t, c)
	l, lease := a.listen(), a.lead(plain)
	a.commit(leased(lease, records(plain, 1, "a=1")))
	lease.Release()
	b.commit(leased(b.lead(plain), records(plain, 1, "a=2")))
	l.expect(t, "a=1", "a=2")
}

func TestMissedUpdatesAreNeverSilent(t *testing.T) {
	t.Parallel()
	nats := jetstreamtest.Server(t, nil)
	proxy := jetstreamtest.NewProxy(t, nats.Addr().String())
	a, b := start(t, jetstream.Config{URL: nats.ClientURL()}), start(t, jetstream.Config{URL: proxy.URL()})
	l := b.listen()
	a.publish(lastTen, "a=1")
	l.expect(t, "a=1")
	proxy.Cut()
	a.publish(lastTen, "a=2", "a=3", "b=1", "b=2")
	proxy.Mend()
	l.expect(t, "skipped")
	same(t, append(b.history("a", store.Query{}), b.history("b", store.Query{})...), "a=1", "a=2", "a=3", "b=1", "b=2")
}

func TestTwoHostsSurviveTheLeader(t *testing.T) {
	t.Parallel()
	servers, url := jetstreamtest.Cluster(t)
	c := jetstream.Config{URL: url, Replicas: 3}
	a, b := start(t, c), start(t, c)
	l := b.listen()
	a.commit(leased(a.lead(plain), records(plain, 1, "a=1", "b=1", "a=2")))
	l.expect(t, "a=1", "b=1", "a=2")

	jetstreamtest.Stop(servers[slices.IndexFunc(servers, func(s *server.Server) bool { return s.JetStreamIsStreamLeader("$G", streamName(plain)) })])
	jetstreamtest.Eventually(t, "a write goes through again", func() bool {
		return b.Commit(b.ctx, plain.Log, records(plain, 2, "b=2", "c=1")) == nil
	})
	jetstreamtest.Eventually(t, "the other host has it", func() bool { return a.Sync(a.ctx) == nil && a.Count() == 3 })
	same(t, a.list(), "a=2", "b=2", "c=1")
}

func TestAServerRestartLosesOnlyMemoryTopics(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	nats := jetstreamtest.Server(t, func(o *server.Options) { o.StoreDir = dir })
	address := must(net.ResolveTCPAddr("tcp", nats.Addr().String()))
	h := start(t, jetstream.Config{URL: nats.ClientURL()})
	lease := h.lead(inMemory)
	h.commit(leased(lease, records(inMemory, 1, "a=1", "b=1")))
	h.publish(plain, "disk=1")
	l, before := h.listen(), must(h.Head("b"))
	jetstreamtest.Stop(nats)
	jetstreamtest.Server(t, func(o *server.Options) { o.StoreDir, o.Port = dir, address.Port })
	jetstreamtest.Eventually(t, "the host is back", func() bool { return h.Healthy(h.ctx) == nil })
	h.commit(leased(lease, records(inMemory, 1, "b=2")))
	l.expect(t, "skipped", "b=2")
	if same(t, h.list(), "b=2", "disk=1"); must(h.Head("b")).Epoch == before.Epoch {
		t.Error("the new stream has the old one's epoch")
	}
}
