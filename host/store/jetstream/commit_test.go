package jetstream_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/jetstream"
	"github.com/sluice-gateway/sluice/host/store/jetstream/jetstreamtest"
)

// A host that was frozen still believes in its lease. Here the successor's term is put on the fence behind its back.
func TestTheServerFencesAHolderThatHasNotNoticed(t *testing.T) {
	t.Parallel()
	c := newGateway(t)
	h := start(t, c)
	lease := h.lead(plain)
	h.commit(leased(lease, records(plain, 1, "a=old")))
	must(client(t, c.URL).Publish(h.ctx, "sluice.sluice.store.file1.fence.s", []byte("1000")))
	for _, late := range [][]string{{"a=late"}, {"a"}} {
		batch := append(records(plain, 1, "bystander=1"), leased(lease, records(plain, 1, late...))...)
		if err := h.Commit(h.ctx, plain.Log, batch); !errors.Is(err, store.ErrFenced) {
			t.Errorf("%q gave %v", late, err)
		}
	}
	if err := h.OpenLog(h.ctx, plain.Log, "s", lease); !errors.Is(err, store.ErrFenced) {
		t.Errorf("opening the log again gave %v", err)
	}
	same(t, h.list(), "a=old")
}

func TestASeriesIsRemovedWithinABatch(t *testing.T) {
	t.Parallel()
	_, url := jetstreamtest.Cluster(t)
	for _, c := range []jetstream.Config{newGateway(t), {URL: url, Replicas: 3}} {
		h, js := start(t, c), client(t, c.URL)
		lease := h.lead(lastTen)
		h.publish(lastTen, "a=1", "b=1", "c=1")
		l, batch := h.listen(), []string{"c", "a=2", "b=2", "a", "a=3", "b", "a", "a=4", "c=2"}
		h.commit(leased(lease, records(lastTen, 1, batch...)))
		l.expect(t, batch...)
		for _, h := range []host{h, start(t, c)} {
			same(t, h.list(), "a=4", "c=2")
			same(t, append(h.history("a", store.Query{}), h.history("c", store.Query{})...), "a=4", "c=2")
		}
		// Nothing is left that would come back when a marker expires.
		jetstreamtest.Eventually(t, "only the fence, three markers and two values are stored", func() bool { return streamInfo(t, js, lastTen).State.Msgs == 6 })
	}
}

func TestAConditionHoldsWhenTheServerHasDroppedAMarker(t *testing.T) {
	t.Parallel()
	c := newGateway(t)
	h := start(t, c)
	h.publish(plain, "kept=1", "kept", "dropped=1", "dropped")
	stream := must(client(t, c.URL).Stream(h.ctx, streamName(plain)))
	check(t, stream.Purge(h.ctx, natsjs.WithPurgeSubject(jetstream.NamesOf("").Stored(plain.Log, "dropped"))))
	created := records(plain, 1, "kept=2", "dropped=2")
	created[0].Conditional, created[1].Conditional = true, true
	h.commit(created)
	same(t, h.list(), "dropped=2", "kept=2")
}

func TestAFullStoreSaysSoAndGoesOn(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]func(*server.Server, natsjs.JetStream){
		"server": func(*server.Server, natsjs.JetStream) {},
		"account": func(s *server.Server, _ natsjs.JetStream) {
			check(t, s.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": {MaxMemory: -1, MaxStore: 500_000, MaxStreams: -1, MaxConsumers: -1}}))
		},
		"stream": func(_ *server.Server, js natsjs.JetStream) {
			config := streamInfo(t, js, plain).Config
			config.MaxBytes, config.Discard = 500_000, natsjs.DiscardNew
			must(js.UpdateStream(t.Context(), config))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := jetstreamtest.Server(t, func(o *server.Options) { o.JetStreamMaxMemory, o.JetStreamMaxStore = 1<<20, 1<<20 })
			h, js := start(t, jetstream.Config{URL: s.ClientURL()}), client(t, s.ClientURL())
			h.publish(plain, "a=1")
			limit(s, js)
			var err error
			for i := 0; err == nil && i < 100; i++ {
				value := strings.Repeat("x", 30_000)
				err = h.Commit(h.ctx, plain.Log, records(plain, 1, fmt.Sprint("x", i, "=", value), fmt.Sprint("y", i, "=", value)))
			}
			for _, err := range []error{err, h.Healthy(h.ctx)} {
				if err == nil || !strings.Contains(err.Error(), "is full") || failure.KindOf(err) != failure.Outage {
					t.Fatalf("got %v, want an outage that says that the store is full", err)
				}
			}
			check(t, must(js.Stream(h.ctx, streamName(plain))).Purge(h.ctx))
			jetstreamtest.Eventually(t, "it is healthy again with no commit", func() bool { return h.Healthy(h.ctx) == nil })
			h.publish(plain, "a=2", "b=2")
		})
	}
}

