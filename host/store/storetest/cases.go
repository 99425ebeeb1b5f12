package storetest

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/host/store"
)

func plainTopics(f *Fixture) {
	ctx, plain, large := f.T.Context(), Text(store.Properties{}), "b/large="+strings.Repeat("x", 100_000)
	f.Put(plain, "b/2=old", "a=", "b/1=1", "b/日本 .*=é", large)
	f.Put(Text(store.Properties{Persistence: store.Server}), "b/15=in memory")
	old := f.head("b/2")
	ordered := f.Records(plain, "b/2=new")
	ordered[0].Order = store.Order{Key: "n=1&2", Created: 3, Turn: 4}
	f.Check(f.Commit(ctx, plain.Log, ordered))
	if h := f.head("b/2"); h.Sequence <= old.Sequence {
		f.T.Errorf("Head does not know of this host's commit: %+v", h)
	}

	heard := f.takeHeard()
	if last := heard[len(heard)-1]; last.Replaces != old.Sequence || last.Before.Text != plain.Text || heard[0].Before != nil || last.Stamp.Millis != f.Now {
		f.T.Errorf("heard %+v after %+v", last, old)
	}
	f.Same(f.read(f.scan("b/", "b/1")), "b/15=in memory", "b/2=new", large, "b/日本 .*=é")
	f.Same(f.read(f.scan("a", "b")))
	newest := old.Entry
	newest.Sequence = 0
	f.Same(f.read([]store.Entry{old.Entry, newest}), "gone", "b/2=new")
	if f.Count() != 6 || len(f.Origins()) != 2 || f.head("b").Origin != nil {
		f.T.Errorf("%d topics have %d origins", f.Count(), len(f.Origins()))
	}

	before := f.head("b/2")
	f.Restart()
	h := f.head("b/2")
	if p := f.heard.positions[plain.Log]; h.Order != before.Order || h.Order.Key == "" || h.Sequence != before.Sequence || h.Epoch != before.Epoch || p.Epoch != h.Epoch || p.Sequence != h.Sequence {
		f.T.Errorf("after a restart the log is at %+v, and %+v is %+v", p, before, h)
	}
	if f.Put(plain, "b/large=small"); f.head("b/large").Sequence <= h.Sequence {
		f.T.Error("a sequence was used again")
	}
	f.Same(f.read(f.scan("b/l", "")), "b/large=small")
}

func timeSeries(f *Fixture) {
	o := series(store.Range{Limit: 5})
	for i := 1; i <= 7; i++ {
		f.Now += 10
		f.Put(o, fmt.Sprint("a=", i), fmt.Sprint("a/b=", i))
	}
	f.Restart()
	events, err := f.Events(f.T.Context(), "a", store.Query{})
	f.Check(err)
	f.Same(f.read(events), "a=3", "a=4", "a=5", "a=6", "a=7")
	f.Same(f.History("a", store.Query{After: events[0].Sequence, Limit: 2}), "a=4", "a=5")
	f.Same(f.History("a", store.Query{After: events[1].Sequence + 1, Through: events[3].Sequence + 1}), "a=5", "a=6")
	f.Same(f.History("a", store.Query{Through: events[3].Sequence, Newest: store.Range{Limit: 2}}), "a=5", "a=6")
	f.Same(f.History("a", store.Query{Newest: store.Range{Last: 25 * time.Millisecond}, Limit: 2}), "a=5", "a=6")
	f.Same(f.History("a", store.Query{After: events[4].Sequence}))
	f.Same(f.History("none", store.Query{}))
	f.Put(o, "a=8")
	f.Same(f.read(events[:2]), "gone", "a=4")
}

