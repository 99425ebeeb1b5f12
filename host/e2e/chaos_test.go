package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"
)

var chaosSeed = flag.Uint64("seed", 1, "of a fault run: it picks the faults, their targets and their lengths")

// ordeal says how hard a fault run is.
type ordeal struct {
	kinds            []fault
	faults, messages int // it goes on until both are reached
	rate             int // messages a second
	longest          time.Duration
}

// endure inflicts faults one after another while messages flow, and gives the breaches that the ledger then shows.
// The kinds are dealt like cards, so each comes once before any comes again.
func (r *rig) endure(o ordeal) []string {
	r.random, r.longest = rand.New(rand.NewPCG(*chaosSeed, 0)), o.longest
	began, stop := time.Now(), r.produce(o.rate)
	recoveries, count := map[string][]time.Duration{}, 0
	for deck := []int(nil); count < o.faults || r.sent() < o.messages; deck, count = deck[1:], count+1 {
		if len(deck) == 0 {
			deck = r.random.Perm(len(o.kinds))
		}
		f := o.kinds[deck[0]]
		recoveries[f.name] = append(recoveries[f.name], r.inflict(f))
	}
	stop()
	r.t.Logf("seed %d, %d faults in %v:\n%s", *chaosSeed, count, time.Since(began).Round(time.Second), recoveryTable(recoveries))
	r.awaitIdle()

	// The topics are read from hosts that have never seen them written.
	for _, h := range r.hosts {
		h.kill()
		r.start(h)
	}
	r.awaitIdle()
	return r.audit(r.topicOf, r.sinkOf, r.deadLettersOf)
}

func recoveryTable(recoveries map[string][]time.Duration) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "fault\ttimes\tmedian recovery\tlongest\t")
	for _, name := range slices.Sorted(maps.Keys(recoveries)) {
		times := slices.Sorted(slices.Values(recoveries[name]))
		fmt.Fprintf(table, "%s\t%d\t%.1f s\t%.1f s\t\n", name, len(times), times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
	}
	_ = table.Flush() // into memory
	return text.String()
}

// This is the short form of `make chaos`. It leaves the broker alone, which other tests are using.
func TestNothingIsLostToOneFaultOfEachKind(t *testing.T) {
	t.Parallel()
	r, kinds := newRig(t), append(slices.Clone(commonFaults), fillEmbeddedStore)
	r.addHost(bin, nil)
	r.expectNone(r.endure(ordeal{kinds: kinds, faults: len(kinds), rate: 1000, longest: 500 * time.Millisecond}))
}
