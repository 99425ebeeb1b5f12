package jetstream_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/jetstream"
	"github.com/sluice-gateway/sluice/host/store/jetstream/jetstreamtest"
)

// round gives one value for each of so many topics.
func round(o *store.Origin, millis int64, topics int) []store.Record {
	var pairs []string
	for i := range topics {
		pairs = append(pairs, fmt.Sprintf("t/%d=%d", i, millis))
	}
	return records(o, millis, pairs...)
}

func TestTimeRangesLevelOff(t *testing.T) {
	t.Parallel()
	const topics, day = 50, 24 * 3600 * 1000
	for name, idle := range map[string]string{"all topics move": "", "one is idle elsewhere": "u/idle", "one is idle among them": "t/idle"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newGateway(t)
			h, js := start(t, c), client(t, c.URL)
			lease := h.lead(lastTwoS)
			if idle != "" {
				h.publish(lastTwoS, idle+"=1")
			}
			// The clock jumps a day ahead and back.
			for _, from := range []int64{0, day, 20_000} {
				for second := range int64(20) {
					h.commit(leased(lease, round(lastTwoS, from+1000*second, topics)))
				}
				jetstreamtest.Eventually(t, "three events of each topic are left", func() bool { return streamInfo(t, js, lastTwoS).State.Msgs <= 3*topics+3 })
			}
			for _, h := range []host{h, start(t, c)} {
				if same(t, h.history("t/7", store.Query{}), "t/7=37000", "t/7=38000", "t/7=39000"); idle != "" {
					same(t, h.history(idle, store.Query{}), idle+"=1")
				}
			}
			if _, err := must(js.Stream(h.ctx, streamName(lastTwoS))).GetLastMsgForSubject(h.ctx, "sluice.sluice.store.file0.fence.s"); err != nil {
				t.Errorf("the fence was trimmed away: %v", err)
			}
		})
	}
}

func TestTrimmingGoesOnAfterARestart(t *testing.T) {
	t.Parallel()
	c := newGateway(t)
	h, js := start(t, c), client(t, c.URL)
	for second := range int64(10) {
		h.commit(round(lastTwoS, 1000*second, 20))
	}
	h.Close()
	// This much is too little to tell what is out of range.
	start(t, c).commit(round(lastTwoS, 10_000, 20))
	jetstreamtest.Eventually(t, "three events of each topic are left", func() bool { return streamInfo(t, js, lastTwoS).State.Msgs == 60 })
}

func TestAStartReadsOnlyTheLastEvents(t *testing.T) {
	t.Parallel()
	const topics, rounds = 100, 100
	nats := jetstreamtest.Server(t, nil)
	c := jetstream.Config{URL: nats.ClientURL()}
	o := origin(store.Properties{TimeSeries: true, Retained: store.Range{Limit: rounds}})
	h := start(t, c)
	for i := range int64(rounds) {
		h.commit(round(o, i, topics))
	}
	h.Close()

	sent := func() int64 { return must(nats.Varz(nil)).OutMsgs }
	before := sent()
	h = start(t, c)
	same(t, h.history("t/1", store.Query{Newest: store.Range{Limit: 1}}), "t/1=99")
	if n := sent() - before; h.Count() != topics || n > 5*topics {
		t.Errorf("%d topics took %d messages", h.Count(), n)
	}
	h.commit(round(o, rounds, topics))
	last := must(h.Head("t/2")).Sequence
	same(t, h.history("t/2", store.Query{After: last - 2*topics - 1}), "t/2=98", "t/2=99", "t/2=100")
	same(t, h.history("t/2", store.Query{Limit: 2}), "t/2=1", "t/2=2")
	same(t, h.history("t/3", store.Query{Through: last, Newest: store.Range{Last: time.Millisecond}}), "t/3=98", "t/3=99")
	for i := range topics {
		if n := len(must(h.Events(h.ctx, fmt.Sprint("t/", i), store.Query{}))); n != rounds {
			t.Fatalf("topic %d has %d events", i, n)
		}
	}
}
