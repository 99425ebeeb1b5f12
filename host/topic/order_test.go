package topic

import (
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/jetstream/jetstreamtest"
)

func ordered(pair string, o store.Order) Update {
	u := updates(pair)[0]
	u.Order = o
	return u
}

func (h host) put(w *Writer, all ...Update) {
	h.t.Helper()
	_, err := w.Publish(jetstreamtest.Context(h.t), all)
	h.check(err)
}

func TestWhatIsKnownToBeOlder(t *testing.T) {
	first, again := store.Order{Link: 1, Deliveries: 1, Created: 5, Turn: 50}, store.Order{Link: 1, Deliveries: 2}
	for name, c := range map[string]struct {
		update, value store.Order
		older         bool
	}{
		"a first delivery, whenever it was made": {store.Order{Link: 1, Deliveries: 1, Created: 4}, first, false},
		"a redelivery that was made earlier":     {store.Order{Link: 2, Deliveries: 2, Created: 4}, first, true},
		"a redelivery that was made later":       {store.Order{Link: 1, Deliveries: 2, Created: 6}, first, false},
		"a redelivery behind a first delivery":   {again, first, true},
		"a redelivery behind another":            {again, again, false},
		"a redelivery on another link":           {store.Order{Link: 2, Deliveries: 2}, first, false},
		"a redelivery on no known link":          {store.Order{Deliveries: 2}, store.Order{Deliveries: 1}, false},
		"a letter from before the value":         {store.Order{Resent: true, Turn: 49}, first, true},
		"a letter from after the value":          {store.Order{Resent: true, Turn: 51}, first, false},
		"a lower key":                            {store.Order{Key: "n=9"}, store.Order{Key: "n=10"}, true},
		"a higher key on a redelivery":           {store.Order{Key: "n=11", Deliveries: 2, Created: 1}, store.Order{Key: "n=10", Created: 2}, false},
		"an equal key":                           {store.Order{Key: "n=1.0"}, store.Order{Key: "n=1"}, false},
		"a key of another name":                  {store.Order{Key: "m=1"}, store.Order{Key: "n=2"}, false},
		"a lower number past 64 bits":            {store.Order{Key: "n=18446744073709551614"}, store.Order{Key: "n=18446744073709551615"}, true},
		"a lower decimal":                        {store.Order{Key: "n=9.5"}, store.Order{Key: "n=1e1"}, true},
		"an earlier time in another zone":        {store.Order{Key: "t=2027-01-02T12:00:00+02:00"}, store.Order{Key: "t=2027-01-02T10:00:00.5Z"}, true},
		"earlier text":                           {store.Order{Key: "k=a=b"}, store.Order{Key: "k=a=c"}, true},
	} {
		if got := isOlder(&c.update, &c.value); got != c.older {
			t.Errorf("%s: older is %v", name, got)
		}
	}
}

func FuzzOrder(f *testing.F) {
	f.Add("k=n%3D1e999&c=5", "k=n%3D-2.5&t=7")
	f.Fuzz(func(t *testing.T, a, b string) {
		if x, y := store.ParseOrder(a), store.ParseOrder(b); compareKeys(x.Key, y.Key) != -compareKeys(y.Key, x.Key) {
			t.Errorf("%q and %q do not compare both ways", x.Key, y.Key)
		}
	})
}

func TestAnOlderUpdateReplacesNoValueAfterARestart(t *testing.T) {
	onBoth(t, func(t *testing.T, c engine) {
		h, setAside := start(t, c, Limits{}), time.Now().Add(-time.Second).UnixNano()
		h.put(h.writer("s", store.Properties{}), ordered("key=new", store.Order{Key: "n=2"}), ordered("made=new", store.Order{Created: 2}),
			ordered("letter=new", store.Order{}), ordered("letters=first", store.Order{Resent: true, Turn: setAside}))
		h.shutDown()
		h = start(t, c, Limits{})
		late := []Update{
			ordered("key=old", store.Order{Key: "n=1"}), ordered("made=old", store.Order{Created: 1, Deliveries: 2}),
			ordered("letters=second", store.Order{Resent: true, Turn: setAside + 1}), ordered("letter=old", store.Order{Resent: true, Turn: setAside}),
		}
		h.put(h.writer("s", store.Properties{}), late...)
		h.same(h.list(), "key=new", "letter=new", "letters=second", "made=new")
		h.same([]string{fmt.Sprint(late[0].Outdated, late[1].Outdated, late[2].Outdated, late[3].Outdated)}, "true true false true")
	})
}

func TestSubscribersMissOnlyOlderUpdatesAndASeriesNone(t *testing.T) {
	onBoth(t, func(t *testing.T, c engine) {
		h := start(t, c, Limits{})
		sub := h.subscribe("plain", "")
		for path, p := range map[string]store.Properties{"plain": {}, "series": {TimeSeries: true}} {
			var all []Update
			for _, n := range []string{"1", "3", "2", "4", "0"} {
				all = append(all, ordered(path+"="+n, store.Order{Key: OrderKey("n", n)}))
			}
			h.put(h.writer(path, p), all...)
		}
		h.expect(sub, "plain=1", "plain=3", "plain=4")
		h.same(h.list(), "plain=4", "series=0")
		h.same(h.history("series"), "series=1", "series=3", "series=2", "series=4", "series=0")
	})
}

func TestTwoHostsEndOnTheHighestKey(t *testing.T) {
	t.Parallel()
	ctx, c := jetstreamtest.Context(t), external(jetstreamtest.Server(t, nil).ClientURL(), 1)
	hosts := []host{start(t, c, Limits{}), start(t, c, Limits{})}
	hosts[0].publish(hosts[0].writer("s", store.Properties{}), "000=to be removed")
	hosts[0].check(hosts[0].Remove(ctx, Scope{must(ParseSelector("000"))}))
	var want []string
	writers := []*Writer{hosts[0].writer("s", store.Properties{OrderBy: "n"}), hosts[1].writer("s", store.Properties{OrderBy: "n"})}
	for round := range 100 {
		var writing sync.WaitGroup
		for i, w := range writers {
			n := strconv.Itoa((round + i) % 2)
			writing.Go(func() {
				if _, err := w.Publish(ctx, []Update{ordered(fmt.Sprintf("%03d=%s", round, n), store.Order{Key: OrderKey("n", n)})}); err != nil {
					t.Error(err)
				}
			})
		}
		writing.Wait()
		want = append(want, fmt.Sprintf("%03d=1", round))
	}
	hosts[1].same(hosts[1].list(), want...)
}
