package topic

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/cluster"
	"github.com/sluice-gateway/sluice/host/cluster/clustertest"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// host is a store with short-hands that fail the test.
type host struct {
	*Store
	t testing.TB
}

func start(t testing.TB, c cluster.Config, l Limits) host {
	t.Helper()
	s := must(Open(clustertest.Context(t), clustertest.Join(t, c), l, hclog.NewNullLogger()))
	t.Cleanup(s.Close)
	return host{s, t}
}

// onBoth runs a test with an embedded server and with an external one.
func onBoth(t *testing.T, test func(*testing.T, cluster.Config)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		test(t, cluster.Config{DataDir: t.TempDir()})
	})
	t.Run("external", func(t *testing.T) {
		t.Parallel()
		test(t, cluster.Config{URL: clustertest.Server(t, nil).ClientURL()})
	})
}

func (h host) shutDown() {
	h.Close()
	h.node.Close()
}

func (h host) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h host) writer(service string, p Properties) *Writer {
	return must(h.Writer(clustertest.Context(h.t), service, p, nil))
}

func update(path string, t pb.Type, value []byte) Update {
	return Update{Path: path, Type: t, Value: value}
}

// updates reads "path=text".
func updates(pairs ...string) (all []Update) {
	for _, pair := range pairs {
		path, text, _ := strings.Cut(pair, "=")
		all = append(all, update(path, pb.Type_TYPE_STRING, []byte(text)))
	}
	return all
}

func (h host) publish(w *Writer, pairs ...string) {
	h.t.Helper()
	_, err := w.Publish(clustertest.Context(h.t), updates(pairs...))
	h.check(err)
}

func show(events []*Event) (lines []string) {
	for _, e := range events {
		if e.Kind == Value {
			lines = append(lines, fmt.Sprintf("%s=%s", e.Path, e.Value))
		} else {
			lines = append(lines, fmt.Sprintf("%s %s", e.Path, e.Kind))
		}
	}
	return lines
}

func (h host) same(got []string, want ...string) {
	h.t.Helper()
	if !slices.Equal(got, want) {
		h.t.Fatalf("got %q, want %q", got, want)
	}
}

func (h host) list() []string {
	h.t.Helper()
	events, _, err := h.List(clustertest.Context(h.t), nil, "", 1000)
	h.check(err)
	return show(events)
}

func (h host) history(path string) (lines []string) {
	h.t.Helper()
	for cursor := ""; ; {
		events, next, err := h.History(clustertest.Context(h.t), path, cursor, 2)
		h.check(err)
		if lines, cursor = append(lines, show(events)...), next; next == "" {
			return lines
		}
	}
}

func (h host) subscribe(selector, cursor string) *Subscription {
	sub := must(h.Subscribe(clustertest.Context(h.t), Scope{must(ParseSelector(selector))}, cursor))
	h.t.Cleanup(sub.Close)
	return sub
}

// expect reads exactly these events, and gives the cursor after each.
func (h host) expect(sub *Subscription, want ...string) (cursors []string) {
	h.t.Helper()
	var got []*Event
	for len(got) < len(want) {
		events, err := sub.Next(clustertest.Context(h.t))
		if err != nil {
			h.t.Fatalf("got %q and then %v, want %q", show(got), err, want)
		}
		got = append(got, events...)
	}
	for _, e := range got {
		cursors = append(cursors, sub.Cursor(e))
	}
	h.same(show(got), want...)
	return cursors
}
