package e2e

import (
	"bytes"
	"flag"
	"slices"
	"syscall"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

var largeMessages = flag.Int("large", 12, "how many messages unpack to 15 MiB in the test of the host's memory")

// The small messages earn the consumer enough credit to get all the large ones at once.
func TestUnpackedMessagesStayWithinTheHostsMemory(t *testing.T) {
	t.Parallel()
	const small = 100
	limit := int64(256 << 20) // the default of inFlightBytes
	if race {
		limit *= 3 // for the detector's shadow memory
	}
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	// Gzip members can be joined, which spares the test the packing. The sink is made slower than the converter.
	large := append(gzipped([]byte("sleep 50ms ")), bytes.Repeat(gzipped(make([]byte, 64<<10)), 15*16)...)
	rabbit.Publish091("", queue, slices.Repeat([]amqp091.Publishing{{Body: gzipped([]byte("small"))}}, small)...)
	rabbit.Publish091("", queue, slices.Repeat([]amqp091.Publishing{{Body: large}}, *largeMessages)...)
	g := newGateway(t, serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "publishTopics": false},
		obj{"payloadConverters": chain("$Decompress"), "sinks": component("ledger", obj{"path": "ledger"})}))
	g.install("ledger", puppet("v1", "ledger"))
	g.start()
	for n := range *largeMessages {
		g.await("s", "further", func(s status) bool { return s.Published > small+n })
	}
	equal(t, "written", []int{len(g.lines("ledger"))}, small+*largeMessages)

	// The kernel gives the peak of the largest process among the host and the plugins that it has waited for.
	g.stop()
	peak := g.state.SysUsage().(*syscall.Rusage).Maxrss << 10
	if t.Logf("the peak was %d MiB", peak>>20); peak > limit {
		t.Errorf("a process has reached %d bytes", peak)
	}
}
