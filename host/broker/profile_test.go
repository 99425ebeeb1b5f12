package broker_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func onPeer(t *testing.T, o brokertest.PeerOptions) (fixture, *brokertest.Peer) {
	t.Parallel()
	peer := brokertest.NewPeer(t, o)
	if o.Username != "" {
		return connect(t, peer.ConnectionString), peer
	}
	return connect(t, peer.URL), peer
}

var jmsBrokers = []struct{ product, queue, topic string }{
	{brokertest.ActiveMQ, "queue://q", "topic://t"},
	{brokertest.Artemis, "q", "t"},
	{"some other broker", "q", "t"},
}

// terminus is what an attach said, on one line.
func terminus(e brokertest.Event) string {
	return fmt.Sprintf("%s %v durable=%d %s %s %v", e.Address, e.Capabilities, e.Durable, e.Expiry, e.Distribution, e.Filters)
}

func TestJMSQueueIsSharedByItsConsumers(t *testing.T) {
	t.Parallel()
	for _, b := range jmsBrokers {
		t.Run(b.product, func(t *testing.T) {
			f, peer := onPeer(t, brokertest.PeerOptions{Product: b.product, EchoFilters: true})
			source := &pb.Source{Name: "q", Durable: true, Selector: "a = 1", NoLocal: true}
			first, second := f.open(source), f.open(source)
			equal(t, "the source", terminus(peer.Events("consumer")[0]),
				b.queue+" [queue] durable=0 link-detach  map[jms-selector:a = 1 no-local:NoLocalFilter{}]")
			equal(t, "the host selects", first.HostSelects(), false)

			f.ok(f.send(&pb.Target{Name: "q"}, numbers(10)...)...)
			equal(t, "the target", fmt.Sprint(peer.Events("producer")[0].Address, peer.Events("producer")[0].Capabilities), b.queue+"[queue]")
			ds := f.expect(first, numbers(4)...)
			equal(t, "the rest", f.poll(second, 100), 6)
			equal(t, "unsettled", peer.Count("q"), 10)
			f.ok(first.Accept(ds...), first.Close(f.ctx))
			equal(t, "unsettled", peer.Count("q"), 6)
		})
	}
}

func TestJMSDurableSubscriptionEndsOnlyByUnsubscribing(t *testing.T) {
	t.Parallel()
	for _, b := range jmsBrokers {
		t.Run(b.product, func(t *testing.T) {
			f, peer := onPeer(t, brokertest.PeerOptions{Product: b.product})
			source := &pb.Source{Name: "t", Topic: true, Durable: true, Subscription: "prices"}
			f.ok(f.open(source).Close(f.ctx))
			attach := peer.Events("consumer")[0]
			equal(t, "the source", terminus(attach), b.topic+" [topic] durable=2 never copy map[]")
			equal(t, "its identity", attach.Container+" "+attach.Link, "gw:prices prices")
			f.ok(f.send(&pb.Target{Name: "t", Topic: true}, "a", "b", "c")...)

			c := f.open(source)
			f.expect(c, "a", "b", "c")
			peer.Detach("gw:prices/prices", "amqp:link:detach-forced", false)
			f.says(f.ended(c), true, "detach-forced")
			f.Close()
			equal(t, "detaches", len(peer.Events("detach")), 0)

			f = connect(t, peer.URL)
			f.expect(f.open(source), "a", "b", "c")
			f.ok(f.Unsubscribe(f.ctx, source))
			equal(t, "the backlog", f.poll(f.open(source), 10), 0)
		})
	}
}

func TestClientIDAndVirtualHostReachTheWire(t *testing.T) {
	f, peer := onPeer(t, brokertest.PeerOptions{Product: brokertest.Artemis})
	f.open(&pb.Source{Name: "q"})
	equal(t, "the hostname", peer.Events("open")[0].Hostname, "127.0.0.1")
	connect(t, peer.URL+"/v1").open(&pb.Source{Name: "q"})
	equal(t, "the hostname", peer.Events("open")[1].Hostname, "vhost:v1")
	connect(t, peer.URL+"?amqp.vhost=v2&jms.clientID=old").open(&pb.Source{Name: "t", Topic: true, Durable: true, Subscription: "s"})
	opens := peer.Events("open")
	equal(t, "the subscription's connection", opens[len(opens)-1].Hostname+" "+opens[len(opens)-1].Container, "v2 old")
}

