package topic

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/embedded"
	"github.com/sluice-gateway/sluice/host/store/jetstream"
	"github.com/sluice-gateway/sluice/host/store/jetstream/jetstreamtest"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// host is a tree with short-hands that fail the test.
type host struct {
	*Tree
	t testing.TB
}

// engine opens the same store each time.
type engine func(testing.TB) store.Store

func onDisk(c embedded.Config) engine {
	return func(t testing.TB) store.Store {
		s := must(embedded.Open(c, hclog.NewNullLogger()))
		t.Cleanup(s.Close)
		return s
	}
}

func inMemory() engine { return onDisk(embedded.Config{Dir: "store", FS: vfs.NewMem()}) }

func external(url string, replicas int) engine {
	return func(t testing.TB) store.Store {
		return jetstreamtest.Open(t, jetstream.Config{URL: url, Replicas: replicas})
	}
}

func start(t testing.TB, open engine, l Limits) host {
	t.Helper()
	tree := must(Open(jetstreamtest.Context(t), open(t), l, hclog.NewNullLogger()))
	t.Cleanup(tree.Close)
	return host{tree, t}
}

// onBoth runs a test with each engine.
func onBoth(t *testing.T, test func(*testing.T, engine)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		test(t, inMemory())
	})
	t.Run("external", func(t *testing.T) {
		t.Parallel()
		test(t, external(jetstreamtest.Server(t, nil).ClientURL(), 1))
	})
}

func (h host) shutDown() {
	h.Close()
	h.store.Close()
}

func (h host) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h host) writer(service string, p store.Properties) *Writer {
	return must(h.Writer(jetstreamtest.Context(h.t), service, p, nil))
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
	_, err := w.Publish(jetstreamtest.Context(h.t), updates(pairs...))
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
	events, _, err := h.List(jetstreamtest.Context(h.t), nil, "", 1000)
	h.check(err)
	return show(events)
}

func (h host) history(path string) (lines []string) {
	h.t.Helper()
	for cursor := ""; ; {
		events, next, err := h.History(jetstreamtest.Context(h.t), path, cursor, 2)
		h.check(err)
		if lines, cursor = append(lines, show(events)...), next; next == "" {
			return lines
		}
	}
}

func (h host) subscribe(selector, cursor string) *Subscription {
	sub := must(h.Subscribe(jetstreamtest.Context(h.t), Scope{must(ParseSelector(selector))}, cursor))
	h.t.Cleanup(sub.Close)
	return sub
}

// expect reads exactly these events, and gives the cursor after each.
func (h host) expect(sub *Subscription, want ...string) (cursors []string) {
	h.t.Helper()
	var got []*Event
	for len(got) < len(want) {
		events, err := sub.Next(jetstreamtest.Context(h.t))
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
