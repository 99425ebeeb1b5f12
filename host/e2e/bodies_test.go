package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/hashicorp/go-hclog"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/broker/brokertest"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestEveryBodyFormIsRead(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	g := start(t, serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "${form}"},
		obj{"payloadConverters": append(chain("$MessageToJSONConverter"), jq(".body")...)}))
	latin1 := "text/plain; charset=ISO-8859-1"
	for form, m := range map[string]*amqp.Message{
		"string":   {Value: "é"},
		"sections": {Data: [][]byte{[]byte("a"), []byte("b")}, Properties: &amqp.MessageProperties{ContentType: new("text/plain")}},
		"charset":  {Data: [][]byte{{0xe9}}, Properties: &amqp.MessageProperties{ContentType: &latin1}},
		"map":      {Value: map[string]any{"n": uint64(1<<64 - 1)}},
		"list":     {Value: []any{true, nil, 1.5, time.UnixMilli(0)}},
		"sequence": {Sequence: [][]any{{int8(1)}, {"a"}}},
		"number":   {Value: int64(-1 << 63)},
	} {
		m.ApplicationProperties = obj{"form": form}
		rabbit.Send(queue, m)
	}
	g.expectTopics(map[string]string{
		"string": "é", "sections": "ab", "charset": "é", "map": `{"n":18446744073709551615}`,
		"list": `[true,null,1.5,"1970-01-01T00:00:00Z"]`, "sequence": `[1,"a"]`, "number": "-9223372036854775808",
	})
}

func TestDecimalsAndCharsAreOrdinaryValues(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	g := start(t, serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "${p}"}, nil))
	// go-amqp cannot write these types, so the messages are spelled out: the property p, then an amqp-value.
	message := func(property, body string) []byte {
		return []byte("\x00\x53\x74\xc1" + string(rune(len(property)+4)) + "\x02\xa1\x01p" + property + "\x00\x53\x77" + body)
	}
	sendRaw(t, queue,
		message("\xa1\x05first", "\xa1\x04good"),
		message("\x94\x30\x3c"+string(make([]byte, 12))+"\x04\xe2", "\x73\x00\x00\x20\xac"), // decimal128 12.50, and a char
		message("\x73\x00\x00\x00x", "\x74\x32\x00\x00\x0f"),                                // a char, and decimal32 1.5
		message("\xa1\x04last", "\xa1\x04good"))
	g.expectTopics(map[string]string{"first": "good", "12.50": "€", "x": "1.5", "last": "good"})
}

func sendRaw(t *testing.T, queue string, raws ...[]byte) {
	client := broker.NewClient(broker.Config{URL: brokertest.URL(t)}, "test", queue, hclog.NewNullLogger())
	defer client.Close()
	if err := errors.Join(client.Send(t.Context(), &pb.Target{Name: queue}, raws)...); err != nil {
		t.Fatal(err)
	}
}

func TestTemplatesTakeHeadersAndTheRoutingKey(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue := rabbit.Queue("classic")
	g := start(t, serviceOf(t, "s", "QUEUE_LISTENER",
		obj{"sourceName": queue, "diffusionTopicTemplate": "${JMSDestination}/${routingKey}/${JMSPriority}/${JMSCorrelationID}/${place}"}, nil))
	rabbit.Publish091("", queue,
		amqp091.Publishing{Body: []byte("plain bytes"), Priority: 7, CorrelationId: "c 1", Headers: amqp091.Table{"place": "東京/a.b *>"}},
		amqp091.Publishing{Body: []byte("no place"), CorrelationId: "c"})
	g.expectTopics(map[string]string{queue + "/" + queue + "/7/c 1/東京/a.b *>": "plain bytes"})
	contains(t, g.awaitPaused("s", "APPLICATION_ERROR").Error, "${place}")
}

func TestMessagesUpToTheLimitCross(t *testing.T) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	queue, limit := rabbit.Queue("classic"), 6<<20
	config := servicesOf(serviceOf(t, "s", "QUEUE_LISTENER", obj{"sourceName": queue, "diffusionTopicTemplate": "t"}, nil))
	config["host"] = obj{"limits": obj{"messageBytes": limit}}
	largest := strings.Repeat("x", limit)
	rabbit.Publish(queue, "small", largest, largest+"x")
	g := start(t, config)
	contains(t, g.awaitPaused("s", "APPLICATION_ERROR").Error, "host.limits.messageBytes")
	g.expectTopics(map[string]string{"t": largest})
}
