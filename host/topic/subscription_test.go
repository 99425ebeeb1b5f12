package topic

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/jetstream/jetstreamtest"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestNoGapOrRepeatUnderLoad(t *testing.T) {
	onBoth(t, func(t *testing.T, c engine) {
		const writers, topics, rounds = 3, 40, 30
		ctx, h := jetstreamtest.Context(t), start(t, c, Limits{})
		var running sync.WaitGroup
		read := func() {
			sub, last := h.subscribe("?.*//", ""), map[string]int{}
			for finished := 0; finished < writers*topics; {
				for _, e := range must(sub.Next(ctx)) {
					n := must(strconv.Atoi(string(e.Value)))
					if before, seen := last[e.Path]; seen && n != before+1 {
						t.Errorf("%s went from %d to %d", e.Path, before, n)
					}
					if last[e.Path] = n; n == rounds {
						finished++
					}
				}
			}
		}
		for i := range writers {
			w := h.writer(fmt.Sprint(i), store.Properties{TimeSeries: i == 0, Retained: store.Range{Limit: 3}, Subscription: store.Range{Limit: 3}})
			running.Go(func() {
				for round := 1; round <= rounds; round++ {
					var pairs []string
					for topic := range topics {
						pairs = append(pairs, fmt.Sprintf("%d/%d=%d", i, topic, round))
					}
					if must(w.Publish(ctx, updates(pairs...))); round%7 == 0 {
						running.Go(read)
					}
				}
			})
		}
		running.Wait()
	})
}

func TestResume(t *testing.T) {
	onBoth(t, func(t *testing.T, c engine) {
		h := start(t, c, Limits{})
		plain, series := h.writer("s", store.Properties{}), h.writer("s", store.Properties{TimeSeries: true})
		h.publish(plain, "a=1", "b=1")
		h.publish(series, "s=1", "s=2", "s=3")
		cursors := h.expect(h.subscribe("?.*", ""), "a=1", "b=1", "s=3")
		h.expect(h.subscribe("?.*", cursors[0]), "b=1", "s=3")
		h.publish(plain, "a=2", "a=3")
		h.publish(series, "s=4", "s=5", "s=6")
		h.expect(h.subscribe("?.*", cursors[2]), "a=3", "s=4", "s=5", "s=6")
		if _, err := h.Subscribe(t.Context(), nil, "nonsense"); !errors.Is(err, ErrBadCursor) {
			t.Errorf("a made-up cursor gave %v", err)
		}
	})
}

func TestUnretainedValuesReachOnlyLiveSubscribers(t *testing.T) {
	onBoth(t, func(t *testing.T, c engine) {
		h := start(t, c, Limits{})
		w := h.writer("s", store.Properties{DontRetain: true})
		h.publish(w, "a=1")
		sub := h.subscribe("a", "")
		h.publish(w, "a=2", "a=3")
		h.expect(sub, "a=2", "a=3")
		h.same(h.list())
	})
}

// inject tells the tree of updates as a store does, for tests that the store would only slow down.
func inject(w *Writer, count int, value []byte) {
	records := make([]store.Record, count)
	for i := range records {
		records[i].Path, records[i].Origin, records[i].Value = "a", w.origins[pb.Type_TYPE_BINARY], value
	}
	(*listener)(w.tree).Heard(w.committer.log, records)
}

func TestBurstWaitsForSubscribersWhoShareIt(t *testing.T) {
	t.Parallel()
	h := start(t, inMemory(), Limits{})
	w, one, other := h.writer("s", store.Properties{}), h.subscribe("a", ""), h.subscribe("?a", "")
	for range 100 {
		inject(w, 1000, make([]byte, 256))
	}
	for got := 0; got < 100_000; {
		events := must(one.Next(t.Context()))
		if got += len(events); &events[0].JSON()[0] != &must(other.Next(t.Context()))[0].JSON()[0] {
			t.Fatal("an update was encoded twice")
		}
	}
}

func TestSlowSubscriberIsDroppedAlone(t *testing.T) {
	t.Parallel()
	h := start(t, inMemory(), Limits{})
	w, slow, quick, elsewhere := h.writer("s", store.Properties{}), h.subscribe("a", ""), h.subscribe("a", ""), h.subscribe("b", "")
	value := make([]byte, maxBacklog/16)
	for range 17 {
		inject(w, 1, value)
		must(quick.Next(t.Context()))
	}
	if _, err := slow.Next(t.Context()); !errors.Is(err, ErrTooSlow) {
		t.Errorf("the slow subscriber got %v", err)
	}
	h.Close()
	if _, err := elsewhere.Next(t.Context()); !errors.Is(err, store.ErrClosed) {
		t.Errorf("a subscriber to other topics got %v", err)
	}
}

func TestTopicIsLiveOnceAnotherServiceFeedsIt(t *testing.T) {
	t.Parallel()
	h := start(t, inMemory(), Limits{})
	h.publish(h.writer("old", store.Properties{}), "a=1")
	h.check(h.Leave(t.Context(), "old", ServiceRemoved))
	sub := h.subscribe("a", "")
	h.publish(h.writer("new", store.Properties{}), "a=2")
	h.expect(sub, "a=1", "a stale", "a live", "a=2")
}
