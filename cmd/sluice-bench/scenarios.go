package main

import (
	"slices"
	"time"
)

// A scenario is a load and those who compete on it. Ratios compare the first contender with each of the others.
type scenario struct {
	name       string
	quick      bool // runs, for one round, when no scenario is named
	rounds     int
	load       load
	contenders []contender
}

type contender struct {
	name  string
	needs []string // environment variables that name its programs
	run   func(*trial) error
}

func ours(run func(*trial) error, needs ...string) contender { return contender{"Sluice", needs, run} }

func bare(run func(*trial) error) contender { return contender{name: "Bare program", run: run} }

const small, large = 256, 64 << 10

var (
	inMemory = topicProperties(object{"persistencePolicy": "SERVER"})

	standard = ours(toTopics(service{}))
	// baseline stands beside a variant of the main benchmark, to show what the variant costs.
	baseline = contender{name: "Sluice, as in main", run: standard.run}
	peer     = tunedBento.toStream()
)

// messages is the main benchmark's load at another length.
func messages(count int) load { return load{count: count, size: small, topics: 10_000} }

func scenarios() []scenario {
	const reshape = `{id, best: .levels[0].price, depth: (.levels | length)}`
	const mapping = `root = {"id": this.id, "best": this.levels.0.price, "depth": this.levels.length()}`
	jq := service{framework: object{"payloadConverters": []object{component("$JQ", object{"query": reshape})}}}
	five := chain("$BytesMessageToJSONConverter", "$JSON_to_String", "$Object_to_BINARY", "$Object_to_String", "$Object_to_JSON")
	poller := service{kind: "QUEUE_POLLER", application: object{"maxBatchSize": 1000}, framework: object{"pollIntervalMs": 1}}
	backlog := load{count: 2000, size: 1 << 20, topics: 100}

	return slices.Concat([]scenario{
		{name: "main", load: messages(100_000), contenders: []contender{
			standard, bareLoop, brokerLimit, defaultBento.toStream(), peer, tunedBento.with("subprocess", subprocess("cat")).toStream(),
		}},

		// Sources and topics.
		{name: "poller", quick: true, load: messages(50_000), contenders: []contender{ours(toTopics(poller)), bareLoop}},
		{name: "consumers-4", quick: true, load: load{count: 50_000, size: small, topics: 1000, unordered: true}, contenders: []contender{
			ours(toTopics(service{application: object{"consumerCount": 4}})), bareLoop,
		}},
		{name: "quorum", quick: true, load: load{count: 50_000, size: small, topics: 1000, queueType: "quorum"}, contenders: []contender{
			standard, bareLoop, peer,
		}},
		{name: "selector", quick: true, load: messages(50_000), contenders: []contender{ours(withSelector), bareLoop}},
		{name: "time-series", quick: true, load: messages(50_000), contenders: []contender{
			ours(toTopics(service{framework: topicProperties(object{"timeSeries": true})})), bareLoop,
		}},
		{name: "topics-10", load: messages(100_000), contenders: []contender{onTopics(10), onTopics(10_000)}},
		{name: "topics-100k", quick: true, load: messages(100_000), contenders: []contender{onTopics(100_000), onTopics(10_000)}},
		{name: "topics-1k", load: load{count: 100_000, size: small, topics: 1000}, contenders: []contender{standard, peer}},
		{name: "topics-1m", load: messages(1_000_000), contenders: []contender{onTopics(1_000_000), onTopics(10_000)}},
		{name: "events-10m", load: load{count: 10_000, size: small, topics: 1000}, contenders: []contender{onEvents(10_000_000), onEvents(200_000)}},
		{name: "external-nats", load: messages(100_000), contenders: []contender{ours(toExternalNATS), peer}},
		{name: "bodies-16k", load: load{count: 10_000, size: 16 << 10, topics: 1000}, contenders: []contender{
			standard, {name: "Sluice, SERVER topics", run: toTopics(service{framework: inMemory})}, bareLoop, peer,
		}},
		{name: "backlog-1m", load: backlog, contenders: []contender{
			standard, {name: "Sluice, stalled sink", run: toSink(andTopics(openHTTP(10 * time.Second)))},
		}},

		// Converters. Each on its own follows below.
		{name: "chain-5", quick: true, load: messages(50_000), contenders: []contender{ours(toTopics(service{framework: five})), baseline}},
		{name: "jq", load: load{count: 100_000, size: small, topics: 1000, changed: true}, contenders: []contender{
			ours(toTopics(jq)), tunedBento.with("mapping", object{"mapping": mapping}).toStream(),
		}},
		{name: "node", load: load{count: 50_000, size: small, topics: 1000, changed: true}, contenders: []contender{
			ours(inNode), tunedBento.with("subprocess", subprocess("node", "-e", nodeLines)).toStream(),
		}},

		// Sinks.
		{name: "sink-file", quick: true, load: messages(50_000), contenders: []contender{
			ours(toSink(openFile)), tunedBento.toSink(openFile), {name: "Sluice, with topics too", run: toSink(andTopics(openFile))},
		}},
		{name: "sink-mqtt", load: messages(50_000), contenders: []contender{
			ours(toSink(openMQTT), "SLUICE_MOSQUITTO"), tunedBento.toSink(openMQTT, "SLUICE_MOSQUITTO"),
		}},
		{name: "sink-amqp", load: messages(50_000), contenders: []contender{ours(toSink(openQueue))}},
		{name: "sink-http", load: messages(20_000), contenders: []contender{ours(toSink(openHTTP(0)))}},
		{name: "sink-exec", load: messages(2000), contenders: []contender{ours(toSink(openCommand))}},

		// Documents, and requests with replies.
		{name: "send", quick: true, load: messages(20_000), contenders: []contender{ours(sendDocuments), bare(sendBare)}},
		{name: "get", quick: true, load: messages(20_000), contenders: []contender{ours(getDocuments), bare(getBare)}},
		listen("listen", 1, true),
		listen("listen-10", 10, false),
		{name: "trigger", quick: true, load: messages(10_000), contenders: []contender{ours(trigger), bare(triggerBare)}},

		// Subscribers and operation.
		{name: "observed", load: messages(100_000), contenders: []contender{ours(toTopics(service{}, observe)), baseline}},
		{name: "latency", load: messages(10_000), contenders: []contender{
			{name: "Sluice, SERVER topics", run: latency(sluiceFeed(service{framework: inMemory}))},
			{name: "Sluice, synced topics", run: latency(sluiceFeed(service{}))},
			tunedBento.contender(latency(tunedBento.feed)),
		}},
		{name: "steady", load: messages(50_000), contenders: []contender{
			ours(steady(sluiceFeed(service{}))), tunedBento.contender(steady(tunedBento.feed)),
		}},
		{name: "fan-out", load: load{count: 2000, size: small, topics: 100}, contenders: []contender{
			ours(fanOut(sluiceFeed(service{}))), {name: "Plain NATS", run: fanOut(natsFeed)},
		}},
		{name: "idle", load: load{count: 50 /* services */}, contenders: []contender{ours(idle)}},
		calls("calls-small", 5, 100, 100),
		calls("calls-large", 100, 100_000, 20_000),
	}, converterScenarios())
}
