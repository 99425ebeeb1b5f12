package e2e

import (
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

func TestPluginsComeAndClashWithoutARestart(t *testing.T) {
	t.Parallel()
	g := start(t, servicesOf())
	d := newDesk(g)
	define := func(name string) obj {
		d.queues[name] = d.Queue("classic")
		framework := everyEvent()
		framework["payloadConverters"] = signing()
		return serviceOf(t, name, "QUEUE_LISTENER", obj{"sourceName": d.queues[name], "diffusionTopicTemplate": name}, framework)
	}
	refusal := func(name string) string {
		code, text := g.call("PUT", "/api/v1/services/"+name, define(name))
		equal(t, "the answer for "+name, []int{code}, 400)
		return string(text)
	}
	contains(t, refusal("early"), "unknown converter", "plugin directory")
	first := g.install("first", puppet("v1", "puppet"))
	ask[status](g, "PUT", "/services/s", define("s"))
	d.send("s", "a")
	d.expect("s", "a v1")

	second := g.install("second", puppet("v2", "puppet"))
	g.awaitPlugin("second", "clashes", func(b binary) bool { return b.Error != "" })
	clash := first + " and " + second + "; remove all but one"
	contains(t, refusal("late"), clash)
	contains(t, g.cli("status"), clash)
	d.send("s", "b")
	d.expect("s", "a v1", "b v1")

	// A service that is kept from an earlier run waits for its plugin.
	g.stop()
	must(0, os.Remove(first))
	must(0, os.Remove(second))
	g.start()
	contains(t, g.awaitPaused("s", "APPLICATION_ERROR").Error, `unknown converter "puppet"`)
	d.send("s", "c")
	g.install("third", puppet("v3", "puppet"))
	g.awaitPublished("s", 1)
	equal(t, "values", g.history("s"), "a v1", "b v1", "c v3")
}

func TestWhatAnyoneMayWriteToIsRefused(t *testing.T) {
	t.Parallel()
	g := newGateway(t, servicesOf())
	must(0, os.Chmod(g.install("p", puppet("v1", "puppet")), 0o777))
	_, listing := g.try(nil, "plugins", "--plugin-dir", "plugins")
	contains(t, listing, "anyone may write to "+g.path("plugins", "sluice-plugin-p"))

	must(0, os.Chmod(g.path("plugins"), 0o777))
	g.launch()
	equal(t, "the exit code", []int{g.wait()}, 1)
	contains(t, g.log(), "anyone may write to "+g.path("plugins"), "chmod o-w")
}

func TestMisbehavingPlugins(t *testing.T) {
	t.Parallel()
	g := newGateway(t, nil)
	d := newDesk(g)
	// Services that are named after a binary have it to themselves.
	for _, name := range []string{"unruly", "hanging", "stopped"} {
		g.install(name, puppet("v1", name))
		d.listen(name, obj{"payloadConverters": chain(name), "onError": "DEAD_LETTER"})
	}
	g.install("shared", puppet("v1", "puppet"))
	d.listen("killing", obj{"payloadConverters": chain("puppet"), "onError": "DEAD_LETTER"})
	d.listen("bystander", obj{"payloadConverters": chain("puppet")})
	g.install("sink", puppet("v1", "ledger"))
	d.listen("sinking", obj{"sinks": component("ledger", obj{"path": "ledger"}), "onError": "DEAD_LETTER"})
	config := servicesOf(d.services...)
	config["host"] = obj{"pluginEnv": []string{"NAMED"}, "limits": obj{"converterTimeoutMs": 2000}}
	g.configure(config)
	g.env = []string{"NAMED=yes", "UNNAMED=no"}
	g.start()

	slow := slices.Repeat([]string{"sleep 300ms"}, 14) // together, longer than the limit
	d.send("unruly", slices.Concat([]string{"env NAMED", "env UNNAMED", "env SLUICE_TOKEN", "panic", "noise"}, slow)...)
	d.send("hanging", "1", "hang", "3")
	stopped := g.signalPlugin("stopped", syscall.SIGSTOP)
	d.send("stopped", "1", "2")
	steady := slices.Repeat([]string{"sleep 5ms"}, 100)
	d.send("bystander", steady...)
	d.send("killing", "1", "2", "exit", "4", "exit 1", "exit 2", "exit 3", "8")
	d.send("sinking", "1", "exit", "3")

	letters := func(service, reason string, want ...string) {
		t.Helper()
		taken := d.Take(d.queues[service]+".dlq", len(want))
		equal(t, service+"'s dead letters", bodies(taken), want...)
		contains(t, taken[0].Annotations["x-sluice-reason"].(string), reason)
		equal(t, service+"'s failures", []int{g.status(service).Failed}, len(want))
	}
	d.expect("killing", "1", "2", "4", "8")
	letters("killing", "this message kills the plugin: it exited with status 3", "exit", "exit 1", "exit 2", "exit 3")
	d.expect("bystander", steady...)
	g.awaitPublished("sinking", 2)
	letters("sinking", "ledger: this message kills the plugin", "exit")
	equal(t, "the ledger", slices.Compact(g.lines("ledger")), "1 v1", "3 v1")
	d.expect("stopped", "1", "2")
	d.expect("unruly", slices.Concat([]string{"NAMED=yes", "UNNAMED=", "SLUICE_TOKEN=", "noise"}, slow)...)
	letters("unruly", "panic: as told", "panic")
	d.expect("hanging", "1", "3")
	letters("hanging", "this message hangs the plugin", "hang")

	for name, want := range map[string]int{"unruly": 0, "hanging": 1, "stopped": 1, "shared": 1, "sink": 1} {
		equal(t, name+"'s restarts", []int{g.plugin(name).Restarts}, want)
	}
	if size := len(g.log()); alive(stopped) || size > 200<<10 {
		t.Errorf("the stopped process is alive (%v), or the noise has made a log of %d bytes", alive(stopped), size)
	}
}

func TestAPluginThatDiesOnEveryMessageIsAnOutage(t *testing.T) {
	t.Parallel()
	g := newGateway(t, nil)
	d := newDesk(g)
	d.listen("s", obj{"payloadConverters": chain("puppet"), "onError": "DISCARD", "publicationRetries": 0, "retryIntervalMs": 300})
	d.send("s", numbers(0, 100)...)
	g.install("p", puppet("dying", "puppet"))
	g.start()
	contains(t, g.awaitPaused("s", "DISCONNECTED").Error, "every message kills puppet", "status 3")
	g.install("p", puppet("v2", "puppet"))
	d.expect("s", numbers(10, 100)...)
	g.awaitPaused("s")
}

func TestAKilledServicePluginLosesNothing(t *testing.T) {
	t.Parallel()
	g := newGateway(t, nil)
	d := newDesk(g)
	d.listen("s", obj{"payloadConverters": chain("puppet")})
	var want []string
	for n := range 300 {
		want = append(want, fmt.Sprintf("sleep 2.%03dms", n))
	}
	d.send("s", want...)
	g.install("p", puppet("v1", "puppet"))
	g.start()
	g.await("s", "under way", func(s status) bool { return s.Published > 0 })
	g.signalPlugin("services", syscall.SIGKILL)
	brokertest.Eventually(t, "the last message is published", func() bool { return slices.Contains(g.history("s"), want[len(want)-1]) })
	equal(t, "values", slices.Compact(slices.Sorted(slices.Values(g.history("s")))), want...)
	if s, b := g.awaitPaused("s"), g.plugin("services"); s.Failed != 0 || b.Restarts != 1 {
		t.Errorf("%+v, %+v", s, b)
	}
}

func TestStuckPluginsDoNotKeepTheHostFromStopping(t *testing.T) {
	t.Parallel()
	g := newGateway(t, nil)
	d := newDesk(g)
	d.listen("frozen", obj{})
	d.listen("hanging", obj{"payloadConverters": chain("puppet"), "onError": "DISCARD"})
	d.send("hanging", "hang "+g.path("hung"))
	g.install("p", puppet("v1", "puppet"))
	g.start()
	brokertest.Eventually(t, "the plugin hangs", func() bool { _, err := os.Stat(g.path("hung")); return err == nil })
	pids := []int{g.plugin("p").PID, g.signalPlugin("converters", syscall.SIGSTOP), g.signalPlugin("services", syscall.SIGSTOP)}
	g.stop()
	if slices.ContainsFunc(pids, alive) {
		t.Errorf("one of the plugins %v has outlived the host", pids)
	}
	d.AwaitCount(d.queues["hanging"], 1)
}

func TestTheLargestMessagesCrossEveryKindOfPlugin(t *testing.T) {
	t.Parallel()
	const limit = 16 << 20
	g := newGateway(t, nil)
	d := newDesk(g)
	service := d.add("s", "FETCHER", obj{"payloadConverters": chain("puppet"), "sinks": component("ledger", obj{"path": "ledger"})})
	service["config"].(obj)["application"].(obj)["diffusionTopicTemplate"] = ""
	g.configure(servicesOf(d.services...))
	g.install("p", puppet("v1", "FETCHER", "puppet", "ledger"))
	g.start()
	largest, grow := strings.Repeat("x", limit), fmt.Sprint("grow ", limit)
	line := fmt.Sprint(crc32.ChecksumIEEE([]byte(largest)), " v1")

	d.send("s", largest)
	g.awaitPublished("s", 1)
	// In a batch with small messages, and in one answer.
	d.send("s", append(numbers(0, 3), grow, grow, largest)...)
	if s := g.awaitPublished("s", 7); s.Failed != 0 || g.plugin("p").Restarts != 0 {
		t.Errorf("%+v, %+v", s, g.plugin("p"))
	}
	equal(t, "the large messages", slices.Delete(g.lines("ledger"), 1, 4), slices.Repeat([]string{line}, 4)...)
}
