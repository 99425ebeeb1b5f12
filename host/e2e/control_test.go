package e2e

import (
	"bufio"
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// awaitLog waits until the log has text n times.
func (g *gateway) awaitLog(text string, n int) {
	g.t.Helper()
	brokertest.Eventually(g.t, "the log says "+text, func() bool { return strings.Count(g.log(), text) >= n })
}

func (g *gateway) names() (names []string) {
	for _, s := range ask[struct{ Services []status }](g, "GET", "/services", nil).Services {
		names = append(names, s.Name)
	}
	return names
}

func TestAReloadRestartsOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	peer := brokertest.NewPeer(t, brokertest.PeerOptions{})
	listener := func(name, template string) obj {
		return serviceOf(t, name, "QUEUE_LISTENER", obj{"sourceName": name, "diffusionTopicTemplate": template}, nil)
	}
	with := func(services ...obj) obj { return onShared(obj{"connectionUrl": peer.URL}, services...) }
	g := newGateway(t, with(listener("same", "same"), listener("changed", "${file:template}"), listener("removed", "removed")))
	g.write("template", []byte("old\n"))
	g.start()

	// Half-written and invalid files change nothing.
	g.write("sluice.json", nil)
	g.awaitLog("was not reloaded", 1)
	g.configure(with(listener("same", "${oops")))
	g.awaitLog("unfinished placeholder", 1)
	equal(t, "services", g.names(), "same", "changed", "removed")

	g.configure(with(listener("same", "same"), listener("changed", "${file:template}"), listener("added", "added")))
	g.awaitLog("reloaded the", 1)
	g.write("template", []byte("new\n"))
	g.signal(syscall.SIGHUP)
	g.awaitLog("reloaded the", 2)
	var attached []string
	for _, e := range peer.Await("consumer", 5)[3:] {
		attached = append(attached, e.Address)
	}
	for _, name := range []string{"same", "changed", "removed", "added"} {
		peer.Publish(name, brokertest.Texts(name)...)
	}
	g.expectTopics(map[string]string{"same": "same", "new": "changed", "added": "added"})
	equal(t, "attached since the start", attached, "added", "changed")
	equal(t, "connections, consumers and messages left", []int{len(peer.Events("open")), len(peer.Events("consumer")), peer.Count("removed")}, 1, 5, 1)
}

func TestAServiceThatComesBackWaitsForItsOldSelfToDrain(t *testing.T) {
	t.Parallel()
	answer, open := gate(t)
	rabbit, process := brokertest.NewRabbit(t), newEndpoint(t, answer)
	queue := rabbit.Queue("classic")
	rabbit.Publish(queue, "a", "b")
	listener := serviceOf(t, "s", "DOCUMENT_LISTEN", obj{"sourceName": queue}, obj{"sinks": process.sinks()})
	other := serviceOf(t, "other", "QUEUE_LISTENER", obj{"sourceName": rabbit.Name()}, nil)
	g := start(t, listener)
	process.await(1)
	g.configure(other)
	g.awaitLog("reloaded the", 1)
	g.configure(listener)
	g.awaitLog("reloaded the", 2)
	open()
	g.awaitPublished("s", 2)
	equal(t, "at once", []int{process.mostAtOnce()}, 1)
}

