package e2e

import (
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

func TestCheckAndRunReportEveryFaultAtOnce(t *testing.T) {
	t.Parallel()
	peer := brokertest.NewPeer(t, brokertest.PeerOptions{})
	application := func(keys obj) obj {
		keys["amqpServerConnection"] = obj{"connectionUrl": peer.URL}
		return keys
	}
	g := newGateway(t, servicesOf(
		serviceOf(t, "key", "QUEUE_LISTENER", application(obj{"sourceName": "q", "consumerCuont": 2}), obj{"onEror": "PAUSE"}),
		serviceOf(t, "type", "QUEUE_LISTNER", application(obj{"sourceName": "q"}), nil),
		serviceOf(t, "texts", "QUEUE_LISTENER", application(obj{"sourceName": "q", "messageSelector": "a = = 1", "diffusionTopicTemplate": "a/${b"}), nil),
		serviceOf(t, "chain", "QUEUE_POLLER", application(obj{"sourceName": "q"}), obj{"payloadConverters": append(chain("$BytesMessageToBinaryConverter", "$JSON_to_String"), jq(".[")...)}),
		serviceOf(t, "nowhere", "DOCUMENT_LISTEN", application(obj{"sourceName": "q"}), nil),
		serviceOf(t, "circle", "QUEUE_LISTENER", application(obj{"sourceName": "q", "diffusionTopicTemplate": "a//${b}"}), obj{"deadLetterQueue": "q"}),
		serviceOf(t, "sender", "DOCUMENT_SEND", application(obj{"targetName": "q"}), obj{"payloadConverters": jq(".")}),
		serviceOf(t, "onward", "QUEUE_LISTENER", application(obj{"sourceName": "q", "diffusionTopicTemplate": strings.Repeat("a", 1025)}),
			obj{"sinks": append(component("$AMQP", obj{"targetName": "q"}), component("$AMQP", obj{"targetName": "r", "sharedConfigName": "afar"})...)}),
		serviceOf(t, "unset", "QUEUE_LISTENER", application(obj{"sourceName": "$SLUICE_TEST_UNSET"}), nil)))
	for _, verb := range []string{"check", "run"} {
		code, text := g.try(nil, verb, "-c", "sluice.json")
		equal(t, verb+"'s exit code", []int{code}, 1)
		contains(t, text, "sluice.json:", "services[0].config.application.consumerCuont", `"consumerCount"`, `"onError"`, `"QUEUE_LISTENER"`,
			"selector", "unfinished placeholder", "$JSON_to_String takes JSON", "$JQ", "would go nowhere", "would never run", "SLUICE_TEST_UNSET",
			"never gives a path", "deadLetterQueue is the source itself", "host.limits.pathBytes", "$AMQP sends to the service's own source",
			`no shared configuration "afar"`)
	}
	equal(t, "connections to the broker", []int{len(peer.Events("open"))}, 0)
}

// The file has the Diffusion adapter's shape, every key of a poller, and the habits of a Windows editor.
func TestAnAdapterFileRunsAgainstAFreshBroker(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Name()
	g := newGateway(t, nil)
	g.env = []string{"BROKER=" + brokertest.URL(t), "QUEUE=" + queue}
	g.write("sluice.json", []byte("\ufeff"+strings.ReplaceAll(`{
	"id": "stock", "framework-version": 1, "application-version": 1,
	"global": {"framework": {"threadPoolSize": 4, "mode": "DYNAMIC", "metrics": {"enabled": true}}, "application": {}},
	"sharedConfigs": [{
		"sharedConfigName": "depot", "sharedConfigType": "AMQP_SERVER", "description": "The depot's broker",
		"config": {"application": {"amqpServerConnection": {
			"connectionUrl": "$BROKER", "maximumNumberOfRetries": 4, "initialRetryIntervalMs": 10, "maxRetryIntervalMs": 900}}}
	}],
	"services": [{
		"serviceName": "levels", "serviceType": "QUEUE_POLLER", "description": "Stock levels",
		"config": {
			"sharedConfigName": "depot",
			"framework": {
				"publicationRetries": 2, "retryIntervalMs": 700, "pollIntervalMs": 50, "pollTimeoutMs": 60000,
				"topicProperties": {"persistencePolicy": "SESSION", "timeSeries": false, "timeSeriesRetainedRange": "",
					"timeSeriesSubscriptionRange": "", "publishValuesOnly": false, "dontRetainValue": false},
				"payloadConverters": [{"name": "$TextMessageToStringConverter"}]
			},
			"application": {"sourceName": "${env:QUEUE}", "diffusionTopicTemplate": "stock/levels", "messageSelector": "", "durable": false,
				"noLocal": false, "acknowledgeMode": "AUTO_ACKNOWLEDGE", "consumerCount": 2, "maxBatchSize": 7}
		}
	}]
}`, "\n", "\r\n")))
	g.cli("check", "-c", "sluice.json")
	g.start()
	rabbit.Publish(queue, "41")
	g.expectTopics(map[string]string{"stock/levels": "41"})
}

func TestDoctorKnowsThatNothingIsCreatedOnServiceBus(t *testing.T) {
	t.Parallel()
	peer := brokertest.NewPeer(t, brokertest.PeerOptions{
		Username: "policy", Password: "policy-key",
		Refuse: map[string]string{"absent": "amqp:not-found", "news/subscriptions/reader": "amqp:not-found"},
	})
	connection := obj{"connectionUrl": peer.ConnectionString}
	g := newGateway(t, servicesOf(
		listenerOn(t, "there", "orders", connection),
		listenerOn(t, "missing", "absent", connection),
		serviceOf(t, "reader", "TOPIC_LISTENER", obj{"sourceName": "news", "amqpServerConnection": connection}, nil)))
	code, text := g.try(nil, "doctor", "-c", "sluice.json")
	equal(t, "the exit code", []int{code}, 1)
	contains(t, text, "connected to the broker at", "the queue \"orders\" can be read\n", `"absent" does not exist; create it`, `subscription "reader" does not exist`)
}

func TestRunNamesTheFaultsOfAPipedFile(t *testing.T) {
	t.Parallel()
	code, text := newGateway(t, nil).try(strings.NewReader("servises: []"), "run", "-c", "/dev/stdin")
	equal(t, "the exit code", []int{code}, 1)
	contains(t, text, `did you mean "services"`)
}
