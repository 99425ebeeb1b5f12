package topic

import (
	"bytes"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/cluster"
	"github.com/sluice-gateway/sluice/host/cluster/clustertest"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestRecordsUnpackAsTheyWerePacked(t *testing.T) {
	origins := rapid.SampledFrom([]*origin{
		nil, newOrigin("a b", pb.Type_TYPE_JSON, Properties{}.withDefaults()),
		newOrigin("c", pb.Type_TYPE_UNSPECIFIED, Properties{TimeSeries: true}.withDefaults()),
	})
	show := func(r record) string {
		if r.origin == nil {
			return "a fence"
		}
		return fmt.Sprint(r.stamp, r.path, r.value, *r.origin)
	}
	rapid.Check(t, func(t *rapid.T) {
		records := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) record {
			value := rapid.SliceOf(rapid.Byte()).Draw(t, "value")
			at := stamp{millis: rapid.Int64().Draw(t, "time"), unwritten: rapid.Uint64().Draw(t, "unwritten"), size: len(value)}
			return record{stamp: at, path: rapid.String().Draw(t, "path"), origin: origins.Draw(t, "origin"), value: value}
		}), 1, 20).Draw(t, "records")
		var got []record
		for piece := range pack([]*request{{records: records[:1]}, {records: records[1:]}}, rapid.IntRange(1, 300).Draw(t, "limit")) {
			got = decoder{}.unpack(got, bytes.Clone(piece))
		}
		if len(got) != len(records) {
			t.Fatalf("got %d records of %d", len(got), len(records))
		}
		for i := range records {
			if show(got[i]) != show(records[i]) {
				t.Fatalf("got %s, want %s", show(got[i]), show(records[i]))
			}
		}
	})
}

func FuzzUnpack(f *testing.F) {
	f.Add([]byte("\x01\x0a1 JSON s=a\x01p\x011"))
	f.Fuzz(func(t *testing.T, packed []byte) {
		if records := (decoder{}).unpack(nil, packed); 3*len(records) > len(packed) {
			t.Errorf("%d records came out of %d bytes", len(records), len(packed))
		}
	})
}

// Each host writes through another server, so records and answers race each other on their way.
func TestEveryHostHearsEveryHostInOrder(t *testing.T) {
	t.Parallel()
	const rounds = 100
	servers, _ := clustertest.Cluster(t)
	ctx := clustertest.Context(t)
	var writers []*Writer
	var subscriptions []*Subscription
	for i, server := range servers {
		h := start(t, cluster.Config{URL: server.ClientURL(), Replicas: 3}, Limits{})
		writers, subscriptions = append(writers, h.writer(fmt.Sprint(i), Properties{})), append(subscriptions, h.subscribe("?n/.*", ""))
	}
	var running sync.WaitGroup
	for i, w := range writers {
		running.Go(func() {
			for round := range rounds {
				padding := update(fmt.Sprint("padding/", i), pb.Type_TYPE_BINARY, make([]byte, round%10*packBytes/8))
				must(w.Publish(ctx, append(updates(fmt.Sprintf("n/%d=%d", i, round)), padding)))
			}
		})
	}
	for _, sub := range subscriptions {
		next := map[string]int{}
		for heard := 0; heard < rounds*len(writers); {
			for _, e := range must(sub.Next(ctx)) {
				if e.Kind != Value {
					continue
				}
				if heard++; string(e.Value) != strconv.Itoa(next[e.Path]) {
					t.Fatalf("%s got %s, want %d", e.Path, e.Value, next[e.Path])
				}
				next[e.Path]++
			}
		}
	}
	running.Wait()
}

// The writer here is a bare connection that never reads its answer, and whose records come after it.
func TestAWriteIsHeardWithoutItsWriter(t *testing.T) {
	t.Parallel()
	url := clustertest.Server(t, nil).ClientURL()
	h := start(t, cluster.Config{URL: url}, Limits{})
	w, sub := h.writer("s", Properties{}), h.subscribe("a", "")
	conn := must(nats.Connect(url))
	defer conn.Close()
	const name = "file1.1.X"
	answers := must(conn.SubscribeSync(h.feed.prefix + "answer." + name))
	h.check(conn.PublishRequest(w.stream.subject("a"), answers.Subject, []byte("stored")))
	must(answers.NextMsg(time.Minute))
	for piece := range pack([]*request{{records: must(w.check(nil, updates("a=announced")))}}, packBytes) {
		h.check(conn.Publish(h.feed.prefix+"records."+name, piece))
	}
	h.expect(sub, "a=announced")
}

func TestATakeoverInterruptsNoSubscriber(t *testing.T) {
	t.Parallel()
	ctx, c := clustertest.Context(t), cluster.Config{URL: clustertest.Server(t, nil).ClientURL()}
	a, b := start(t, c, Limits{}), start(t, c, Limits{})
	lease := must(a.node.Acquire(ctx, "s"))
	a.publish(must(a.Writer(ctx, "s", Properties{}, lease)), "a=1")
	sub := a.subscribe("a", "")
	lease.Release()
	b.publish(must(b.Writer(ctx, "s", Properties{}, must(b.node.Acquire(ctx, "s")))), "a=2")
	a.expect(sub, "a=1", "a=2")
}

func TestAnExternalServerRepublishesOnlyIfAsked(t *testing.T) {
	t.Parallel()
	url := clustertest.Server(t, nil).ClientURL()
	conn := must(nats.Connect(url))
	defer conn.Close()
	live := must(conn.SubscribeSync("sluice.sluice.live.topic.a"))
	h := start(t, cluster.Config{URL: url}, Limits{})
	h.check(conn.Flush())
	h.publish(h.writer("s", Properties{}), "a=private")
	h.shutDown()
	h = start(t, cluster.Config{URL: url, Republish: true}, Limits{})
	h.publish(h.writer("s", Properties{}), "a=public")
	h.same([]string{string(must(live.NextMsg(time.Minute)).Data)}, "public")
}
