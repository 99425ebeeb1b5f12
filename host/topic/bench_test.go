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

func prices(topics int) []Update {
	value := []byte(`{"text":"` + strings.Repeat("x", 245) + `"}`)
	all := make([]Update, topics)
	for i := range all {
		all[i] = update(fmt.Sprint("prices/", i), pb.Type_TYPE_JSON, value)
	}
	return all
}

// BenchmarkPublish stores batches of 1,000 JSON values of 256 bytes.
func BenchmarkPublish(b *testing.B) {
	for _, topics := range []int{1000, 100_000, 1_000_000} {
		b.Run(fmt.Sprint("topics=", topics), func(b *testing.B) {
			w, all := start(b, onDisk(embedded.Config{Dir: b.TempDir()}), Limits{}).writer("prices", store.Properties{}), prices(topics)
			b.ReportAllocs()
			sent, before := 0, cpuTime(b)
			for b.Loop() {
				sent += must(w.Publish(b.Context(), all[sent%topics:][:1000]))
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
			must(h.writer("prices", store.Properties{}).Publish(b.Context(), prices(topics)))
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
