package e2e

import (
	"bufio"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// fleet is one gateway of several hosts on a NATS cluster, with a broker.
type fleet struct {
	*testing.T
	id     string
	nats   *natsCluster
	rabbit *brokertest.Rabbit
}

func newFleet(t *testing.T, c *natsCluster) fleet {
	return fleet{t, brokertest.Name("fleet"), c, brokertest.NewRabbit(t)}
}

func (f fleet) config(services ...obj) obj {
	return obj{"id": f.id, "host": f.nats.hostBlock(), "services": append([]obj{}, services...)}
}

// join starts a host. The first to join takes every lease.
func (f fleet) join(services ...obj) *gateway { return f.joinWith(f.config(services...)) }

func (f fleet) joinWith(config obj) *gateway {
	g := start(f.T, config)
	for _, name := range g.names() {
		g.await(name, "connected", func(s status) bool { return !slices.Contains(s.PauseReasons, "DISCONNECTED") })
	}
	return g
}

// listener gives a service whose queue is new and whose topic has its name.
func (f fleet) listener(name string, framework obj) (service obj, queue string) {
	queue = f.rabbit.Queue("classic")
	return serviceOf(f, name, "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": name}, framework), queue
}

// subscription gives a topic listener whose topic has its name, and its routing key.
func (f fleet) subscription(name string, durable bool) (service obj, key string) {
	key = brokertest.Name("key")
	return serviceOf(f, name, "TOPIC_LISTENER", obj{"sourceName": key, "diffusionTopicTemplate": name, "durable": durable}, everyEvent()), key
}

func keptFor(policy string) obj { return obj{"topicProperties": obj{"persistencePolicy": policy}} }

// expectHosts waits until the hosts, oldest first, run these lists of services.
func (g *gateway) expectHosts(want ...string) {
	g.t.Helper()
	brokertest.Eventually(g.t, fmt.Sprintf("the hosts run %q", want), func() bool {
		var got []string
		for _, h := range ask[struct{ Hosts []struct{ Services []string } }](g, "GET", "/hosts", nil).Hosts {
			got = append(got, strings.Join(h.Services, " "))
		}
		return slices.Equal(got, want)
	})
}

func (g *gateway) awaitStandby(service string, standby bool) {
	g.t.Helper()
	g.await(service, fmt.Sprint("active with standby ", standby), func(s status) bool { return s.Standby == standby && s.State == "ACTIVE" })
}

func (g *gateway) awaitServices(want ...string) {
	g.t.Helper()
	brokertest.Eventually(g.t, fmt.Sprintf("the services are %q", want), func() bool { return slices.Equal(g.names(), want) })
}

// awaitStarted finds the API of a host that was only launched.
func (g *gateway) awaitStarted() {
	g.t.Helper()
	g.awaitLog("started:", 1)
	g.url = strings.TrimSpace(string(must(os.ReadFile(g.path("data", "url")))))
}

func TestSeveralHostsAreOneGateway(t *testing.T) {
	t.Parallel()
	c := startNATSCluster(t, nil)
	for name, test := range map[string]func(fleet){
		"sharing work":     shareWork,
		"sharing control":  shareControl,
		"a crash":          takeOverAfterACrash,
		"a frozen holder":  fenceAFrozenHolder,
		"a cut-off holder": fenceACutOffHolder,
		"a rolling change": rollAChange,
		"a paused backlog": keepABacklog,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFleet(t, c))
		})
	}
}

func shareWork(f fleet) {
	queue := f.rabbit.Queue("classic")
	shared := serviceOf(f, "shared", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "${key}", "consumerCount": 2}, nil)
	series, seriesQueue := f.listener("series", everyEvent())
	a, b := f.join(shared, series), f.join(shared, series)
	a.expectHosts("series shared", "shared")
	contains(f, b.cli("status"), "RUNS", "series, shared", "standby")

	messages, want := keyed(200)
	f.rabbit.Send(queue, messages...)
	a.expectTopics(want)
	b.expectTopics(want)
	if byA, byB := a.awaitPublished("shared", 1).Published, b.awaitPublished("shared", 1).Published; byA+byB != len(want) {
		f.Errorf("the hosts published %d and %d of %d", byA, byB, len(want))
	}

	// The host that serves the subscriber first is not the one that writes the topic.
	first := b.subscribe("series")
	f.rabbit.Publish(seriesQueue, "1", "2")
	first.expect("1")
	last := first.next("")
	b.stop()
	f.rabbit.Publish(seriesQueue, "3", "4")
	a.awaitPublished("series", 4)
	second := a.subscribe("series", "Last-Event-ID", last.id)
	f.rabbit.Publish(seriesQueue, "5")
	second.expect("3", "4", "5")
	a.expectHosts("series shared")
}

