package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// chaosPatience is how long a gateway under load and faults may take over any one step.
const chaosPatience = 2 * time.Minute

var standardPlugins = []string{"sluice-plugin-services", "sluice-plugin-converters", "sluice-plugin-sinks"}

// rig is a gateway with a service for each lane, and the means to harm it.
type rig struct {
	t        *testing.T
	id       string
	urls     []string // of the broker's nodes
	lanes    []*lane
	hosts    []*rigHost
	retained string // the range of each topic
	edition  int    // of the configuration
	random   *rand.Rand
	longest  time.Duration // that a fault lasts
}

// rigHost runs from binaries in its own directory, so that swapping one disturbs no other test.
type rigHost struct {
	*gateway
	toBroker proxies
	nats     obj // host.nats
}

// proxies are a host's ways to the nodes of one cluster.
type proxies []*brokertest.Proxy

func newProxies(t testing.TB, urls []string) (all proxies) {
	for _, url := range urls {
		all = append(all, brokertest.NewProxy(t, url))
	}
	return all
}

func (all proxies) urls() (urls []string) {
	for _, proxy := range all {
		urls = append(urls, proxy.URL)
	}
	return urls
}

// interrupt cuts or stalls them all for a time.
func (all proxies) interrupt(how func(*brokertest.Proxy), lasting time.Duration) {
	for _, proxy := range all {
		how(proxy)
		defer proxy.Restore()
	}
	time.Sleep(lasting)
}

// newRig declares the queues on the broker whose nodes have these URLs, and starts no host.
func newRig(t *testing.T, urls ...string) *rig {
	r := &rig{t: t, id: brokertest.Name("chaos"), urls: urls, lanes: newLanes(), retained: "limit 100000000"}
	for _, l := range r.lanes {
		l.queue = "sluice." + r.id + "." + l.name // as Sluice names the queue of a subscription
		switch l.sink {
		case toHTTP:
			l.http = newHTTPSink(t)
		case toAMQP:
			l.drain = &drain{}
		}
	}
	// The nodes take turns, so that a lane's source and its other queues live on different ones.
	queues := r.queues()
	for i, name := range slices.Sorted(maps.Keys(queues)) {
		if queues[name] != nil {
			onNode(urls[i%len(urls)], func(c *amqp091.Channel) { must(c.QueueDeclare(name, true, false, false, false, queues[name])) })
		}
	}
	return r
}

// queues gives the arguments of every queue. Those with none are Sluice's to declare.
func (r *rig) queues() map[string]amqp091.Table {
	queues := map[string]amqp091.Table{r.mailbox(): {"x-queue-type": "classic"}}
	for _, l := range r.lanes {
		maps.Copy(queues, l.queues())
	}
	return queues
}

// deleteQueues is for a broker that outlives the test.
func (r *rig) deleteQueues() {
	onNode(r.urls[0], func(c *amqp091.Channel) {
		for name := range r.queues() {
			must(c.QueueDelete(name, false, false, false))
		}
	})
}

// mailbox is the queue of the services that send and get documents on request.
func (r *rig) mailbox() string { return "sluice." + r.id + ".mailbox" }

// onNode connects anew each time, since the node may have been restarted.
func onNode(url string, step func(*amqp091.Channel)) {
	connection := must(amqp091.Dial(url))
	defer connection.Close()
	step(must(connection.Channel()))
}

// addHost starts a host from the sluice binary in a directory.
func (r *rig) addHost(dir string, nats obj, prepare ...func(*gateway)) *rigHost {
	h := &rigHost{toBroker: newProxies(r.t, r.urls), gateway: newGateway(r.t, nil), nats: nats}
	for _, step := range prepare {
		step(h.gateway)
	}
	r.install(h, dir, "sluice")
	for _, name := range standardPlugins {
		r.install(h, bin, name)
	}
	kept := filepath.Join(r.t.ArtifactDir(), fmt.Sprintf("host%d.log", len(r.hosts))) // with go test -artifacts
	r.t.Cleanup(func() { r.check(os.WriteFile(kept, []byte(h.log()), 0o644)) })
	r.hosts = append(r.hosts, h)
	r.configure(h)
	r.start(h)
	return h
}

// install moves a binary of dir over the host's.
func (r *rig) install(h *rigHost, dir, name string) {
	h.write(name+".new", must(os.ReadFile(filepath.Join(dir, name))))
	r.check(os.Chmod(h.path(name+".new"), 0o755))
	r.check(os.Rename(h.path(name+".new"), h.path("plugins", name)))
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) configure(h *rigHost) {
	services := []obj{{"serviceName": "send", "serviceType": "DOCUMENT_SEND", "config": obj{"application": obj{"targetName": r.mailbox()}}},
		{"serviceName": "get", "serviceType": "DOCUMENT_GET", "config": obj{"application": obj{"sourceName": r.mailbox()}}}}
	for _, l := range r.lanes {
		services = append(services, l.service(r.retained, r.edition))
	}
	// The idle timeout is short enough for the longer stalls and freezes to end the connection.
	config := onShared(obj{"connectionUrl": brokertest.Failover(h.toBroker.urls()...) + "?failover.nested.amqp.idleTimeout=8000"}, services...)
	config["id"], config["host"] = r.id, obj{"nats": h.nats}
	h.configure(config)
}