func TestABrokerThatKnowsOnlyItsOwnVirtualHost(t *testing.T) {
	_, peer := onPeer(t, brokertest.PeerOptions{Hostname: "depot"})
	connect(t, peer.URL+"?amqp.vhost=depot").open(&pb.Source{Name: "q"})
	f := connect(t, peer.URL+"?amqp.vhost=other")
	_, err := f.Connect(f.ctx)
	f.says(err, true, "virtual host")
}

func TestAFilterThatIsNotEchoedIsNeverIgnored(t *testing.T) {
	f, _ := onPeer(t, brokertest.PeerOptions{Refuse: map[string]string{"secret": "amqp:unauthorized-access"}})
	f.refused(&pb.Source{Name: "q", Selector: "a = 1"}, "unmatchedQueue")
	f.refused(&pb.Source{Name: "q", NoLocal: true}, "noLocal")
	f.refused(&pb.Source{Name: "secret"}, "permission")
	equal(t, "the host selects", f.open(&pb.Source{Name: "t", Topic: true, Selector: "a = 1"}).HostSelects(), true)
}

func TestAForcedDetachEndsOneConsumer(t *testing.T) {
	f, peer := onPeer(t, brokertest.PeerOptions{ChannelMax: 1})
	a, b := f.open(&pb.Source{Name: "a"}), f.open(&pb.Source{Name: "b"})
	f.open(&pb.Source{Name: "c"})
	equal(t, "sockets for three sessions", len(peer.Events("open")), 2)
	peer.Publish("a", brokertest.Texts("1")...)
	peer.Publish("b", brokertest.Texts("2")...)
	held := f.expect(a, "1")
	peer.Detach("a", "amqp:link:detach-forced", true)
	err := f.ended(a)
	f.says(err, failure.KindOf(err) != failure.Refusal, `queue "a"`)
	f.says(a.Accept(held...), true, "detach-forced")
	f.expect(b, "2")
	f.expect(f.open(&pb.Source{Name: "a"}), "1")
}

func TestAReclaimedDeliveryIsStillSettled(t *testing.T) {
	f, peer := onPeer(t, brokertest.PeerOptions{NoEcho: true})
	peer.Publish("q", brokertest.Texts("slow", "next")...)
	c := f.open(&pb.Source{Name: "q"})
	slow := f.expect(c, "slow")
	peer.Reclaim("q")
	f.ok(c.Accept(append(slow, f.expect(c, "next")...)...))
	peer.Await("accepted", 2)

	f.ok(c.Want(5), c.Stop(f.ctx))
	flows := peer.Events("flow")
	equal(t, "credit after a stop that was never echoed", flows[len(flows)-1].Credit, 0)
	peer.Publish("q", brokertest.Texts("again")...)
	f.expect(c, "again")
}

func TestAThousandSendsUseOneLink(t *testing.T) {
	f, peer := onPeer(t, brokertest.PeerOptions{Outcomes: map[string][]string{
		"q": {"amqp:link:detach-forced"},
	}})
	for _, body := range numbers(1000) {
		f.ok(f.send(&pb.Target{Name: "q"}, body)...)
	}
	equal(t, "messages", peer.Count("q"), 1000)
	equal(t, "open links", len(peer.Events("producer"))-len(peer.Await("end", 1)), 1)
}

func TestCachedLinksAreBounded(t *testing.T) {
	f, peer := onPeer(t, brokertest.PeerOptions{})
	for _, name := range numbers(140) {
		f.ok(f.send(&pb.Target{Name: name}, "x")...)
	}
	equal(t, "links closed", len(peer.Await("end", 12)), 12)
}

