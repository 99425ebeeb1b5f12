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
		"user_id":       f.encode(&amqp.Message{Value: "bad", Properties: &amqp.MessageProperties{UserID: []byte("somebody")}}),
		"unsupported":   {1, 2, 3},
		"decode-error":  f.encode(&amqp.Message{ApplicationProperties: map[string]any{"no": "body"}}),
	} {
		errs := f.Send(f.ctx, &pb.Target{Name: rabbit.Queue("classic")}, [][]byte{good, bad, good})
		f.ok(errs[0], errs[2])
		f.says(errs[1], failure.KindOf(errs[1]) == failure.BadMessage, words)
	}
	equal(t, "connects", f.Status().Connects, 1)
}

func TestOnlyATargetThatTheMessageNamesCanBeItsFault(t *testing.T) {
	f, rabbit := onRabbit(t)
	full, deleted := rabbit.Name(), rabbit.Queue("classic")
	rabbit.Declare(full, map[string]any{"x-max-length": 0, "x-overflow": "reject-publish"})
	f.ok(f.send(&pb.Target{Name: deleted}, "x")...)
	rabbit.Delete(deleted)
	for _, c := range []struct {
		target *pb.Target
		named  failure.Kind
		words  string
	}{
		{&pb.Target{Name: deleted}, failure.BadMessage, "no queue"},
		{&pb.Target{Name: rabbit.Name()}, failure.BadMessage, "no queue"},
		{&pb.Target{Name: "/exchanges/nowhere/key"}, failure.BadMessage, "no exchange"},
		{&pb.Target{Name: brokertest.Name("key"), Topic: true}, failure.Uncertain, "released"},
		{&pb.Target{Name: "key", Topic: true, Exchange: "nowhere"}, failure.Outage, "no exchange"},
		{&pb.Target{Name: full}, failure.Outage, "the queue is full"},
	} {
		f.fails(f.send(c.target, "x")[0], c.named, c.words)
		c.target.Fixed = true
		f.fails(f.send(c.target, "x")[0], failure.Outage, c.words)
	}
}

func TestAnAnswerBlamesTheMessageOnlyOnEvidence(t *testing.T) {
	kinds := map[string]failure.Kind{
		"amqp:decode-error":                 failure.BadMessage,
		"amqp:invalid-field":                failure.BadMessage,
		"amqp:link:message-size-exceeded":   failure.BadMessage,
		"amqp:unauthorized-access":          failure.Refusal,
		"amqp:not-allowed":                  failure.Refusal,
		"amqp:not-found":                    failure.Outage,
		"amqp:internal-error":               failure.Outage,
		"amqp:precondition-failed":          failure.Outage,
		"amqp:resource-limit-exceeded":      failure.Outage,
		"com.microsoft:server-busy":         failure.Outage,
		"com.microsoft:entity-disabled":     failure.Outage,
		"com.microsoft:operation-cancelled": failure.Outage,
		"com.example:never-heard-of":        failure.Outage,
	}
	outcomes := map[string][]string{"reject": {"reject"}, "release": {"release"}}
	for condition := range kinds {
		outcomes["reject "+condition], outcomes[condition] = []string{"reject " + condition}, []string{condition, condition}
	}
	f, _ := onPeer(t, brokertest.PeerOptions{Outcomes: outcomes})
	for condition, kind := range kinds {
		for _, queue := range []string{"reject " + condition, condition} {
			target := &pb.Target{Name: queue, Fixed: true}
			f.fails(f.send(target, "x")[0], kind, "("+condition+")")
			f.ok(f.send(target, "x")...)
		}
	}
	f.fails(f.send(&pb.Target{Name: "reject"}, "x")[0], failure.Outage, "rejected")
	f.fails(f.send(&pb.Target{Name: "release"}, "x")[0], failure.Outage, "released")
}

func TestARefusedAddressIsTheFaultOfTheMessageThatNamesIt(t *testing.T) {
	kinds := map[string]failure.Kind{
		"amqp:not-found":                failure.BadMessage,
		"amqp:invalid-field":            failure.BadMessage,
		"amqp:unauthorized-access":      failure.Uncertain,
		"amqp:internal-error":           failure.Outage,
		"amqp:precondition-failed":      failure.Outage,
		"com.microsoft:entity-disabled": failure.Outage,
	}
	refusals := map[string]string{}
	for condition := range kinds {
		refusals[condition] = condition
	}
	f, _ := onPeer(t, brokertest.PeerOptions{Refuse: refusals})
	for condition, kind := range kinds {
		f.fails(f.send(&pb.Target{Name: condition}, "x")[0], kind, "("+condition+")")
		err := f.send(&pb.Target{Name: condition, Fixed: true}, "x")[0]
		f.says(err, failure.KindOf(err) == failure.Outage || failure.KindOf(err) == failure.Refusal, "("+condition+")")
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
