package broker_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/broker/brokertest"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestAlarms(t *testing.T) {
	t.Parallel()
	node := brokertest.StartNode(t)
	t.Run("consuming goes on, and the checks follow", func(t *testing.T) { consumeInAnAlarm(t, node) })
	t.Run("sending stops and repeats nothing", func(t *testing.T) { sendIntoAnAlarm(t, node) })
}

func consumeInAnAlarm(t *testing.T, node *brokertest.Node) {
	f, rabbit := connect(t, node.URL), node.Rabbit()
	queue, stream := &pb.Source{Name: rabbit.Queue("classic")}, &pb.Source{Name: rabbit.Queue("stream")}
	subscription := &pb.Source{Name: "old", Topic: true, Durable: true, Subscription: "s"}
	f.ok(f.open(subscription).Close(f.ctx))
	rabbit.Publish(queue.Name, "queued")
	rabbit.PublishTopic("old", "published")

	end := node.RaiseMemoryAlarm()
	f, subscription.Name = connect(t, node.URL), "new"
	fromQueue, fromSubscription, fromStream := f.open(queue), f.open(subscription), f.open(stream)
	f.ok(fromQueue.Accept(f.expect(fromQueue, "queued")...), fromSubscription.Accept(f.expect(fromSubscription, "published")...))
	equal(t, "the limit that is assumed", fromQueue.DeliveryLimit(), 20)
	_, inspecting := f.Inspect(f.ctx, queue)
	_, creating := f.Consume(f.ctx, &pb.Source{Name: "missing"}, 0)
	_, subscribing := f.Consume(f.ctx, &pb.Source{Name: "new", Topic: true, Subscription: "brief"}, 0)
	for _, err := range []error{inspecting, creating, subscribing, f.send(&pb.Target{Name: queue.Name}, "x")[0]} {
		f.fails(err, failure.Outage, "blocks publishers")
	}

	end()
	f.fails(f.ended(fromStream), failure.Refusal, "stream")
	brokertest.Eventually(t, "the limit is known", func() bool { return fromQueue.DeliveryLimit() == 0 })
	brokertest.Eventually(t, "the new topic is bound", func() bool { return f.send(&pb.Target{Name: "new", Topic: true}, "rebound")[0] == nil })
	f.expect(fromSubscription, "rebound")
	equal(t, "what the blocked send left", f.poll(fromQueue, 1), 0)
}

// The alarm begins while small messages, and ones of many frames, are on their way.
func sendIntoAnAlarm(t *testing.T, node *brokertest.Node) {
	f, rabbit := connect(t, node.URL), node.Rabbit()
	type result struct {
		queue    string
		accepted int
		err      error
	}
	results := make(chan result)
	for size, count := range map[int]int{10: 500, 1 << 20: 2} {
		r, raws := result{queue: rabbit.Queue("classic")}, make([][]byte, count)
		for i := range raws {
			raws[i] = f.encode(&amqp.Message{Value: strings.Repeat("x", size)})
		}
		go func() {
			for r.err == nil {
				for _, err := range f.Send(f.ctx, &pb.Target{Name: r.queue, Create: true}, raws) {
					if err == nil {
						r.accepted++
					} else {
						r.err = err
					}
				}
			}
			results <- r
		}()
	}
	end := node.RaiseDiskAlarm()
	raised, both := time.Now(), []result{<-results, <-results}
	waited := time.Since(raised)
	end()
	equal(t, "it took less than 10 s to tell", waited < 10*time.Second, true)
	for _, r := range both {
		f.says(r.err, errors.Is(r.err, broker.ErrBlocked), r.queue)
		brokertest.Eventually(t, "sending goes on", func() bool { return f.send(&pb.Target{Name: r.queue, Create: true}, "x")[0] == nil })
		equal(t, "messages in the queue", rabbit.Count(r.queue), r.accepted+1)
	}
	equal(t, "connects", f.Status().Connects, 1)
}