func shareControl(f fleet) {
	queue := f.rabbit.Queue("classic")
	a, b := f.join(), f.join()
	added := onShared(obj{"connectionUrl": brokertest.URL(f)}, numbersOnly(f, "n", queue, "PAUSE"))
	// Each request builds on the one before, as they may through a load balancer.
	ask[obj](a, "PUT", "/shared-configs/broker", added["sharedConfigs"].([]obj)[0])
	ask[obj](b, "PUT", "/services/n", added["services"].([]obj)[0])
	ask[obj](a, "POST", "/services/n/pause", nil)
	ask[obj](b, "POST", "/services/n/restart", nil)
	f.rabbit.Publish(queue, "1", "bad", "2")
	late := f.join()
	for _, g := range []*gateway{a, b, late} {
		g.awaitPaused("n", "REQUESTED")
	}
	late.stop()
	f.rabbit.AwaitCount(queue, 3)

	b.cli("resume", "n")
	met, other := a.awaitPaused("n", "APPLICATION_ERROR"), b.awaitPaused("n", "APPLICATION_ERROR")
	if met.Failed+other.Failed != 1 {
		f.Errorf("the bad message was not tried just once: %+v, %+v", met, other)
	}
	late.start()
	if s := late.awaitPaused("n", "APPLICATION_ERROR"); s.Received != 0 || s.Error != met.Error {
		f.Errorf("a host that started during the pause: %+v", s)
	}
	late.cli("resume", "n", "--dead-letter")
	f.rabbit.AwaitCount(queue+".dlq", 1)
	for _, g := range []*gateway{a, b, late} {
		g.awaitPaused("n")
		g.expectTopics(map[string]string{"n": "2"})
	}

	a.cli("service", "rm", "n")
	b.awaitServices()
	late.expectHosts("", "", "")
}

func takeOverAfterACrash(f fleet) {
	durable, key := f.subscription("durable", true)
	documents, process := f.rabbit.Queue("classic"), newEndpoint(f, nil)
	exclusive := serviceOf(f, "exclusive", "DOCUMENT_LISTEN", obj{"sourceName": documents, "exclusiveConsumer": true}, obj{"sinks": process.sinks()})
	single, queue := f.listener("single", nil)
	onBoth := []obj{durable, exclusive, single}
	onOne, staying, going, queues := []obj{}, map[string]string{}, map[string]string{}, []string{}
	for _, policy := range []string{"SESSION", "SERVICE"} {
		both, bothQueue := f.listener("both"+policy, keptFor(policy))
		one, oneQueue := f.listener("one"+policy, keptFor(policy))
		onBoth, onOne, queues = append(onBoth, both), append(onOne, one), append(queues, bothQueue, oneQueue)
		staying["both"+policy], going["one"+policy] = "kept", "kept"
	}
	a, b := f.join(slices.Concat(onBoth, onOne)...), f.join(onBoth...)
	const leased = "bothSERVICE bothSESSION durable exclusive"
	b.expectHosts(leased+" oneSERVICE oneSESSION single", "")
	for _, queue := range queues {
		f.rabbit.Publish(queue, "kept")
	}
	maps.Copy(going, staying)
	b.expectTopics(going)

	a.kill()
	crashed := time.Now()
	f.rabbit.PublishTopic(key, "later")
	f.rabbit.Publish(queue, "later")
	f.rabbit.Publish(documents, "later")
	for _, service := range []string{"durable", "exclusive", "single"} {
		b.awaitPublished(service, 1)
	}
	f.Logf("the standby had taken over after %.1f s", time.Since(crashed).Seconds())
	equal(f, "documents", process.seen(), "later")
	b.expectHosts(leased + " single")
	lasting := map[string]string{"durable": "later", "single": "later"}
	maps.Copy(staying, lasting)
	b.expectTopics(staying)

	// After the last host has crashed, the next one to start clears up, though it runs the same services.
	b.kill()
	b.start()
	if got := b.topics(); !maps.Equal(got, lasting) {
		f.Errorf("topics after the last host crashed: %v", got)
	}
}

