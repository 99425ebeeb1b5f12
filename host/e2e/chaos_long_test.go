//go:build long

package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

var (
	chaosFaults   = flag.Int("faults", 100, "the least number of faults in each fault run")
	chaosMessages = flag.Int("messages", 500_000, "the least number of messages in each fault run")
	chaosWithin   = flag.Duration("within", 0, "a fault run that has not reached its counts by then fails, after checking its ledger; 0 is no limit")
	chaosRate     = flag.Int("rate", 700, "messages a second, in a fault run or the soak")
	chaosOnly     = flag.String("only", "", "a regular expression that picks the faults by name, but not the outages around them")
	chaosFlurries = flag.Bool("flurries", false, "each fault is three short ones, with no time to recover between them")
)

// newClusterRig is on a three-node broker of its own.
func newClusterRig(t *testing.T) (*rig, rabbitCluster) {
	nodes := brokertest.StartCluster(t)
	return newRig(t, nodes[0].URL, nodes[1].URL, nodes[2].URL), nodes
}

// longOrdeal has faults that can outlast a lease and the broker's idle timeout. The slowest come half as often as the rest.
func longOrdeal(nodes rabbitCluster, more ...fault) ordeal {
	o := ordeal{kinds: slices.Concat(commonFaults, more), faults: *chaosFaults, messages: *chaosMessages, within: *chaosWithin, rate: *chaosRate}
	if *chaosFlurries {
		o.kinds, o.outages, o.longest = []fault{flurryOf(o.kinds)}, sinkOutages, 400*time.Millisecond
		return o
	}
	o.kinds = append(slices.Repeat(o.kinds, 2), restartsInARow, nodes.rollingRestart())
	only := regexp.MustCompile(*chaosOnly)
	o.kinds = slices.DeleteFunc(o.kinds, func(f fault) bool { return !only.MatchString(f.name) })
	o.outages = slices.Concat(sinkOutages, []outage{
		nodes.outage("memory alarm", (*brokertest.Node).RaiseMemoryAlarm),
		nodes.outage("disk alarm", (*brokertest.Node).RaiseDiskAlarm),
		nodes.outage("broker node is stopped", stopNode),
	})
	o.outages = append(slices.Repeat(o.outages, 2), nodes.outage("broker node is killed", killNode))
	o.longest = 10 * time.Second
	return o
}

// restartsInARow returns the same messages to the broker up to six times, since their sinks are down. A quorum queue counts
// those returns, so the sinks then get time to take the messages before the next fault can add more.
var restartsInARow = fault{name: "restarts in a row", alone: true, do: func(r *rig, h *rigHost, _ time.Duration) {
	defer r.answerWith(http.StatusServiceUnavailable)()
	for range 2 + r.random.IntN(5) {
		time.Sleep(500 * time.Millisecond) // for the host to take its messages
		if r.random.IntN(2) == 0 {
			h.kill()
		} else {
			h.stop()
		}
		r.start(h)
	}
}, tidy: func(r *rig, _ *rigHost) {
	r.await("no service is held", func() bool { return !r.anyService(func(s status) bool { return s.Error != "" }) })
}}

// flurryOf hits a gateway that is still recovering. It is too short to strand a consumer, so order has to hold.
func flurryOf(kinds []fault) fault {
	kinds = slices.DeleteFunc(kinds, func(f fault) bool { return f.tidy != nil || f.alone })
	return fault{name: "flurry", do: func(r *rig, h *rigHost, lasting time.Duration) {
		for range 3 {
			f := kinds[r.random.IntN(len(kinds))]
			r.t.Log(f.name)
			f.do(r, h, lasting)
		}
	}}
}

func TestChaosEmbedded(t *testing.T) {
	r, nodes := newClusterRig(t)
	disk := newDisk(t, "2g")
	r.addHost(bin, nil, disk.holdDataOf)
	r.expectNone(r.endure(longOrdeal(nodes, limitEmbeddedStore, fault{name: "fill disk", alone: true, do: func(r *rig, _ *rigHost, lasting time.Duration) {
		defer disk.fill()()
		r.awaitFullStore("the disk is full")
		time.Sleep(lasting / 2)
	}})))
}