// gate stands between a host and the topic streams. It decides for each write whether it is passed on, and may take its
// time over that. Writes keep their order, and all else goes straight through.
type gate func() bool

func (pass gate) open(t *testing.T, s *server.Server) nats.Option {
	return nats.InProcessServer(connector(func() (net.Conn, error) {
		upstream, err := s.InProcessConn()
		if err != nil {
			return nil, err
		}
		hostEnd, ourEnd := net.Pipe()
		t.Cleanup(func() { _, _ = ourEnd.Close(), upstream.Close() })
		writes := make(chan []byte, 1000)
		go func() { _, _ = io.Copy(ourEnd, upstream) }()
		go func() {
			for write := range writes {
				if pass() {
					_, _ = upstream.Write(write)
				}
			}
		}()
		go func() {
			defer close(writes)
			for in := bufio.NewReader(ourEnd); ; {
				line, err := in.ReadString('\n')
				fields, command := strings.Fields(line), []byte(line)
				if err != nil {
					return
				}
				if strings.HasSuffix(fields[0], "PUB") {
					body := make([]byte, must(strconv.Atoi(fields[len(fields)-1]))+2)
					_, _ = io.ReadFull(in, body)
					command = append(command, body...)
				}
				if fields[0] == "HPUB" && strings.HasPrefix(fields[1], "sluice.sluice.store.") {
					writes <- command
				} else {
					_, _ = upstream.Write(command)
				}
			}
		}()
		return hostEnd, nil
	}))
}

type connector func() (net.Conn, error)

func (c connector) InProcessConn() (net.Conn, error) { return c() }

func TestASlowServerGetsNoBatchTwice(t *testing.T) {
	t.Parallel()
	servers, _ := jetstreamtest.Cluster(t)
	for replicas, s := range map[int]*server.Server{1: jetstreamtest.Server(t, nil), 3: servers[0]} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) { testASlowServer(t, s, replicas) })
	}
}

func testASlowServer(t *testing.T, s *server.Server, replicas int) {
	t.Parallel()
	var writes atomic.Int32
	var stalled atomic.Bool
	var h host
	h = start(t, jetstream.Config{Replicas: replicas, Options: []nats.Option{gate(func() bool {
		if writes.Add(1) == 1 {
			time.Sleep(12 * time.Second)
			stalled.Store(h.Stalled() != nil)
		}
		return true
	}).open(t, s)}})
	check(t, h.OpenLog(h.ctx, lastTen.Log, "s", nil))
	l := h.listen()
	h.publish(lastTen, "a=1", "a=2")
	h.publish(lastTen, "a=3")
	l.expect(t, "a=1", "a=2", "a=3")
	if same(t, h.history("a", store.Query{}), "a=1", "a=2", "a=3"); !stalled.Load() || h.Stalled() != nil {
		t.Errorf("stalled while waiting: %v, and afterwards: %v", stalled.Load(), h.Stalled())
	}
}

// A server whose disk is full gives no answer either.
func TestAWriteThatIsDroppedIsGivenUp(t *testing.T) {
	t.Parallel()
	var writes atomic.Int32
	h := start(t, jetstream.Config{Options: []nats.Option{gate(func() bool { return writes.Add(1) > 1 }).open(t, jetstreamtest.Server(t, nil))}})
	check(t, h.OpenLog(h.ctx, plain.Log, "s", nil))
	for _, err := range []error{h.Commit(h.ctx, plain.Log, records(plain, 1, "a=1")), h.Healthy(h.ctx)} {
		if err == nil || !strings.Contains(err.Error(), "disk is full") {
			t.Fatalf("got %v", err)
		}
	}
	h.publish(plain, "a=2")
	check(t, h.Healthy(h.ctx))
	same(t, h.list(), "a=2")
}