func clockJumps(f *Fixture) {
	o, day := series(store.Range{Last: 2 * time.Second}), (24 * time.Hour).Milliseconds()
	for i, step := range []int64{0, day, 1000, -day, 500} {
		f.Now += step
		f.Put(o, fmt.Sprint("a=", i))
	}
	f.Same(f.History("a", store.Query{}), "a=1", "a=2", "a=3", "a=4")
	f.Restart()
	for i := 5; i <= 7; i++ {
		f.Now += 1000
		f.Put(o, fmt.Sprint("a=", i))
	}
	f.Same(f.History("a", store.Query{}), "a=5", "a=6", "a=7")
}

func removals(f *Fixture) {
	plain, many, long := Text(store.Properties{}), series(store.Range{Limit: 2000}), []string(nil)
	for i := range 900 {
		long = append(long, fmt.Sprint("x/long=", i))
	}
	f.Put(many, long...)
	f.Put(many, long...)
	f.Put(plain, "x/a=1", "x/b=1", "y=1")
	f.Put(plain, "x/a", "x/b", "y")
	f.Put(many, "x/long", "x/long=again", "x/b=moved")
	for range 2 {
		f.Same(f.Values(), "x/b=moved", "x/long=again")
		f.Same(f.History("x/long", store.Query{}), "x/long=again")
		f.Same(f.removed("x/"), "x/a")
		if f.Count() != 2 || len(f.Origins()) != 1 || f.head("y").Origin != nil {
			f.T.Errorf("%d topics have %d origins", f.Count(), len(f.Origins()))
		}
		f.Restart()
	}
}

func conditions(f *Fixture) {
	o := Text(store.Properties{})
	f.Put(o, "a=1", "removed=1")
	f.Put(o, "removed")
	commitIf := func(pair string, replaces uint64) error {
		records := f.Records(o, "bystander="+pair, pair)
		records[1].Conditional, records[1].Replaces = true, replaces
		return f.Commit(f.T.Context(), o.Log, records)
	}
	first := f.head("a").Sequence
	f.Check(errors.Join(commitIf("new=1", 0), commitIf("removed=2", 0), commitIf("a=2", first)))
	for _, err := range []error{commitIf("a=3", first), commitIf("new=2", 0), commitIf("a", first)} {
		if !errors.Is(err, store.ErrConflict) {
			f.T.Errorf("got %v, want a conflict", err)
		}
	}
	f.Same(f.Values(), "a=2", "bystander=a=2", "new=1", "removed=2")
}

func unretained(f *Fixture) {
	f.Put(Text(store.Properties{DontRetain: true}), "a=1", "a=2")
	f.Same(show(f.takeHeard()), "a=1", "a=2")
	if len(f.scan("", "")) != 1 || f.Count() != 1 || f.head("a").Origin == nil {
		f.T.Error("the topic is not known")
	}
}

func leases(f *Fixture) {
	ctx, o := f.T.Context(), Text(store.Properties{})
	commit := func(lease store.Lease, pair string) error {
		records := f.Records(o, "bystander="+pair, pair)
		records[1].Lease = lease
		return f.Commit(ctx, o.Log, records)
	}
	old, err := store.Acquire(ctx, f, "s")
	f.Check(errors.Join(err, f.OpenLog(ctx, o.Log, "s", old), commit(old, "a=old")))
	if second, err := f.TryAcquire(ctx, "s"); second != nil || err != nil {
		f.T.Fatalf("a held lease gave %v, %v", second, err)
	}
	go old.Release()
	next, err := store.Acquire(ctx, f, "s")
	<-old.Lost()
	f.Check(errors.Join(err, f.OpenLog(ctx, o.Log, "s", next), commit(next, "a=new")))
	for _, err := range []error{commit(old, "a=late"), f.OpenLog(ctx, o.Log, "s", old)} {
		if !errors.Is(err, store.ErrFenced) {
			f.T.Errorf("the former holder got %v", err)
		}
	}
	f.Same(f.Values(), "a=new", "bystander=a=new")
	f.Close()
	<-next.Lost()
}