// start runs the host's own binary, and waits until it is ready.
func (r *rig) start(h *rigHost) {
	r.launch(h)
	r.await("the host is ready", func() bool {
		code, _ := h.call("GET", "/readyz", nil)
		return code == 200
	})
}

// launch waits only until the host has a URL.
func (r *rig) launch(h *rigHost) {
	_ = os.Remove(h.path("data", "url"))
	log := must(os.OpenFile(h.path("log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644))
	defer log.Close()
	command := h.command(context.Background(), "run", "-c", "sluice.json", "--listen", "127.0.0.1:0", "--data-dir", h.path("data"))
	command.Path, command.Stdout, command.Stderr = h.path("plugins", "sluice"), log, log
	r.check(command.Start())
	exited := make(chan struct{})
	h.process, h.exited = command.Process, exited
	go func() {
		_ = command.Wait()
		h.state = command.ProcessState
		close(exited)
	}()
	r.await("the host listens", func() bool {
		if !h.running() {
			r.t.Fatalf("the host has ended: %v", h.state)
		}
		url, _ := os.ReadFile(h.path("data", "url"))
		h.url = strings.TrimSpace(string(url))
		return h.url != ""
	})
}

// await fails with the state of every service if the condition does not come to hold.
func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(chaosPatience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			for i, h := range r.hosts {
				for _, s := range h.statuses() {
					r.t.Logf("host %d: %+v", i, s)
				}
			}
			r.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// statuses gives nothing if the host does not answer.
func (h *rigHost) statuses() []status {
	var answer struct{ Services []status }
	_, text := h.call("GET", "/api/v1/services", nil)
	_ = json.Unmarshal(text, &answer)
	return answer.Services
}

// newest gives the current value of each lane's busy topic, as a host that is up sees it.
func (r *rig) newest() map[string]event {
	var page struct{ Topics []event }
	var paths []string
	for _, l := range r.lanes {
		paths = append(paths, l.busyTopic())
	}
	h := r.hosts[slices.IndexFunc(r.hosts, (*rigHost).running)]
	r.await("the topics can be read", func() bool {
		code, text := h.call("GET", "/api/v1/topics?selector="+url.QueryEscape("#"+strings.Join(paths, "////")), nil)
		return code == 200 && json.Unmarshal(text, &page) == nil
	})
	events := map[string]event{}
	for _, e := range page.Topics {
		lane, _, _ := strings.Cut(e.Path, "/")
		events[lane] = e
	}
	return events
}

// awaitFlow waits until every lane has published again, and no service of any host is paused.
func (r *rig) awaitFlow() {
	r.t.Helper()
	before := r.newest()
	r.await("every lane flows", func() bool {
		now := r.newest()
		return !slices.ContainsFunc(r.lanes, func(l *lane) bool { return now[l.name].Sequence <= before[l.name].Sequence }) &&
			r.allActive()
	})
}

func (r *rig) allActive() bool {
	return !r.anyService(func(s status) bool { return s.State != "ACTIVE" })
}

func (r *rig) anyService(condition func(status) bool) bool {
	return slices.ContainsFunc(r.hosts, func(h *rigHost) bool { return slices.ContainsFunc(h.statuses(), condition) })
}

// produce sends rate messages a second, until stop is called. The target queues are drained until the test ends.
func (r *rig) produce(rate int) (stop func()) {
	r.await("the subscriptions exist", r.allActive)
	ctx, cancel := context.WithCancel(context.Background())
	var producers errgroup.Group
	var drains sync.WaitGroup
	r.t.Cleanup(drains.Wait)
	for _, l := range r.lanes {
		producers.Go(func() error { return l.produce(ctx, r.urls, rate) })
		if l.drain != nil {
			drains.Go(func() { l.drain.run(r.t.Context(), r.urls, l.target()) })
		}
	}
	stop = sync.OnceFunc(func() {
		cancel()
		if err := producers.Wait(); err != nil {
			r.t.Error(err)
		}
	})
	r.t.Cleanup(stop)
	r.awaitFlow()
	return stop
}

func (r *rig) sent() (total int) {
	for _, l := range r.lanes {
		total += int(l.sent.Load())
	}
	return total
}

// awaitIdle waits until the queues are empty and the hosts hold nothing, for as long as they are getting there.
func (r *rig) awaitIdle() {
	onNode(r.urls[0], func(c *amqp091.Channel) {
		left := func() (n int) {
			for _, l := range r.lanes {
				n += must(c.QueueDeclarePassive(l.queue, true, false, false, false, nil)).Messages
				if l.drain != nil {
					n += must(c.QueueDeclarePassive(l.target(), true, false, false, false, nil)).Messages
				}
			}
			for _, h := range r.hosts {
				for _, s := range h.statuses() {
					n += s.InFlight
				}
			}
			return n
		}
		// A message on its way from the broker is in neither count, so one quiet moment proves nothing.
		for quiet := 0; quiet < 3; time.Sleep(100 * time.Millisecond) {
			before := left()
			if quiet++; before > 0 {
				quiet = 0
				r.await(fmt.Sprint("fewer than ", before, " messages are left"), func() bool { return left() < before })
			}
		}
	})
	r.await("no service is paused", r.allActive)
}
