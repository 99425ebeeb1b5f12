package e2e

import (
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

func TestAConverterRemovesATopic(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue, sink := rabbit.Queue("classic"), newEndpoint(t, refusing("none"))
	g := start(t, serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "unused"}, obj{
		"payloadConverters": jq(`settopic("orders/" + .id) | if .done then removetopic else .items end`),
		"topicProperties":   obj{"topicType": "INT64"}, "sinks": sink.sinks(),
	}))
	orders := g.subscribe("orders/")
	rabbit.Publish(queue, `{"id":"a","items":1}`)
	orders.expect("1")
	rabbit.Publish(queue, `{"id":"a","done":true}`, `{"id":"unknown","done":true}`, `{"id":"b","items":2}`)
	if removed := orders.next("removed"); removed.Path != "orders/a" {
		t.Errorf("removed %q", removed.Path)
	}
	g.awaitPublished("s", 4)
	g.expectTopics(map[string]string{"orders/b": "2"})
	equal(t, "the sink", sink.await(2), "1", "2")

	_, shown := g.try(strings.NewReader(`{"id":"a","done":true}`), "try", "-c", g.file)
	contains(t, shown, "removes the topic", "topic: orders/a")
}
