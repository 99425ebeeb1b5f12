package deadletter_test

import (
	"errors"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func newPeerFixture(t *testing.T, o brokertest.PeerOptions) (*fixture, *brokertest.Peer) {
	t.Parallel()
	peer := brokertest.NewPeer(t, o)
	queue := &deadletter.Queue{Client: connect(t, peer.URL), Service: "orders", Source: &pb.Source{Name: "q"}}
	return &fixture{Queue: queue, t: t, ctx: t.Context()}, peer
}

func TestBuiltInQueue(t *testing.T) {
	f, peer := newPeerFixture(t, brokertest.PeerOptions{Product: "Microsoft Azure Service Bus"})
	peer.Publish("q", brokertest.Texts("a")...)
	f.fail(f.Source, 1, "no\ngood")
	if l := f.only(); l.Reason != "no good" {
		t.Errorf("got %+v", l)
	}

	f.Source.DeadLetters = true
	source, err := f.Consumable(f.ctx)
	f.check(err)
	f.fail(source, 1, "still bad")
	f.resend(deadletter.Filter{}, 1)
	if back, left := peer.Count("q"), peer.Count("q/$deadletterqueue"); back != 1 || left != 0 {
		t.Errorf("%d came back and %d are left", back, left)
	}
}

func TestReleasedCopyIsNotSafe(t *testing.T) {
	f, peer := newPeerFixture(t, brokertest.PeerOptions{Outcomes: map[string][]string{"q.dlq": {"release"}}})
	peer.Publish("q", brokertest.Texts("a")...)
	consumer := f.consume(f.Source)
	failures := []deadletter.Failure{{Delivery: f.receive(consumer, 1)[0]}}
	if err := f.Put(f.ctx, consumer, failures); err == nil {
		t.Error("a copy that the broker released counts as stored")
	}
	f.check(f.Put(f.ctx, consumer, failures))
	f.only()
}

func TestResendWithoutAQueueForTheSubscription(t *testing.T) {
	f, peer := newPeerFixture(t, brokertest.PeerOptions{Product: brokertest.ActiveMQ})
	f.Source, f.Name = &pb.Source{Name: "prices.>", Topic: true, Subscription: "s"}, "dead"
	peer.Publish("dead", brokertest.Texts("a")...)
	if _, err := f.Resend(f.ctx, deadletter.Filter{}, nil); !errors.Is(err, deadletter.ErrRefused) {
		t.Errorf("resending to wildcards gives %v", err)
	}
	f.Source.Name = "prices"
	f.resend(deadletter.Filter{}, 1)
	if got := peer.Await("producer", 1)[0].Address; got != "topic://prices" {
		t.Errorf("it went to %s", got)
	}
}
