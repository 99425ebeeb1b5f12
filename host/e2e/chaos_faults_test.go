package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// fault does harm to or around a host, and returns once the cause is gone.
type fault struct {
	name string
	do   func(r *rig, h *rigHost, lasting time.Duration)
	// tidy, if set, runs once the lanes flow again.
	tidy func(r *rig, h *rigHost)
	// strands says that the broker may be left with a consumer that holds messages and will never settle them. Until
	// it notices, it gives that consumer's successor the messages behind them.
	strands bool
	// alone says that no outage may be under way meanwhile.
	alone bool
}

// commonFaults need nothing but a host.
var commonFaults = []fault{
	killHost,
	{name: "stop host", do: func(r *rig, h *rigHost, lasting time.Duration) {
		h.stop()
		time.Sleep(lasting)
		r.start(h)
	}},
	{name: "freeze host", strands: true, do: func(_ *rig, h *rigHost, lasting time.Duration) {
		h.signal(syscall.SIGSTOP)
		time.Sleep(lasting)
		h.signal(syscall.SIGCONT)
	}},
	{name: "kill plugin", do: func(r *rig, h *rigHost, _ time.Duration) {
		_ = must(os.FindProcess(r.anyPlugin(h).PID)).Kill()
	}},
	{name: "freeze plugin", do: func(r *rig, h *rigHost, lasting time.Duration) {
		process := must(os.FindProcess(r.anyPlugin(h).PID))
		_ = process.Signal(syscall.SIGSTOP)
		time.Sleep(lasting / 2)
		_ = process.Signal(syscall.SIGCONT) // unless the host has replaced it
	}},
	{name: "swap plugin", do: swapPlugin},
	{name: "cut broker connection", do: func(_ *rig, h *rigHost, lasting time.Duration) {
		h.toBroker.interrupt((*brokertest.Proxy).Cut, lasting/2)
	}},
	{name: "stall broker connection", strands: true, do: func(_ *rig, h *rigHost, lasting time.Duration) {
		h.toBroker.interrupt((*brokertest.Proxy).Stall, lasting)
	}},
	{name: "reload configuration", do: func(r *rig, _ *rigHost, _ time.Duration) { r.reload() }},
}

var killHost = fault{name: "kill host", do: func(r *rig, h *rigHost, lasting time.Duration) {
	h.kill()
	time.Sleep(lasting)
	r.start(h)
}}

// limitEmbeddedStore runs the host with a limit below what its store holds. A change of the limit takes a restart.
var limitEmbeddedStore = fault{name: "limit store", alone: true, do: func(r *rig, h *rigHost, lasting time.Duration) {
	h.stop()
	h.nats = obj{"maxStoreBytes": 1000}
	r.configure(h)
	r.launch(h)
	r.awaitFullStore("no room left")
	time.Sleep(lasting / 2)
	h.stop()
	h.nats = nil
	r.configure(h)
	r.start(h)
}}

func (r *rig) awaitFullStore(reason string) {
	r.await("the store is full", func() bool {
		return r.anyService(func(s status) bool { return strings.Contains(s.Error, reason) })
	})
}

// seriesStream is the NATS stream of the lanes' time series.
func (r *rig) seriesStream() string {
	return "sluice_" + r.id + "_file" + strings.TrimPrefix(r.retained, "limit ")
}

func (r *rig) reload() {
	r.edition++
	for _, h := range r.hosts {
		before := strings.Count(h.log(), "reloaded")
		r.configure(h)
		h.signal(syscall.SIGHUP)
		r.await("the host has reloaded", func() bool { return strings.Count(h.log(), "reloaded") > before })
	}
}

// anyPlugin picks one of a host's plugins, and waits until it has a process.
func (r *rig) anyPlugin(h *rigHost) binary {
	return r.awaitPlugin(h, standardPlugins[r.random.IntN(len(standardPlugins))], func(binary) bool { return true })
}

func (r *rig) awaitPlugin(h *rigHost, name string, condition func(binary) bool) (found binary) {
	r.await(name+" runs", func() bool {
		plugins := h.plugins()
		found = plugins[slices.IndexFunc(plugins, func(b binary) bool { return filepath.Base(b.Path) == name })]
		return found.Running && found.PID > 0 && condition(found)
	})
	return found
}

const otherVersion = "other"

// otherPlugins gives a directory with a second version of the standard plugins.
var otherPlugins = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(bin, otherVersion) + "/"
	args := []string{"-ldflags=-s -w -X github.com/sluice-gateway/sluice/sdk.Version=" + otherVersion}
	for _, name := range standardPlugins {
		args = append(args, "./cmd/"+name)
	}
	return dir, goBuild(dir, args...)
})

func swapPlugin(r *rig, h *rigHost, _ time.Duration) {
	old, dir := r.anyPlugin(h), must(otherPlugins())
	if old.Version == otherVersion {
		dir = bin
	}
	name := filepath.Base(old.Path)
	r.install(h, dir, name)
	r.awaitPlugin(h, name, func(b binary) bool { return b.Version != old.Version })
}

// inflict does one fault during an outage, and gives the time from the end of both until every lane flows again.
func (r *rig) inflict(f fault, o outage) time.Duration {
	index, lasting := r.random.IntN(len(r.hosts)), time.Duration(r.random.Int64N(int64(r.longest)))
	began, before := time.Now(), r.newest()
	end := o.begin(r)
	outlasted := time.After(lasting)
	time.Sleep(time.Duration(r.random.Int64N(int64(r.longest / 10))))
	f.do(r, r.hosts[index], lasting)
	if o.name != noOutage.name {
		<-outlasted
	}
	end()
	ended := time.Now()
	r.awaitFlow()
	recovery := time.Since(ended)
	if f.tidy != nil {
		f.tidy(r, r.hosts[index])
	}
	var reached []int // the newest number of each lane, to match a breach with its fault
	for _, l := range r.lanes {
		var value struct{ N int }
		r.check(json.Unmarshal(before[l.name].Value, &value))
		reached = append(reached, value.N)
		// A quorum queue puts a message that returns a second time behind those that have returned once.
		if f.strands && !l.singleActive || l.queueType == "quorum" {
			l.stranded = append(l.stranded, span{value.N - documentsPerEnvelope, int(l.sent.Load())})
		}
	}
	r.t.Logf("%s %s %d, %s, at %v: lasted %.1f s, recovered in %.1f s",
		began.Format("15:04:05.000"), f.name, index, o.name, reached, ended.Sub(began).Seconds(), recovery.Seconds())
	return recovery
}