func flags(f *Fixture) {
	ctx := f.T.Context()
	f.Announce([]string{"b", "a"})
	f.SetFlag("up", true)
	f.SetFlag("down", true)
	f.SetFlag("down", false)
	hosts, err := f.Hosts(ctx)
	alone, aloneErr := f.Alone(ctx)
	f.Check(errors.Join(err, aloneErr, f.Refresh(ctx), f.Healthy(ctx), f.Stalled()))
	f.Same(hosts[0].Services, "a", "b")
	if len(hosts) != 1 || !alone || !f.Flagged("up") || f.Flagged("down") {
		f.T.Errorf("the hosts are %+v", hosts)
	}
	if f.Restart(); f.Flagged("up") {
		f.T.Error("a flag has outlasted its host")
	}
}

func (f *Fixture) set(key string, value []byte) error {
	return f.Update(f.T.Context(), key, func([]byte) ([]byte, error) { return value, nil })
}

func (f *Fixture) state(prefix string) string {
	f.T.Helper()
	values, err := f.List(f.T.Context(), prefix)
	f.Check(err)
	return fmt.Sprintf("%q", values)
}

func state(f *Fixture) {
	ctx := f.T.Context()
	changes, err := f.Watch(ctx)
	f.Check(errors.Join(err, f.set("a/gone", []byte("1")), f.set("a/gone", nil), f.set("a/é *", []byte("2")), f.set("b", []byte("3"))))
	<-changes
	var adding sync.WaitGroup
	for range 20 {
		adding.Go(func() {
			err := f.Update(ctx, "a/count", func(old []byte) ([]byte, error) {
				n, _ := strconv.Atoi(string(old))
				return []byte(strconv.Itoa(n + 1)), nil
			})
			if err != nil {
				f.T.Error(err)
			}
		})
	}
	adding.Wait()
	refusal := errors.New("no")
	if err := f.Update(ctx, "b", func([]byte) ([]byte, error) { return nil, refusal }); !errors.Is(err, refusal) {
		f.T.Errorf("a refused edit gave %v", err)
	}
	if f.set(strings.Repeat("k", store.MaxKeyBytes+1), []byte("1")) == nil {
		f.T.Error("a key past the limit was taken")
	}
	f.Restart()
	f.Same([]string{f.state("a/"), f.state("b")}, `map["a/count":"20" "a/é *":"2"]`, `map["b":"3"]`)
}

func export(f *Fixture) {
	ctx, plain, events, large := f.T.Context(), Text(store.Properties{}), series(store.Range{Limit: 3}), "large="+strings.Repeat("x", 5000)
	f.Put(plain, "a=1", large, "removed=1", "again=1")
	f.Put(plain, "removed", "again", "again=2")
	ordered := f.Records(plain, "a=2")
	ordered[0].Order.Key = "n=1"
	f.Check(errors.Join(f.Commit(ctx, plain.Log, ordered), f.set("key", []byte("value"))))
	f.Put(events, "s=1", "s=2", "s=3", "s=4")
	f.Put(Text(store.Properties{Persistence: store.Server}), "memory=1")
	latest := f.head("a")

	place := f.newPlace(f.T)
	f.Check(place.Import(ctx, f.Export(ctx)))
	if place.Import(ctx, f.Export(ctx)) == nil {
		f.T.Error("a second import was taken")
	}
	copied := NewFixture(f.T, place)
	f.Same(copied.Values(), "a=2", "again=2", large, "s=4")
	f.Same(copied.History("s", store.Query{}), "s=2", "s=3", "s=4")
	f.Same(append(copied.removed(""), copied.state("")), "removed", `map["key":"value"]`)
	if h := copied.head("a"); h.Millis != latest.Millis || h.Order.Key != "n=1" || copied.Count() != 4 {
		f.T.Errorf("%+v has become %+v, among %d", latest, h, copied.Count())
	}
	if copied.Put(plain, "b=1"); copied.head("b").Sequence+copied.head("b").Offset <= latest.Sequence+latest.Offset {
		f.T.Error("the numbers have gone back")
	}
}