func TestChaosClustered(t *testing.T) {
	cluster := startNATSCluster(t, func(settings obj) { limitStore(settings, -1) })
	r, nodes := newClusterRig(t)
	toNATS := map[*rigHost]proxies{}
	for range 2 {
		ways := newProxies(t, strings.Split(cluster.url, ","))
		toNATS[r.addHost(bin, obj{"url": strings.Join(ways.urls(), ","), "replicas": 3})] = ways
	}
	part := func(how func(*brokertest.Proxy)) func(*rig, *rigHost, time.Duration) {
		return func(_ *rig, h *rigHost, lasting time.Duration) { toNATS[h].interrupt(how, lasting) }
	}
	r.expectNone(r.endure(longOrdeal(nodes,
		fault{name: "kill host, standby takes over", do: func(_ *rig, h *rigHost, _ time.Duration) { h.kill() }, tidy: (*rig).start},
		fault{name: "cut NATS connection", do: part((*brokertest.Proxy).Cut)},
		fault{name: "stall NATS connection", do: part((*brokertest.Proxy).Stall)},
		fault{name: "kill NATS leader", do: func(r *rig, _ *rigHost, lasting time.Duration) {
			leader := cluster.streamLeader(r.seriesStream())
			leader.kill()
			time.Sleep(lasting)
			leader.start()
		}},
		fault{name: "fill store", alone: true, do: func(r *rig, _ *rigHost, lasting time.Duration) {
			r.reloadStoreLimit(cluster, storedBytes(cluster)+32<<10)
			r.awaitFullStore("no room left")
			time.Sleep(lasting / 2)
			r.reloadStoreLimit(cluster, -1)
		}},
	)))
}

// limitStore puts every client into an account, whose limit can change without a restart. -1 is none.
func limitStore(settings obj, limit int64) {
	settings["accounts"] = obj{"gateway": obj{"users": []obj{{"user": "anyone"}}, "jetstream": obj{"max_file": limit}}}
	settings["no_auth_user"] = "anyone"
}

func storedBytes(cluster *natsCluster) (total int64) {
	for _, server := range cluster.servers {
		var page struct{ Storage int64 }
		server.report("/jsz", &page)
		total += page.Storage
	}
	return total
}

func (r *rig) reloadStoreLimit(cluster *natsCluster, limit int64) {
	for _, server := range cluster.servers {
		var settings obj
		decoder := json.NewDecoder(bytes.NewReader(must(os.ReadFile(filepath.Join(server.dir, "nats.conf")))))
		decoder.UseNumber()
		r.check(decoder.Decode(&settings))
		limitStore(settings, limit)
		server.configure(settings)
		r.check(server.process.Signal(syscall.SIGHUP))
	}
}

// This host settles each message as it arrives.
func TestChaosCatchesABuildThatSettlesEarly(t *testing.T) {
	dir := buildWith(t, "host/consume/consumer.go", "\te.Monitor.arrived(", "\t_ = link.Accept(deliveries...)\n")
	expectBreach(t, dir, "$HTTP: ", " lost: ")
}

// This host lets every update replace a plain topic's value.
func TestChaosCatchesABuildThatIgnoresOrder(t *testing.T) {
	dir := buildWith(t, "host/topic/order.go", "\tif c := compareKeys(o.Key, value.Key)", "\treturn false\n")
	expectBreach(t, dir, "plain topics: ", " outdated: ")
}

// buildWith builds sluice with one line more, before the anchor in a file. It gives the binary's directory.
func buildWith(t *testing.T, file, anchor, line string) string {
	dir, file := t.TempDir(), filepath.Join(checkout, file)
	source := string(must(os.ReadFile(file)))
	if strings.Count(source, anchor) != 1 {
		t.Fatalf("%s has changed: find the new place for %q, and put it in this test", file, line)
	}
	patched, overlay := filepath.Join(dir, filepath.Base(file)), filepath.Join(dir, "overlay.json")
	if err := errors.Join(
		os.WriteFile(patched, []byte(strings.Replace(source, anchor, line+anchor, 1)), 0o644),
		os.WriteFile(overlay, must(json.Marshal(obj{"Replace": obj{file: patched}})), 0o644),
		goBuild(dir+"/", "-overlay", overlay, "./cmd/sluice"),
	); err != nil {
		t.Fatal(err)
	}
	return dir
}

// expectBreach has the host in dir endure a few faults, and fails unless the ledger shows a breach of a kind in a place.
func expectBreach(t *testing.T, dir, place, kind string) {
	r := newRig(t, brokertest.StartNode(t).URL)
	r.addHost(dir, nil)
	breaches := r.endure(ordeal{kinds: []fault{killHost}, outages: sinkOutages, rounds: 10, rate: *chaosRate, longest: time.Second})
	if !slices.ContainsFunc(breaches, func(breach string) bool { return strings.Contains(breach, place) && strings.Contains(breach, kind) }) {
		t.Errorf("no breach has %q and %q: %q", place, kind, breaches)
	}
}
