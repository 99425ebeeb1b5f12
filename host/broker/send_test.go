package broker_test

import (
	"strings"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestSendBlamesOnlyTheBadMessage(t *testing.T) {
	f, rabbit := onRabbit(t)
	good := f.encode(&amqp.Message{Value: "good"})
	for words, bad := range map[string][]byte{
		"limit":         f.encode(amqp.NewMessage(make([]byte, 17<<20))),
		"ends the link": f.encode(&amqp.Message{Value: "bad", Annotations: amqp.Annotations{"reserved": 1}}),
		"decode-error":  f.encode(&amqp.Message{ApplicationProperties: map[string]any{"no": "body"}}),
	} {
		errs := f.Send(f.ctx, &pb.Target{Name: rabbit.Queue("classic")}, [][]byte{good, bad, good})
		f.ok(errs[0], errs[2])
		f.says(errs[1], failure.KindOf(errs[1]) == failure.BadMessage, words)
	}
	equal(t, "connects", f.Status().Connects, 1)
}

func TestSendSucceedsOnlyIfAQueueTookTheMessage(t *testing.T) {
	f, rabbit := onRabbit(t)
	full := rabbit.Name()
	rabbit.Declare(full, map[string]any{"x-max-length": 0, "x-overflow": "reject-publish"})
	for words, target := range map[string]*pb.Target{
		"not-found": {Name: rabbit.Name()},
		"released":  {Name: brokertest.Name("key"), Topic: true},
		"rejected":  {Name: full},
	} {
		err := f.send(target, "x")[0]
		f.says(err, failure.KindOf(err) == failure.BadMessage, words)
	}
}

func TestSendCreatesADeletedQueueAgain(t *testing.T) {
	f, rabbit := onRabbit(t)
	target := &pb.Target{Name: rabbit.Name(), Create: true}
	f.ok(f.send(target, "a")...)
	rabbit.Delete(target.Name)
	f.ok(f.send(target, "b", "c")...)
	equal(t, "messages", rabbit.Count(target.Name), 2)
}

func BenchmarkSendReceiveAccept(b *testing.B) {
	const batch = 1000
	queue := brokertest.NewRabbit(b).Queue("classic")
	f := connect(b, brokertest.URL(b))
	c := f.open(&pb.Source{Name: queue})
	raws := make([][]byte, batch)
	for i := range raws {
		raws[i] = f.encode(&amqp.Message{Value: strings.Repeat("x", 256)})
	}
	for b.Loop() {
		f.ok(f.Send(f.ctx, &pb.Target{Name: queue}, raws)...)
		f.ok(c.Accept(f.receive(c, batch)...))
	}
}
