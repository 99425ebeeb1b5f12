package topic

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/cluster"
	"github.com/sluice-gateway/sluice/host/cluster/clustertest"
)

func TestSupersededUpdatesAreHeardAndNotWritten(t *testing.T) {
	t.Parallel()
	ctx, c := clustertest.Context(t), cluster.Config{DataDir: t.TempDir()}
	h := start(t, c, Limits{})
	w, sub := h.writer("s", Properties{}), h.subscribe("?.*", "")
	h.publish(w, "a=1", "a=2", "b=1", "a=3")
	cursors := h.expect(sub, "a=1", "a=2", "b=1", "a=3")
	if written := must(h.js.Stream(ctx, w.stream.name)).CachedInfo().State.LastSeq; written != 2 {
		t.Errorf("%d messages were written, want 2", written)
	}

	h.shutDown()
	h = start(t, c, Limits{})
	h.expect(h.subscribe("?.*", cursors[0]), "b=1", "a=3")
	h.expect(h.subscribe("?.*", cursors[2]), "a=3")
	h.publish(h.writer("s", Properties{}), "c=1")
	events, _, err := h.List(ctx, nil, "", 9)
	h.check(err)
	h.same([]string{fmt.Sprint(events[0].Sequence, events[1].Sequence, events[2].Sequence)}, "4 3 5")
}

func TestAnUpdateBehindABadOneSupersedesNothing(t *testing.T) {
	t.Parallel()
	h := start(t, cluster.Config{}, Limits{Topics: 1})
	for _, bad := range []string{"/=unnamed", "b=one too many"} {
		if stored, err := h.writer("s", Properties{}).Publish(t.Context(), updates("a="+bad, bad, "a=later")); stored != 1 || err == nil {
			t.Errorf("stored %d with %v", stored, err)
		}
		h.same(h.list(), "a="+bad)
	}
}

// However updates fall into commits, a subscriber gets each with the next number, and the store has the last of each topic.
func TestSupersedingShowsNowhere(t *testing.T) {
	t.Parallel()
	ctx, h := clustertest.Context(t), start(t, cluster.Config{}, Limits{})
	w, sub := h.writer("s", Properties{Persistence: Server}), h.subscribe("?.*", "")
	var sent uint64
	latest := map[string]string{}
	rapid.Check(t, func(t *rapid.T) {
		var pairs []string
		for _, path := range rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 1, 30).Draw(t, "paths") {
			sent++
			latest[path] = fmt.Sprint(path, "=", sent)
			pairs = append(pairs, latest[path])
		}
		must(w.Publish(ctx, updates(pairs...)))
		heard := must(sub.Next(ctx))
		stored, _, _ := h.List(ctx, nil, "", 9)
		if !slices.Equal(show(heard), pairs) || !slices.Equal(show(stored), slices.Sorted(maps.Values(latest))) {
			t.Fatalf("heard %q and stored %q", show(heard), show(stored))
		}
		for _, e := range slices.Concat(heard, stored) {
			if fmt.Sprint(e.Sequence) != string(e.Value) {
				t.Fatalf("update %s has the sequence %d", e.Value, e.Sequence)
			}
		}
	})
}
