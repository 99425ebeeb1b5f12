//go:build long

package e2e

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

var soakLength = flag.Duration("length", 20*time.Minute, "of the soak")

// gauges are what has to stay flat. Each may rise by a tenth, plus its slack.
var gauges = []struct {
	name        string
	unit, slack float64
}{
	{"process_resident_memory_bytes", 1 << 20, 8},
	{"go_memstats_next_gc_bytes", 1 << 20, 8}, // follows the live heap, without the saw teeth
	{"go_goroutines", 1, 0},
	{"process_open_fds", 1, 0},
}

// The soak has the lanes of a fault run and no faults. So that the store stops growing, time series keep few events, and
// the lanes that make ever more plain topics are left out.
func TestSoak(t *testing.T) {
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		soak(t, nil)
	})
	t.Run("clustered", func(t *testing.T) {
		t.Parallel()
		soak(t, obj{"url": startNATSCluster(t, nil).url, "replicas": 3})
	})
}

func soak(t *testing.T, nats obj) {
	r := newRig(t, brokertest.StartNode(t).URL)
	r.lanes = slices.DeleteFunc(r.lanes, func(l *lane) bool { return l.plain != nil })
	r.retained = "limit 100"
	h := r.addHost(bin, nats)
	steady := h.subscribe("?.*")
	stop := r.produce(*chaosRate)
	heard := make(chan int)
	go func() {
		count := 0
		for range steady.events {
			count++
		}
		heard <- count
	}()

	var quarters [4][][]float64
	rounds := 0
	for began := time.Now(); time.Since(began) < *soakLength; rounds++ {
		quarter := min(4*time.Since(began) / *soakLength, 3)
		quarters[quarter] = append(quarters[quarter], sampleGauges(h))
		r.use(h, rounds)
		time.Sleep(time.Second)
	}
	stop()
	r.awaitIdle()
	steady.close()
	events := <-heard
	t.Logf("%d rounds of use, %d reloads, %d events to the steady subscriber", rounds, r.edition, events)
	if events < r.sent()*99/100 {
		t.Errorf("the steady subscriber got %d events for %d messages", events, r.sent())
	}

	for i, gauge := range gauges {
		var medians []float64
		for _, samples := range quarters {
			slices.SortFunc(samples, func(a, b []float64) int { return int(a[i] - b[i]) })
			medians = append(medians, samples[len(samples)/2][i]/gauge.unit)
		}
		t.Logf("%s, median of each quarter: %.1f", gauge.name, medians)
		// The first quarter is the warm-up.
		if medians[3] > 1.1*medians[1]+gauge.slack {
			t.Errorf("%s grows", gauge.name)
		}
	}
	r.expectNone(r.audit(r.sinkOf, r.repliesOf, r.deadLettersOf))
}

// use does what clients and operators do, the latter now and then.
func (r *rig) use(h *rigHost, round int) {
	l := r.lanes[round%len(r.lanes)]
	visitor := h.subscribe(l.name)
	visitor.next("")
	visitor.close()
	h.history(l.name)

	body := fmt.Sprint(round)
	h.send("send", body)
	got := h.get("get", obj{"minimumDocuments": 1})
	equal(r.t, "the document", got.bodies(), body)
	h.ack("get", got)

	switch {
	case round%60 == 59:
		r.reload()
		r.awaitFlow()
	case round%15 == 7:
		ask[obj](h.gateway, "POST", "/services/"+l.name+"/pause", nil)
		ask[obj](h.gateway, "POST", "/services/"+l.name+"/resume", nil)
	}
}

func sampleGauges(h *rigHost) (values []float64) {
	_, text := h.call("GET", "/metrics", nil)
	for _, gauge := range gauges {
		_, rest, _ := strings.Cut(string(text), "\n"+gauge.name+" ")
		value, _, _ := strings.Cut(rest, "\n")
		values = append(values, must(strconv.ParseFloat(value, 64)))
	}
	return values
}