func TestARefusedUnsubscribeLeavesTheServiceRunning(t *testing.T) {
	t.Parallel()
	g := start(t, obj{"services": []obj{}})
	ask[obj](g, "PUT", "/services/s", serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": brokertest.NewRabbit(t).Name()}, nil))
	_, text := g.try(nil, "service", "rm", "s", "--unsubscribe")
	contains(t, text, "no subscription")
	equal(t, "pause reasons", g.status("s").PauseReasons)
}

func TestARefusedFileIsTriedAgainWhenItsPluginArrives(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	application := obj{"sourceName": rabbit.Queue("classic")}
	g := start(t, serviceOf(t, "before", "QUEUE_LISTENER", application, nil))
	g.configure(serviceOf(t, "after", "QUEUE_LISTENER", application, obj{"payloadConverters": chain("puppet")}))
	g.awaitLog("was not reloaded", 1)
	g.install("late", puppet("v1", "puppet"))
	g.awaitLog("reloaded the", 1)
	equal(t, "services", g.names(), "after")
}

func TestServicesComeAndGoThroughTheCLI(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	inFile := serviceOf(t, "file", "QUEUE_LISTENER", obj{"sourceName": rabbit.Queue("classic")}, nil)
	g := start(t, servicesOf(inFile))
	document := func(value obj) string { return g.write("document.json", must(json.Marshal(value))) }
	parts := func(template string, framework obj) (shared, service obj) {
		config := onShared(obj{"connectionUrl": brokertest.URL(t)}, serviceOf(t, "api", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": template}, framework))
		return config["sharedConfigs"].([]obj)[0], config["services"].([]obj)[0]
	}
	refused := func(want string, args ...string) {
		t.Helper()
		code, text := g.try(nil, args...)
		equal(t, text, []int{code}, 1)
		contains(t, text, want)
	}

	shared, service := parts("first", nil)
	refused("shared configuration", "service", "add", document(service))
	refused("add it instead", "shared-config", "update", document(shared))
	g.cli("shared-config", "add", document(shared))
	refused("exists already", "shared-config", "add", document(shared))
	g.cli("shared-config", "update", document(shared))
	g.cli("service", "add", document(service))
	rabbit.Publish(queue, "a")
	g.expectTopics(map[string]string{"first": "a"})

	_, service = parts("second", nil)
	g.cli("service", "update", document(service))
	g.stop()
	g.start()
	rabbit.Publish(queue, "b")
	g.expectTopics(map[string]string{"first": "a", "second": "b"})

	_, service = parts("second", obj{"sinks": []obj{{"name": "$Exec", "parameters": obj{"command": []string{"true"}}}}})
	refused("allowMachineAccess", "service", "update", document(service))
	_, service = parts("${env:HOME}", nil)
	refused("allowSecretReferences", "service", "update", document(service))
	refused("belongs to the configuration file", "service", "update", document(inFile))
	refused("belongs to the configuration file", "service", "rm", "file")
	refused(`"api" uses`, "shared-config", "rm", "broker")

	g.cli("service", "rm", "api")
	g.cli("shared-config", "rm", "broker")
	g.stop()
	g.start()
	equal(t, "services", g.names(), "file")
}

func TestStaticModeRefusesChanges(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	config := servicesOf(serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": rabbit.Queue("classic")}, nil))
	config["global"] = obj{"framework": obj{"mode": "static"}}
	g := start(t, config)
	for _, call := range []string{"POST /services/s/pause", "POST /services/s/resume", "DELETE /shared-configs/x", "PUT /services/new"} {
		method, path, _ := strings.Cut(call, " ")
		code, text := g.call(method, "/api/v1"+path, obj{})
		equal(t, call, []int{code}, http.StatusConflict)
		contains(t, string(text), "STATIC")
	}
	g.awaitPaused("s")
}

func TestDoctorAsksAndConsumesNothing(t *testing.T) {
	t.Parallel()
	rabbit, dead := brokertest.NewRabbit(t), brokertest.NewProxy(t, brokertest.URL(t))
	dead.Cut()
	quorum, missing := rabbit.Queue("quorum"), rabbit.Name()
	rabbit.Publish(quorum, "a", "b")
	rabbit.AwaitCount(quorum, 2)
	healthy := []obj{
		serviceOf(t, "quorum", "QUEUE_LISTENER", obj{"sourceName": quorum}, nil),
		serviceOf(t, "missing", "DOCUMENT_SEND", obj{"targetName": missing}, nil),
	}
	g := newGateway(t, servicesOf(healthy...))
	contains(t, g.cli("doctor", "-c", "sluice.json"), "RabbitMQ 4", "2 messages", "deliveries", "does not exist")

	g.configure(servicesOf(append(healthy,
		listenerOn(t, "away", quorum, obj{"connectionUrl": dead.URL}),
		listenerOn(t, "denied", quorum, obj{"connectionUrl": brokertest.URL(t), "username": "nobody", "password": "wrong-password"}),
		serviceOf(t, "stream", "QUEUE_LISTENER", obj{"sourceName": rabbit.Queue("stream")}, nil))...))
	output, _ := g.command(t.Context(), "doctor", "-c", "sluice.json", "--json").Output()
	var answer struct {
		Findings []struct{ Service, Level string }
	}
	if err := json.Unmarshal(output, &answer); err != nil {
		t.Fatalf("%v in %s", err, output)
	}
	var failing []string
	for _, finding := range answer.Findings {
		if finding.Level == "error" {
			failing = append(failing, finding.Service)
		}
	}
	equal(t, "services with errors", failing, "away", "denied", "stream")
	equal(t, "the queues", []int{rabbit.Count(quorum), rabbit.Count(missing)}, 2, -1)
}

func TestTapMetricsAndJSONLogs(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	g := newGateway(t, serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "secluded"}, obj{"payloadConverters": jq(". * 2")}))
	g.args = []string{"--log-format", "json"}
	g.start()
	response := must(http.DefaultClient.Do(g.request("GET", "/api/v1/services/s/tap", nil)))
	defer response.Body.Close()
	rabbit.Publish(queue, "2111", "\"line\\nbreak\" broken")
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "data:") {
			contains(t, lines.Text(), "2111", "4222")
			break
		}
	}
	g.expectTopics(map[string]string{"secluded": "4222"})
	g.awaitPaused("s", "APPLICATION_ERROR")

	_, metrics := do(must(http.NewRequest(http.MethodGet, g.url+"/metrics", nil)))
	contains(t, string(metrics), `sluice_messages_published_total{service="s"} 1`, `sluice_service_latency_seconds_count{service="s"} 1`,
		`sluice_service_paused{reason="APPLICATION_ERROR",service="s"} 1`, `sluice_connection_up{connection="s"} 1`, "sluice_plugin_restarts_total")
	if strings.Contains(string(metrics), "secluded") {
		t.Error("a metric is labelled by topic")
	}
	g.stop()
	for line := range strings.Lines(g.log()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not a JSON line: %s", line)
		}
	}
}

func TestASecondHostOnOneDataDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	g := start(t, servicesOf(serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": brokertest.NewRabbit(t).Queue("classic")}, nil)))
	code, text := g.try(nil, "run", "-c", "sluice.json", "--listen", "127.0.0.1:0")
	equal(t, text, []int{code}, 1)
	contains(t, text, "another")
	equal(t, "the first host's address", []string{strings.TrimSpace(string(must(os.ReadFile(g.path("data", "url")))))}, g.url)
	g.awaitPaused("s")
}

func TestASharedConfigurationStaysWhileASinkNamesIt(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	sender := func(name, shared string) obj {
		sink := component("$AMQP", obj{"targetName": rabbit.Queue("classic"), "sharedConfigName": shared})
		return serviceOf(t, name, "QUEUE_LISTENER", obj{"sourceName": rabbit.Queue("classic")}, obj{"sinks": sink})
	}
	config := servicesOf(sender("file", "broker"))
	shared := onShared(obj{"connectionUrl": brokertest.URL(t)})["sharedConfigs"].([]obj)
	config["sharedConfigs"] = shared
	g := start(t, config)

	delete(config, "sharedConfigs")
	g.configure(config)
	g.awaitLog("there is no shared configuration", 1)

	shared[0]["sharedConfigName"] = "added"
	ask[obj](g, "PUT", "/shared-configs/added", shared[0])
	ask[obj](g, "PUT", "/services/api", sender("api", "added"))
	code, text := g.try(nil, "shared-config", "rm", "added")
	equal(t, text, []int{code}, 1)
	contains(t, text, `"api" uses`)
}
