package e2e

import (
	"syscall"
	"testing"
	"time"
)

func TestAQueryThatPassesTheMemoryLimitFailsItsMessageAlone(t *testing.T) {
	t.Parallel()
	const limit = 256 << 20
	for name, c := range map[string]struct{ query, harmless, greedy string }{
		"one allocation": {`"x" * .n | length`, `{"n":2}`, `{"n":2000000000}`},
		"doubling":       {`reduce range(.n) as $i ("x"; . + .) | length`, `{"n":1}`, `{"n":40}`},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGateway(t, nil)
			d := newDesk(g)
			d.listen("greedy", obj{"payloadConverters": jq(c.query), "onError": "DEAD_LETTER"})
			d.listen("bystander", obj{"payloadConverters": jq(".")})
			config := servicesOf(d.services...)
			config["host"] = obj{"limits": obj{"pluginMemoryBytes": limit}}
			g.configure(config)
			g.start()

			began := time.Now()
			d.send("greedy", c.harmless, c.greedy, c.harmless)
			d.send("bystander", numbers(0, 100)...)
			d.expect("greedy", "2", "2")
			took := time.Since(began)
			g.await("greedy", "has failed a message", func(s status) bool { return s.Failed == 1 })
			letters := d.Take(d.queues["greedy"]+".dlq", 1)
			equal(t, "dead letters", bodies(letters), c.greedy)
			contains(t, letters[0].Annotations["x-sluice-reason"].(string), "host.limits.pluginMemoryBytes")
			d.expect("bystander", numbers(0, 100)...)
			equal(t, "restarts of the shared process", []int{g.plugin("converters").Restarts}, 1)

			// The kernel gives the peak of the largest process among the host and the plugins that it has waited for.
			g.stop()
			peak := g.state.SysUsage().(*syscall.Rusage).Maxrss << 10
			if t.Logf("failed after %v, with a peak of %d MiB", took, peak>>20); peak > 3*limit {
				t.Errorf("a process has reached %d bytes", peak)
			}
		})
	}
}
