package broker_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/broker/brokertest"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func onRabbit(t *testing.T) (fixture, *brokertest.Rabbit) {
	t.Parallel()
	rabbit := brokertest.NewRabbit(t)
	return connect(t, brokertest.URL(t)), rabbit
}

func TestOnlyAcceptedMessagesLeaveTheQueue(t *testing.T) {
	f, rabbit := onRabbit(t)
	for _, kind := range []string{"classic", "quorum"} {
		queue := rabbit.Queue(kind)
		f.ok(f.send(&pb.Target{Name: queue}, numbers(1000)...)...)
		c := f.open(&pb.Source{Name: queue})
		ds := f.expect(c, numbers(1000)...)
		f.ok(c.Release(ds[500]), c.Accept(slices.Concat(ds[:7], ds[8:])...), c.Close(f.ctx))
		rabbit.AwaitCount(queue, 2)
		f.expect(f.open(&pb.Source{Name: "/queues/" + queue}), map[string][]string{"classic": {"7", "500"}, "quorum": {"500", "7"}}[kind]...)
	}
}

func TestBytesTravelExactly(t *testing.T) {
	f, rabbit := onRabbit(t)
	queue := rabbit.Name()
	char := []byte{0, 0x53, 0x77, 0x73, 0, 0, 0, 'x'} // go-amqp can neither write nor read it
	raws := [][]byte{char, f.encode(amqp.NewMessage(bytes.Repeat([]byte("0123456789"), 300_000))), f.encode(amqp.NewMessage(make([]byte, 250)))}
	f.ok(f.Send(f.ctx, &pb.Target{Name: queue, Create: true}, raws)...)
	for i, d := range f.receive(f.open(&pb.Source{Name: queue}), len(raws)) {
		equal(t, "the body is unchanged", bytes.HasSuffix(d.Raw, raws[i]), true)
	}
}

func TestDrainTakesWhatIsThereAndLeavesNoCredit(t *testing.T) {
	f, rabbit := onRabbit(t)
	for _, kind := range []string{"classic", "quorum"} {
		queue := rabbit.Queue(kind)
		c := f.open(&pb.Source{Name: queue})
		equal(t, "an empty poll", f.poll(c, 100), 0)
		rabbit.Publish(queue, numbers(700)...)
		for _, want := range []int{300, 300, 100} {
			equal(t, "a poll", f.poll(c, 300), want)
			ds, err := c.Receive(f.ctx, 300, 0)
			f.ok(err, c.Accept(ds...))
		}
		rabbit.Publish(queue, "late")
		rabbit.AwaitCount(queue, 1)
		f.ok(c.Accept(f.expect(c, "late")...), c.Want(50), c.Stop(f.ctx))
		rabbit.Publish(queue, "after the stop")
		rabbit.AwaitCount(queue, 1)
	}
}

func TestBudgetBoundsWhatIsHeld(t *testing.T) {
	f, rabbit := onRabbit(t)
	const size, count = 200 << 10, 12
	for _, budget := range []int64{1, 3 * size} {
		queue := rabbit.Queue("classic")
		rabbit.Publish(queue, slices.Repeat([]string{strings.Repeat("x", size)}, count)...)
		c, err := f.Consume(f.ctx, &pb.Source{Name: queue}, budget)
		f.ok(err)
		for left := count; left > 0; {
			n := f.poll(c, left)
			if n == 0 || int64(n-1)*size > budget || n < left && !c.Full() {
				t.Fatalf("budget %d: a poll brought %d of %d; full: %t", budget, n, left, c.Full())
			}
			ds, err := c.Receive(f.ctx, n, 0)
			f.ok(err, c.Accept(ds...))
			left -= n
		}
		f.ok(c.Close(f.ctx))
		equal(t, "messages left", rabbit.Count(queue), 0)
	}
}

