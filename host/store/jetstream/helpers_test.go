package jetstream_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/jetstream"
	"github.com/sluice-gateway/sluice/host/store/jetstream/jetstreamtest"
	"github.com/sluice-gateway/sluice/proto/pb"
)

var (
	plain    = origin(store.Properties{})
	inMemory = origin(store.Properties{Persistence: store.Server})
	lastTen  = origin(store.Properties{TimeSeries: true})
	lastTwoS = origin(store.Properties{TimeSeries: true, Retained: store.Range{Last: 2 * time.Second}})
)

func origin(p store.Properties) *store.Origin { return store.NewOrigin("s", pb.Type_TYPE_STRING, p) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t testing.TB, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func put(ctx context.Context, s store.State, key string, value []byte) error {
	return s.Update(ctx, key, func([]byte) ([]byte, error) { return value, nil })
}

// records reads "path=text" as a value and "path" as a marker.
func records(o *store.Origin, millis int64, pairs ...string) (all []store.Record) {
	for _, pair := range pairs {
		path, text, isValue := strings.Cut(pair, "=")
		r := store.Record{Value: []byte(text)}
		if r.Path, r.Origin, r.Millis = path, o, millis; !isValue {
			r.Origin = o.Marker()
		}
		all = append(all, r)
	}
	return all
}

func leased(lease store.Lease, all []store.Record) []store.Record {
	for i := range all {
		all[i].Lease = lease
	}
	return all
}

// show undoes records.
func show(all ...store.Record) (pairs []string) {
	for _, r := range all {
		switch {
		case r.Origin == nil:
		case r.Origin.Removes():
			pairs = append(pairs, r.Path)
		default:
			pairs = append(pairs, fmt.Sprintf("%s=%s", r.Path, r.Value))
		}
	}
	return pairs
}

// host is a store with short-hands that fail the test.
type host struct {
	*jetstream.Store
	t   testing.TB
	ctx context.Context
}

func start(t testing.TB, c jetstream.Config) host {
	t.Helper()
	return host{jetstreamtest.Open(t, c), t, jetstreamtest.Context(t)}
}

func newGateway(t testing.TB) jetstream.Config {
	return jetstream.Config{URL: jetstreamtest.Server(t, nil).ClientURL()}
}

func (h host) commit(all []store.Record) {
	h.t.Helper()
	check(h.t, h.Commit(h.ctx, all[0].Origin.Log, all))
}

func (h host) publish(o *store.Origin, pairs ...string) {
	h.t.Helper()
	h.commit(records(o, time.Now().UnixMilli(), pairs...))
}

// lead takes the lease of the service of an origin.
func (h host) lead(o *store.Origin) store.Lease {
	h.t.Helper()
	lease := must(store.Acquire(h.ctx, h, o.Service))
	check(h.t, h.OpenLog(h.ctx, o.Log, o.Service, lease))
	return lease
}

func (h host) list() []string {
	h.t.Helper()
	check(h.t, h.Sync(h.ctx))
	var entries []store.Entry
	check(h.t, h.Scan(h.ctx, "", "", func(e store.Entry) bool {
		entries = append(entries, e)
		return true
	}))
	return show(must(h.Read(h.ctx, entries))...)
}

func (h host) history(path string, q store.Query) []string {
	return show(must(h.Read(h.ctx, must(h.Events(h.ctx, path, q))))...)
}

// listener keeps what it hears, with "skipped" for a gap.
type listener struct {
	mu    cond.Mutex
	heard []string
}

func (h host) listen() *listener {
	l := &listener{}
	h.Listen(l)
	l.mu.Change(func() { l.heard = nil })
	return l
}

func (l *listener) Heard(_ store.Log, all []store.Record) {
	l.mu.Change(func() { l.heard = append(l.heard, show(all...)...) })
}

func (l *listener) Skipped(store.Position) {
	l.mu.Change(func() { l.heard = append(l.heard, "skipped") })
}

// take waits for so many lines, and gives all that there are.
func (l *listener) take(t testing.TB, count int) (heard []string) {
	t.Helper()
	err := l.mu.Await(jetstreamtest.Context(t), func() bool { return len(l.heard) >= count })
	l.mu.Change(func() { heard, l.heard = l.heard, nil })
	if err != nil {
		t.Fatalf("heard only %q", heard)
	}
	return heard
}

func (l *listener) expect(t testing.TB, want ...string) {
	t.Helper()
	same(t, l.take(t, len(want)), want...)
}

// client is a NATS client that is no host.
func client(t testing.TB, url string) natsjs.JetStream {
	conn := must(nats.Connect(url))
	t.Cleanup(conn.Close)
	return must(natsjs.New(conn))
}

func streamName(o *store.Origin) string { return jetstream.NamesOf("").Stream(string(o.Log)) }

func streamInfo(t testing.TB, js natsjs.JetStream, o *store.Origin) *natsjs.StreamInfo {
	return must(js.Stream(t.Context(), streamName(o))).CachedInfo()
}
