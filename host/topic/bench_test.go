package topic

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/embedded"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// cpuTime is this process's, and so includes the store's background work. Unlike the clock it holds on a busy machine.
func cpuTime(b *testing.B) float64 {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return float64(usage.Utime.Nano() + usage.Stime.Nano())
}

func prices(topics, bytes int) []Update {
	value := []byte(`{"text":"` + strings.Repeat("x", bytes-11) + `"}`)
	all := make([]Update, topics)
	for i := range all {
		all[i] = Update{Path: fmt.Sprint("prices/", i), Type: pb.Type_TYPE_BINARY, Value: value}
	}
	return all
}

// BenchmarkPublish stores values in the embedded store, to all topics in turn.
func BenchmarkPublish(b *testing.B) {
	inMemory, series := store.Properties{Persistence: store.Server}, store.Properties{TimeSeries: true}
	for name, c := range map[string]struct {
		topics, bytes, commit int
		store.Properties
	}{
		"10k": {10_000, 256, 1000, store.Properties{}}, "1m": {1_000_000, 256, 1000, store.Properties{}}, "10k in tens": {10_000, 256, 10, store.Properties{}},
		"10k in memory": {10_000, 256, 1000, inMemory}, "10k series": {10_000, 256, 1000, series},
		"16KiB": {1000, 16 << 10, 200, store.Properties{}}, "16KiB in memory": {1000, 16 << 10, 200, inMemory},
	} {
		b.Run(name, func(b *testing.B) {
			w, all := start(b, onDisk(embedded.Config{Dir: b.TempDir()}), Limits{}).writer("prices", c.Properties), prices(c.topics, c.bytes)
			b.ReportAllocs()
			sent, before := 0, cpuTime(b)
			for b.Loop() {
				sent += must(w.Publish(b.Context(), all[sent%c.topics:][:c.commit]))
			}
			b.ReportMetric((cpuTime(b)-before)/float64(sent), "cpu-ns/msg")
		})
	}
}

// BenchmarkRestart opens a full store, and reads its first page and then a snapshot of it.
func BenchmarkRestart(b *testing.B) {
	for _, topics := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint("topics=", topics), func(b *testing.B) {
			c := onDisk(embedded.Config{Dir: b.TempDir()})
			h := start(b, c, Limits{})
			step := func(name string, do func()) {
				before := cpuTime(b)
				do()
				b.ReportMetric((cpuTime(b)-before)/float64(topics), name+"-cpu-ns/topic")
			}
			must(h.writer("prices", store.Properties{}).Publish(b.Context(), prices(topics, 256)))
			for b.Loop() {
				h.shutDown()
				step("open", func() { h = start(b, c, Limits{}) })
				step("page", func() { h.list() })
				step("snapshot", func() {
					for sub, got := h.subscribe("?.*//", ""), 0; got < topics; {
						got += len(must(sub.Next(b.Context())))
					}
				})
			}
		})
	}
}
