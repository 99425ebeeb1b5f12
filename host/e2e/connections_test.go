package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// listenerOn gives a listener with its own connection, whose topic has the service's name.
func listenerOn(t testing.TB, name, queue string, connection obj) obj {
	return serviceOf(t, name, "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": name, "amqpServerConnection": connection}, nil)
}

func TestRetriesRunOutAndAPauseOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	rabbit, proxy := brokertest.NewRabbit(t), brokertest.NewProxy(t, brokertest.URL(t))
	queues := map[string]string{"limited": rabbit.Queue("classic"), "paused": rabbit.Queue("classic"), "patient": rabbit.Queue("classic")}
	for _, queue := range queues {
		rabbit.Publish(queue, "here")
	}
	proxy.Cut()
	g := start(t, servicesOf(
		listenerOn(t, "limited", queues["limited"], obj{"connectionUrl": proxy.URL, "maximumNumberOfRetries": 3}),
		listenerOn(t, "paused", queues["paused"], obj{"connectionUrl": proxy.URL, "maxRetryIntervalMs": 20}),
		listenerOn(t, "patient", queues["patient"], obj{"connectionUrl": proxy.URL, "initialRetryIntervalMs": 300, "maxRetryIntervalMs": 300})))
	g.await("limited", "out of retries", func(s status) bool { return strings.Contains(s.Error, "maximumNumberOfRetries") })
	g.cli("pause", "paused")
	proxy.Restore()
	g.expectTopics(map[string]string{"patient": "here"})
	g.awaitPaused("limited", "DISCONNECTED")
	g.awaitPaused("paused", "REQUESTED")

	g.cli("resume", "limited")
	g.cli("resume", "paused")
	g.expectTopics(map[string]string{"patient": "here", "limited": "here", "paused": "here"})
	if lines := strings.Count(g.log(), "disconnected"); lines > 3 {
		t.Errorf("the outage took %d lines of the log", lines)
	}
}

func TestASilentBrokerIsNoticed(t *testing.T) {
	t.Parallel()
	rabbit, proxy := brokertest.NewRabbit(t), brokertest.NewProxy(t, brokertest.URL(t))
	queue := rabbit.Queue("classic")
	g := start(t, listenerOn(t, "s", queue, obj{"connectionUrl": proxy.URL + "?amqp.idleTimeout=3000", "maxRetryIntervalMs": 100}))
	proxy.Stall()
	rabbit.Publish(queue, "a", "b")
	g.awaitPaused("s", "DISCONNECTED")
	proxy.Restore()
	g.expectTopics(map[string]string{"s": "b"})
}

func TestFailoverAndTLS(t *testing.T) {
	t.Parallel()
	rabbit, dead := brokertest.NewRabbit(t), brokertest.NewProxy(t, brokertest.URL(t))
	dead.Cut()
	secure, certs := brokertest.Env(t, "SLUICE_AMQPS_URL"), brokertest.Env(t, "SLUICE_AMQP_CERTS")
	ca := filepath.Join(certs, "ca.pem")
	services, want := []obj{listenerOn(t, "untrusted", rabbit.Name(), obj{"connectionUrl": secure})}, map[string]string{}
	for name, connection := range map[string]obj{
		"failover": {"connectionUrl": "failover:(" + dead.URL + "," + brokertest.URL(t) + ")"},
		"tls":      {"connectionUrl": secure, "tls": obj{"caFile": ca}},
		"mutual":   {"connectionUrl": secure, "tls": obj{"caFile": ca, "certFile": filepath.Join(certs, "client.pem"), "keyFile": filepath.Join(certs, "client.key")}},
	} {
		queue := rabbit.Queue("classic")
		rabbit.Publish(queue, name)
		services, want[name] = append(services, listenerOn(t, name, queue, connection)), name
	}
	g := start(t, servicesOf(services...))
	g.expectTopics(want)
	contains(t, g.status("untrusted").Error, "certificate")
}

func TestOtherBrokers(t *testing.T) {
	t.Parallel()
	peers, services := map[string]*brokertest.Peer{}, []obj{}
	for name, options := range map[string]brokertest.PeerOptions{
		"activemq": {Product: "ActiveMQ", Version: "5.17.2"},
		"artemis":  {Product: "apache-activemq-artemis", Version: "2.40.0"},
		"rabbit3":  {Product: "RabbitMQ", Version: "3.10.8", NonClosingDetach: true},
		"generic":  {},
	} {
		peers[name] = brokertest.NewPeer(t, options)
		peers[name].Publish("q", brokertest.Texts("first")...)
		peers[name].Publish("other")
		services = append(services, listenerOn(t, name, "q", obj{"connectionUrl": peers[name].URL, "maxRetryIntervalMs": 100}))
	}
	services = append(services,
		serviceOf(t, "refused", "QUEUE_POLLER", obj{"sourceName": "other", "amqpServerConnection": obj{"connectionUrl": peers["rabbit3"].URL}}, nil),
		serviceOf(t, "subscriber", "TOPIC_LISTENER", obj{"sourceName": "news", "amqpServerConnection": obj{"connectionUrl": peers["activemq"].URL}}, nil))
	g := start(t, servicesOf(services...))
	g.expectTopics(map[string]string{"activemq": "first", "artemis": "first", "rabbit3": "first", "generic": "first"})
	contains(t, g.awaitPaused("refused", "APPLICATION_ERROR").Error, "3.10.8")

	// A non-durable subscription stays attached through a pause, and a link that the broker ends is rebuilt.
	g.cli("pause", "subscriber")
	peers["activemq"].PublishTopic("news", brokertest.Texts("kept")...)
	g.cli("resume", "subscriber")
	for _, peer := range peers {
		peer.Detach("q", "amqp:link:detach-forced", true)
		peer.Publish("q", brokertest.Texts("second")...)
	}
	g.expectTopics(map[string]string{"activemq": "second", "artemis": "second", "rabbit3": "second", "generic": "second", "news": "kept"})
	g.stop()
	for name, peer := range peers {
		equal(t, name+" has left", []int{peer.Count("q")}, 0)
	}
}