func TestTwoHundredConsumersShareAClient(t *testing.T) {
	f, rabbit := onRabbit(t)
	queue := rabbit.Name()
	consumers, errs := make([]*broker.Consumer, 200), make([]error, 200)
	var opening sync.WaitGroup
	for i := range consumers {
		opening.Go(func() { consumers[i], errs[i] = f.Consume(f.ctx, &pb.Source{Name: queue}, 0) })
	}
	opening.Wait()
	f.ok(errs...)
	rabbit.Publish(queue, numbers(200)...)
	for i, c := range consumers {
		f.ok(c.Accept(f.expect(c, numbers(200)[i])...))
	}
	for _, c := range consumers {
		f.ok(c.Close(f.ctx))
	}
	equal(t, "messages left", rabbit.Count(queue), 0)
	equal(t, "connects", f.Status().Connects, 1)
}

func TestQueuesAreCreatedOrRefused(t *testing.T) {
	f, rabbit := onRabbit(t)
	odd := brokertest.Name("a/b c%é+?#;")
	t.Cleanup(func() { rabbit.Delete(odd); rabbit.Delete(odd + ".dlq") })
	c := f.open(&pb.Source{Name: odd})
	rabbit.Declare(odd, nil) // fails unless it is durable and classic
	f.ok(f.send(&pb.Target{Name: odd}, "one")...)
	f.expect(c, "one")

	dlq, builtIn, err := f.DeadLetterSource(f.ctx, &pb.Source{Name: odd}, "")
	f.ok(err)
	equal(t, "the dead letter queue", dlq.Name, odd+".dlq")
	equal(t, "it exists", !builtIn && rabbit.Count(dlq.Name) == 0, true)

	f.refused(&pb.Source{Name: odd, DurableQueue: new(false)}, "durable=true")
	transient := rabbit.Name()
	f.open(&pb.Source{Name: transient, DurableQueue: new(false)})
	f.refused(&pb.Source{Name: transient, DurableQueue: new(true)}, "durable=false")
	f.refused(&pb.Source{Name: rabbit.Queue("stream")}, "stream")
	f.refused(&pb.Source{Name: odd, Selector: "a = 1"}, "unmatchedQueue")
	f.refused(&pb.Source{Name: odd, NoLocal: true}, "noLocal")
	equal(t, "the host selects", f.open(&pb.Source{Name: odd, Selector: "a = 1", UnmatchedQueue: "u"}).HostSelects(), true)

	rabbit.Delete(odd)
	err = f.ended(c)
	f.says(err, failure.KindOf(err) != failure.Refusal, "resource-deleted")
}

func TestInspectTouchesNothing(t *testing.T) {
	f, rabbit := onRabbit(t)
	limited, unlimited, missing := rabbit.Queue("quorum"), rabbit.Name(), rabbit.Name()
	rabbit.Declare(unlimited, map[string]any{"x-queue-type": "quorum", "x-delivery-limit": -1})
	rabbit.Publish(limited, "a", "b")
	for queue, want := range map[string]broker.QueueInfo{
		limited:   {Exists: true, Known: true, Type: "quorum", Messages: 2, DeliveryLimit: 20},
		unlimited: {Exists: true, Known: true, Type: "quorum"},
		missing:   {Known: true, Creatable: true, Messages: -1},
	} {
		info, err := f.Inspect(f.ctx, &pb.Source{Name: queue})
		f.ok(err)
		equal(t, "info", info, want)
	}
	equal(t, "the missing queue", rabbit.Count(missing), -1)
}

func TestTheDeliveryLimitIsTheQueuesOwn(t *testing.T) {
	f, rabbit := onRabbit(t)
	for _, c := range []struct {
		arguments map[string]any
		limit     int
	}{
		{map[string]any{"x-queue-type": "classic"}, 0},
		{map[string]any{"x-queue-type": "quorum"}, 20},
		{map[string]any{"x-queue-type": "quorum", "x-delivery-limit": 5}, 5},
		{map[string]any{"x-queue-type": "quorum", "x-delivery-limit": 0}, 1},
		{map[string]any{"x-queue-type": "quorum", "x-delivery-limit": -1}, 0},
	} {
		queue := rabbit.Name()
		rabbit.Declare(queue, c.arguments)
		equal(t, fmt.Sprint(c.arguments), f.open(&pb.Source{Name: queue}).DeliveryLimit(), c.limit)
	}
}