// signing gives the service of one host, whose values show who wrote them.
func (f fleet) signing(queue, host string) obj {
	framework := everyEvent()
	framework["payloadConverters"] = append(chain("$BytesMessageToJSONConverter"), jq("{"+host+": .}")...)
	return serviceOf(f, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "s"}, framework)
}

func fenceAFrozenHolder(f fleet) {
	queue := f.rabbit.Queue("classic")
	a, b := f.join(f.signing(queue, "a")), f.join(f.signing(queue, "b"))
	a.signal(syscall.SIGSTOP)
	f.rabbit.Publish(queue, "1") // uses up the holder's credit
	b.awaitStandby("s", false)
	f.rabbit.Publish(queue, "2")
	b.awaitPublished("s", 1)

	a.signal(syscall.SIGCONT)
	a.awaitStandby("s", true)
	b.awaitPublished("s", 2)
	a.expectTopics(map[string]string{"s": `{"b":1}`})
	equal(f, "history", b.history("s"), `{"b":2}`, `{"b":1}`)
}

// The holder's write waits in the proxy, and reaches the server long after its successor's. The message itself has to
// be back on the broker before the successor starts, or the next would overtake it.
func fenceACutOffHolder(f fleet) {
	queue, proxy := f.rabbit.Queue("classic"), brokertest.NewProxy(f, f.nats.servers[0].url)
	behindProxy := f.config(f.signing(queue, "a"))
	behindProxy["host"] = obj{"nats": obj{"url": proxy.URL, "replicas": 3}}
	a, b := f.joinWith(behindProxy), f.join(f.signing(queue, "b"))
	proxy.Stall()
	f.rabbit.Publish(queue, "1", "2")
	b.awaitPublished("s", 2)
	if s := a.awaitPaused("s", "DISCONNECTED"); s.Received != 1 {
		f.Errorf("the holder never had the message: %+v", s)
	}

	proxy.Restore()
	a.awaitStandby("s", true)
	f.rabbit.Publish(queue, "3")
	a.expectTopics(map[string]string{"s": `{"b":3}`})
	equal(f, "history", a.history("s"), `{"b":1}`, `{"b":2}`, `{"b":3}`)
}

// A subscription that is not durable exists only on the connection of the host that made it.
func keepABacklog(f fleet) {
	service, key := f.subscription("s", false)
	a, b := f.join(service), f.join(service)
	b.cli("pause", "s")
	a.expectHosts("", "")
	f.rabbit.PublishTopic(key, "1", "2")
	a.signal(syscall.SIGSTOP) // so that the other host is the first to resume
	b.cli("resume", "s")
	a.signal(syscall.SIGCONT)
	b.expectTopics(map[string]string{"s": "2"})
	equal(f, "history", b.history("s"), "1", "2")
}

func rollAChange(f fleet) {
	session, sessionQueue := f.listener("session", keptFor("SESSION"))
	service, serviceQueue := f.listener("service", keptFor("SERVICE"))
	paused, _ := f.listener("paused", nil)
	passing, key := f.subscription("passing", false)
	all := []obj{session, service, paused, passing}
	a, b := f.join(all...), f.join(all...)
	f.rabbit.Publish(sessionQueue, "kept")
	f.rabbit.Publish(serviceQueue, "kept")
	want := map[string]string{"session": "kept", "service": "kept"}
	b.expectTopics(want)
	a.cli("pause", "paused")
	b.awaitPaused("paused", "REQUESTED")

	a.configure(f.config())
	a.signal(syscall.SIGHUP)
	a.expectHosts("", "passing service session")
	a.stop() // so that it has finished clearing up
	f.rabbit.PublishTopic(key, "heard")
	want["passing"] = "heard"
	b.expectTopics(want)
	contains(f, b.cli("restart", "paused"), "REQUESTED")

	// The last host to drop the services takes their topics and their pauses along.
	b.configure(f.config())
	b.signal(syscall.SIGHUP)
	b.expectTopics(map[string]string{"passing": "heard"})
	b.stop()
	f.join(paused).awaitPaused("paused")
}

