//go:build long

package e2e

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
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
	chaosRate     = flag.Int("rate", 1000, "messages a second, in a fault run or the soak")
	chaosFlurries = flag.Bool("flurries", false, "each fault is three short ones, with no time to recover between them")
	ownBroker     = flag.Bool("own-broker", false, "nothing else uses the broker, so a fault run may restart it")
)

// longOrdeal has faults that can outlast a lease and the broker's idle timeout. Restarting the broker is slow,
// so it comes half as often as the rest.
func longOrdeal(more ...fault) ordeal {
	kinds := slices.Repeat(slices.Concat(commonFaults, more), 2)
	if *chaosFlurries {
		return ordeal{kinds: []fault{flurryOf(kinds)}, faults: *chaosFaults, messages: *chaosMessages, rate: *chaosRate, longest: 400 * time.Millisecond}
	}
	if *ownBroker {
		kinds = append(kinds, fault{name: "restart broker", do: func(r *rig, _ *rigHost, _ time.Duration) {
			brokertest.Ctl(r.t, "eval", "ok = rabbit:stop(), ok = rabbit:start().")
		}})
	}
	return ordeal{kinds: kinds, faults: *chaosFaults, messages: *chaosMessages, rate: *chaosRate, longest: 12 * time.Second}
}

// flurryOf hits a gateway that is still recovering. It is too short to strand a consumer, so order has to hold.
func flurryOf(kinds []fault) fault {
	kinds = slices.DeleteFunc(kinds, func(f fault) bool { return f.tidy != nil || f.name == fillEmbeddedStore.name })
	return fault{name: "flurry", do: func(r *rig, h *rigHost, lasting time.Duration) {
		for range 3 {
			f := kinds[r.random.IntN(len(kinds))]
			r.t.Log(f.name)
			f.do(r, h, lasting)
		}
	}}
}

func TestChaosEmbedded(t *testing.T) {
	r := newRig(t)
	r.addHost(bin, nil)
	r.expectNone(r.endure(longOrdeal(fillEmbeddedStore)))
}

func TestChaosClustered(t *testing.T) {
	cluster := startNATSCluster(t, func(settings obj) { limitStore(settings, -1) })
	r, toNATS := newRig(t), map[*rigHost][]*brokertest.Proxy{}
	for range 2 {
		var proxies []*brokertest.Proxy
		var urls []string
		for _, server := range cluster.servers {
			proxy := brokertest.NewProxy(t, server.url)
			proxies, urls = append(proxies, proxy), append(urls, proxy.URL)
		}
		toNATS[r.addHost(bin, obj{"url": strings.Join(urls, ","), "replicas": 3})] = proxies
	}
	part := func(how func(*brokertest.Proxy)) func(*rig, *rigHost, time.Duration) {
		return func(_ *rig, h *rigHost, lasting time.Duration) {
			for _, proxy := range toNATS[h] {
				how(proxy)
				defer proxy.Restore()
			}
			time.Sleep(lasting)
		}
	}
	r.expectNone(r.endure(longOrdeal(
		fault{name: "kill host, standby takes over", do: func(_ *rig, h *rigHost, _ time.Duration) { h.kill() }, tidy: (*rig).start},
		fault{name: "cut NATS connection", do: part((*brokertest.Proxy).Cut)},
		fault{name: "stall NATS connection", do: part((*brokertest.Proxy).Stall)},
		fault{name: "kill NATS leader", do: func(r *rig, _ *rigHost, lasting time.Duration) {
			leader := cluster.streamLeader("sluice_" + r.id + "_file" + strings.TrimPrefix(r.retained, "limit "))
			leader.kill()
			time.Sleep(lasting)
			leader.start()
		}},
		fault{name: "fill store", do: func(r *rig, _ *rigHost, lasting time.Duration) {
			r.reloadStoreLimit(cluster, storedBytes(cluster)+32<<10)
			r.awaitFullStore()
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

// The host of this test is built with one line more, which settles each message as it arrives.
func TestChaosCatchesABuildThatSettlesEarly(t *testing.T) {
	const arrival = "\ts.pipeline.Monitor.Received.Add("
	dir, file := t.TempDir(), filepath.Join(checkout, "host/pipeline/source.go")
	source := must(os.ReadFile(file))
	if bytes.Count(source, []byte(arrival)) != 1 {
		t.Fatalf("%s has changed: find the place where messages arrive, and put it in this test", file)
	}
	r, patched, overlay := newRig(t), filepath.Join(dir, "source.go"), filepath.Join(dir, "overlay.json")
	r.check(os.WriteFile(patched, bytes.Replace(source, []byte(arrival), []byte("\t_ = s.consumer.Accept(deliveries...)\n"+arrival), 1), 0o644))
	r.check(os.WriteFile(overlay, must(json.Marshal(obj{"Replace": obj{file: patched}})), 0o644))
	r.check(goBuild(dir+"/", "-overlay", overlay, "./cmd/sluice"))

	r.addHost(dir, nil)
	breaches := r.endure(ordeal{kinds: []fault{killHost}, faults: 10, rate: *chaosRate, longest: time.Second})
	if !slices.ContainsFunc(breaches, func(breach string) bool { return strings.Contains(breach, " lost: ") }) {
		t.Error("the ledger shows no loss")
	}
}
