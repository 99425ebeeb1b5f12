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

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

var chaosSeed = flag.Uint64("seed", 1, "of a fault run: it picks the faults, their targets and their lengths")

// ordeal says how hard a fault run is.
type ordeal struct {
	kinds   []fault
	outages []outage // one is under way during each fault, and counts as a fault too
	// It goes on until all three are reached. A round is one fault with its outage.
	rounds, faults, messages int
	within                   time.Duration // that they have to be reached, unless it is 0
	rate                     int           // messages a second
	longest                  time.Duration
}

// deal gives its cards in random order, each once before any comes again.
func deal[T any](random *rand.Rand, cards []T) (next func() T) {
	var order []int
	return func() T {
		if len(order) == 0 {
			order = random.Perm(len(cards))
		}
		card := cards[order[0]]
		order = order[1:]
		return card
	}
}

// endure inflicts faults one after another while messages flow, and gives the breaches that the ledger then shows.
func (r *rig) endure(o ordeal) []string {
	r.random, r.longest = rand.New(rand.NewPCG(*chaosSeed, 0)), o.longest
	began, stop := time.Now(), r.produce(o.rate)
	nextFault, nextOutage := deal(r.random, o.kinds), deal(r.random, append(slices.Clone(o.outages), noOutage))
	recoveries, count := map[string][]time.Duration{}, 0
	for round := 0; round < o.rounds || count < o.faults || r.sent() < o.messages; round++ {
		if o.within > 0 && time.Since(began) > o.within {
			r.t.Errorf("only %d faults and %d messages within %v", count, r.sent(), o.within)
			break
		}
		f, during := nextFault(), noOutage
		if !f.alone {
			during = nextOutage()
		}
		recovery := r.inflict(f, during)
		for _, name := range []string{f.name, during.name} {
			if name != noOutage.name {
				recoveries[name], count = append(recoveries[name], recovery), count+1
			}
		}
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
	return r.audit(r.topicsOf, r.sinkOf, r.repliesOf, r.deadLettersOf)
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
	r, kinds := newRig(t, brokertest.URL(t)), append(slices.Clone(commonFaults), limitEmbeddedStore)
	t.Cleanup(r.deleteQueues)
	r.addHost(bin, nil)
	r.expectNone(r.endure(ordeal{kinds: kinds, outages: sinkOutages, rounds: len(kinds), rate: 1000, longest: 500 * time.Millisecond}))
}