func TestHostsOutlastTheirNATSCluster(t *testing.T) {
	t.Parallel()
	c := startNATSCluster(t, nil)
	f := newFleet(t, c)
	service, queue := f.listener("s", everyEvent())
	session, sessionQueue := f.listener("session", keptFor("SESSION"))
	a := f.join(service, session)
	f.rabbit.Publish(queue, "1")
	a.awaitPublished("s", 1)

	// One server is left, which can elect nobody.
	down := []*natsServer{c.streamLeader("sluice_" + f.id + "_file100000"), c.leader()}
	if down[1] == down[0] {
		down[1] = c.servers[(slices.Index(c.servers, down[0])+1)%3]
	}
	for _, s := range down {
		s.kill()
	}
	f.rabbit.Publish(queue, "2")
	b := newGateway(t, f.config(service, session))
	b.launch()
	b.awaitLog("waiting for the store", 1)
	a.awaitPaused("s", "DISCONNECTED")
	brokertest.Eventually(t, "the host is no longer ready", func() bool {
		code, _ := a.call("GET", "/readyz", nil)
		return code == http.StatusServiceUnavailable
	})

	// Two of three are enough, and the first to have crashed stays away.
	down[1].start()
	b.awaitStarted()
	f.rabbit.Publish(queue, "3")
	f.rabbit.Publish(sessionQueue, "back")
	for _, g := range []*gateway{a, b} {
		g.awaitPaused("s")
		g.expectTopics(map[string]string{"s": "3", "session": "back"})
		equal(t, "history without repeats", slices.Compact(g.history("s")), "1", "2", "3")
	}
}

func TestAFullNATSServerIsNamedInTheStatus(t *testing.T) {
	t.Parallel()
	server, rabbit := startNATS(t, func(s obj) { s["jetstream"].(obj)["max_file_store"] = 1 << 20 }), brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	g := start(t, obj{"host": obj{"nats": obj{"url": server.url}}, "services": []obj{
		serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "s"}, everyEvent()),
	}})
	rabbit.Publish(queue, slices.Repeat([]string{strings.Repeat("x", 600<<10)}, 4)...)
	s := g.await("s", "without a lease for lack of room", func(s status) bool {
		return strings.Contains(s.Error, "take the lease") && strings.Contains(s.Error, "no room left")
	})
	rabbit.AwaitCount(queue, 4-s.Published)
}

func TestAHostWaitsForItsNATSServer(t *testing.T) {
	t.Parallel()
	server := newNATS(t, "late")
	server.configure(natsSettings(nil))
	config := obj{"host": obj{"nats": obj{"url": server.url}}, "services": []obj{}}
	patient, stopped := newGateway(t, config), newGateway(t, config)
	for _, g := range []*gateway{patient, stopped} {
		g.launch()
		g.awaitLog("waiting for the store", 1)
	}
	stopped.stop()
	patient.signal(syscall.SIGHUP)
	server.start()
	patient.awaitStarted()
	patient.awaitLog("reloaded the configuration file", 1)
	patient.expectHosts("")
}

func TestAnUnfitNATSServerIsNamed(t *testing.T) {
	t.Parallel()
	with := func(edit func(obj)) string { return startNATS(t, edit).url }
	for remedy, nats := range map[string]obj{
		"upgrade it to 2.12":      {"url": oldNATS(t)},
		"JetStream is off":        {"url": with(func(s obj) { delete(s, "jetstream") })},
		"no room left":            {"url": with(func(s obj) { s["jetstream"].(obj)["max_file_store"] = 1 })},
		"raise max_payload":       {"url": with(func(s obj) { delete(s, "max_payload") })},
		"host.nats.replicas to 1": {"url": with(nil), "replicas": 3},
	} {
		g := newGateway(t, obj{"host": obj{"nats": nats}, "services": []obj{}})
		if g.launch(); g.wait() == 0 {
			t.Errorf("exit 0 where it should say %q", remedy)
		}
		contains(t, g.log(), "cannot serve Sluice", remedy)
	}
}

// oldNATS gives the URL of a server that greets like version 2.10, and knows nothing but PING.
func oldNATS(t testing.TB) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = fmt.Fprint(conn, `INFO {"version":"2.10.29","proto":1,"headers":true,"jetstream":true,"max_payload":67108864}`, "\r\n")
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if lines.Text() == "PING" {
				_, _ = fmt.Fprint(conn, "PONG\r\n")
			}
		}
	}()
	return "nats://" + listener.Addr().String()
}
