package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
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
	toBroker *brokertest.Proxy
	nats     obj // host.nats
}

// newRig declares the queues, and starts nothing.
func newRig(t *testing.T) *rig {
	r := &rig{t: t, id: brokertest.Name("chaos"), lanes: newLanes(), retained: "limit 100000000"}
	queues, classic := map[string]amqp091.Table{}, amqp091.Table{"x-queue-type": "classic"}
	for _, l := range r.lanes {
		l.queue = "sluice." + r.id + "." + l.name // as Sluice names the queue of a subscription
		queues[l.queue], queues[l.deadLetters()], queues[l.replies()] = nil, classic, classic
		if l.queueType != "" {
			queues[l.queue] = amqp091.Table{"x-queue-type": l.queueType, "x-single-active-consumer": l.singleActive}
		}
		if l.kind == "DOCUMENT_LISTEN" {
			l.process = newEndpoint(t, nil)
		}
	}
	r.onBroker(func(c *amqp091.Channel) {
		for name, arguments := range queues {
			if arguments != nil {
				must(c.QueueDeclare(name, true, false, false, false, arguments))
			}
		}
	})
	t.Cleanup(func() {
		r.onBroker(func(c *amqp091.Channel) {
			for name := range queues {
				must(c.QueueDelete(name, false, false, false))
			}
		})
	})
	return r
}

// onBroker connects anew each time, since the broker may have been restarted.
func (r *rig) onBroker(step func(*amqp091.Channel)) {
	connection := must(amqp091.Dial(brokertest.URL(r.t)))
	defer connection.Close()
	step(must(connection.Channel()))
}

// addHost starts a host from the sluice binary in a directory.
func (r *rig) addHost(dir string, nats obj) *rigHost {
	h := &rigHost{toBroker: brokertest.NewProxy(r.t, brokertest.URL(r.t)), gateway: newGateway(r.t, nil), nats: nats}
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
	services := []obj{{"serviceName": "send", "serviceType": "DOCUMENT_SEND", "config": obj{"application": obj{"targetName": r.lanes[0].replies()}}},
		{"serviceName": "get", "serviceType": "DOCUMENT_GET", "config": obj{"application": obj{"sourceName": r.lanes[0].replies()}}}}
	for _, l := range r.lanes {
		services = append(services, l.service(r.retained, r.edition))
	}
	// The idle timeout is short enough for the longer stalls and freezes to end the connection.
	config := onShared(obj{"connectionUrl": h.toBroker.URL + "?amqp.idleTimeout=8000"}, services...)
	config["id"], config["host"] = r.id, obj{"nats": h.nats}
	h.configure(config)
}

// start runs the host's own binary, and waits until it is ready.
func (r *rig) start(h *rigHost) {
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
	r.await("the host is ready", func() bool {
		if !h.running() {
			r.t.Fatalf("the host has ended: %v", h.state)
		}
		url, _ := os.ReadFile(h.path("data", "url"))
		h.url = strings.TrimSpace(string(url))
		if h.url == "" {
			return false
		}
		code, _ := h.call("GET", "/readyz", nil)
		return code == 200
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

// newest gives the current value of each lane's topic, as a host that is up sees it.
func (r *rig) newest() map[string]event {
	var page struct{ Topics []event }
	h := r.hosts[slices.IndexFunc(r.hosts, (*rigHost).running)]
	r.await("the topics can be read", func() bool {
		code, text := h.call("GET", "/api/v1/topics?selector=%3F.*", nil)
		return code == 200 && json.Unmarshal(text, &page) == nil
	})
	events := map[string]event{}
	for _, e := range page.Topics {
		events[e.Path] = e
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
			!r.anyService(func(s status) bool { return s.State != "ACTIVE" })
	})
}

func (r *rig) anyService(condition func(status) bool) bool {
	return slices.ContainsFunc(r.hosts, func(h *rigHost) bool { return slices.ContainsFunc(h.statuses(), condition) })
}

// produce sends rate messages a second, until stop is called.
func (r *rig) produce(rate int) (stop func()) {
	r.await("the subscriptions exist", func() bool { return !r.anyService(func(s status) bool { return s.State != "ACTIVE" }) })
	ctx, cancel := context.WithCancel(context.Background())
	var producers errgroup.Group
	url := brokertest.URL(r.t)
	for _, l := range r.lanes {
		producers.Go(func() error { return l.produce(ctx, url, rate) })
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
	r.onBroker(func(c *amqp091.Channel) {
		left := func() (n int) {
			for _, l := range r.lanes {
				n += must(c.QueueDeclarePassive(l.queue, true, false, false, false, nil)).Messages
			}
			if r.anyService(func(s status) bool { return s.InFlight > 0 }) {
				n++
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
}