func TestAMissingExchangeIsAnOutage(t *testing.T) {
	f, rabbit := onRabbit(t)
	name := brokertest.Name("later")
	source, queue := &pb.Source{Name: "k", Topic: true, Durable: true, Subscription: name, Exchange: name}, "sluice.gw."+name
	t.Cleanup(func() { rabbit.Delete(queue) })
	_, err := f.Inspect(f.ctx, source)
	f.fails(err, failure.Outage, `the exchange "`+name+`" does not exist`)
	equal(t, "the subscription's queue", rabbit.Count(queue), -1)
	for _, source.Durable = range []bool{false, true} {
		_, err = f.Consume(f.ctx, source, 0)
		f.fails(err, failure.Outage, `the exchange "`+name+`" does not exist`)
	}

	rabbit.DeclareExchange(name)
	_, err = f.Inspect(f.ctx, source)
	f.ok(err)
	c := f.open(source)
	f.ok(f.send(&pb.Target{Name: "k", Topic: true, Exchange: name}, "x")...)
	f.expect(c, "x")
}

func TestDurableSubscriptionKeepsItsBacklogAndFollowsItsTopic(t *testing.T) {
	f, rabbit := onRabbit(t)
	name := brokertest.Name("sub")
	keys := []string{name + ".a b;c.#", name + ".second", name + ".third"}
	var source *pb.Source
	for _, key := range keys {
		source = &pb.Source{Name: key, Topic: true, Durable: true, Subscription: name}
		f.ok(f.open(source).Close(f.ctx))
		for _, to := range keys {
			rabbit.PublishTopic(to, to)
		}
	}
	other := connect(t, brokertest.URL(t))
	c := other.open(source)
	equal(t, "the backlog", other.poll(c, 10), len(keys))
	other.expect(c, keys...)
	f.ok(other.Unsubscribe(f.ctx, source))
	equal(t, "the subscription's queue", rabbit.Count("sluice.gw."+name), -1)
}

func TestNonDurableSubscriptionAndNoLocal(t *testing.T) {
	f, _ := onRabbit(t)
	key := brokertest.Name("key")
	source, target := &pb.Source{Name: key, Topic: true, Subscription: key, NoLocal: true}, &pb.Target{Name: key, Topic: true}
	c := f.open(source)
	equal(t, "keeps its backlog", c.KeepsBacklog(), false)
	f.ok(f.send(target, "ours")...)
	f.ok(connect(t, brokertest.URL(t)).send(target, "theirs")...)
	ds := f.expect(c, "ours", "theirs")
	equal(t, "local", [2]bool{ds[0].Local, ds[1].Local}, [2]bool{true, false})
	f.ok(f.Unsubscribe(f.ctx, source))
	brokertest.Eventually(t, "nothing subscribes", func() bool { return failure.KindOf(f.send(target, "nobody's")[0]) == failure.Uncertain })
}

func TestAMessageThatClosesTheConnectionDisturbsOthersOnce(t *testing.T) {
	f, rabbit := onRabbit(t)
	poisoned, healthy := &pb.Source{Name: rabbit.Queue("classic")}, &pb.Source{Name: rabbit.Queue("classic")}
	rabbit.Publish091("", poisoned.Name, amqp091.Publishing{Headers: amqp091.Table{"price": amqp091.Decimal{Scale: 2, Value: 1250}}})
	bystander, cause := f.open(healthy), f.open(poisoned)
	f.ok(cause.Want(1))
	for _, c := range []*broker.Consumer{cause, bystander} {
		f.says(f.ended(c), true, "internal-error")
	}

	bystander = f.open(healthy)
	for range 2 {
		cause = f.open(poisoned)
		f.ok(cause.Want(1))
		err := f.ended(cause)
		f.says(err, failure.KindOf(err) != failure.Refusal, "delivers from queue \""+poisoned.Name)
	}
	rabbit.Publish(healthy.Name, "still here")
	f.expect(bystander, "still here")
	equal(t, "connects", f.Status().Connects, 2)
}