func TestRabbitMQ3OnlyListens(t *testing.T) {
	f, peer := onPeer(t, brokertest.PeerOptions{
		Product: brokertest.RabbitMQ, Version: "3.11.2", EchoFilters: true, NonClosingDetach: true,
		Refuse: map[string]string{"odd": "amqp:precondition-failed"},
	})
	source := &pb.Source{Name: "a/b c"}
	peer.Publish("a%2Fb c", brokertest.Texts("x")...)
	c := f.open(source)
	equal(t, "the address", peer.Events("consumer")[0].Address, "/amq/queue/a%2Fb c")
	f.ok(c.Accept(f.expect(c, "x")...))

	_, _, dlqErr := f.DeadLetterSource(f.ctx, source, "")
	for _, err := range []error{c.Drain(f.ctx), f.send(&pb.Target{Name: "q"}, "x")[0], dlqErr} {
		f.says(err, failure.KindOf(err) == failure.Refusal, "RabbitMQ 3.11.2")
	}
	f.refused(&pb.Source{Name: "t", Topic: true}, "RabbitMQ 3.11.2")
	f.refused(&pb.Source{Name: "q", Selector: "a = 1"}, "RabbitMQ 3.11.2")
	f.refused(&pb.Source{Name: "odd"}, "other settings")
	f.ok(c.Close(f.ctx))
	equal(t, "messages left", peer.Count("a%2Fb c"), 0)
}

func TestServiceBusLocksAreRenewed(t *testing.T) {
	f, peer := onPeer(t, brokertest.PeerOptions{Username: "policy", Password: "a+key/=", LockMs: 2000})
	peer.Publish("t/subscriptions/s", brokertest.Texts("held", "not yet received")...)
	c := f.open(&pb.Source{Name: "t", Topic: true, Subscription: "s"})
	f.ok(c.Want(2))
	held, err := c.Receive(f.ctx, 1, 0)
	f.ok(err)
	peer.Await("renewed", 2*4) // which takes longer than a lock lasts
	f.ok(c.Accept(append(held, f.expect(c, "not yet received")...)...), c.Close(f.ctx))
	equal(t, "expired locks", len(peer.Events("expired")), 0)
	equal(t, "messages left", peer.Count("t/subscriptions/s"), 0)
}

func TestServiceBusDeadLettersCarryTheReason(t *testing.T) {
	f, peer := onPeer(t, brokertest.PeerOptions{Username: "policy", Password: "key", LockMs: 60_000})
	source := &pb.Source{Name: "q"}
	peer.Publish("q", brokertest.Texts("bad")...)
	c := f.open(source)
	d := f.expect(c, "bad")[0]
	f.ok(c.Reject(d, "no good: "+strings.Repeat("é\xff", 350_000)), c.Accept(d))
	rejected := peer.Await("rejected", 1)[0]
	description := rejected.Info["DeadLetterErrorDescription"]
	equal(t, "the condition and reason", rejected.Condition+" "+rejected.Info["DeadLetterReason"], "com.microsoft:dead-letter Sluice")
	equal(t, "the text is clean and cut", strings.HasPrefix(description, "no good: é") && utf8.ValidString(description) && len(description) < 256, true)

	dlq, builtIn, err := f.DeadLetterSource(f.ctx, source, "")
	f.ok(err)
	equal(t, "built in", builtIn, true)
	f.expect(f.open(dlq), "bad")
	equal(t, "accepted", len(peer.Events("accepted")), 0)
}

func TestIDsKeepTheirTypeForAnIndependentClient(t *testing.T) {
	f, rabbit := onRabbit(t)
	in, out := rabbit.Queue("classic"), rabbit.Queue("classic")
	var sent []brokertest.Message
	for kind, value := range map[string]string{"string": "abc", "ulong": "42", "binary": "0aff", "uuid": "00112233-4455-6677-8899-aabbccddeeff"} {
		sent = append(sent, brokertest.Message{Data: []byte(kind), CorrelationID: brokertest.ID{Type: kind, Value: value}})
	}
	brokertest.RheaSend(t, brokertest.URL(t), "/queues/"+in, sent...)
	for _, d := range f.receive(f.open(&pb.Source{Name: in}), len(sent)) {
		f.ok(f.Send(f.ctx, &pb.Target{Name: out}, [][]byte{d.Raw})...)
	}
	for i, m := range brokertest.RheaRequest(t, brokertest.URL(t), "", nil, "/queues/"+out, len(sent)) {
		equal(t, string(m.Data), m.CorrelationID, sent[i].CorrelationID)
	}
}
