package deadletter_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/Azure/go-amqp"
	"github.com/hashicorp/go-hclog"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/broker/brokertest"
	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// fixture is a service's dead letter queue on the real broker.
type fixture struct {
	*deadletter.Queue
	t           *testing.T
	ctx         context.Context
	rabbit      *brokertest.Rabbit
	source, dlq string
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*brokertest.Patience)
	t.Cleanup(cancel)
	rabbit := brokertest.NewRabbit(t)
	name := rabbit.Queue("classic")
	queue := &deadletter.Queue{Client: connect(t, brokertest.URL(t)), Service: "orders", Source: &pb.Source{Name: name}}
	return &fixture{queue, t, ctx, rabbit, name, name + ".dlq"}
}

func connect(t *testing.T, url string) *broker.Client {
	client := broker.NewClient(broker.Config{URL: url}, "test", "test", hclog.NewNullLogger())
	t.Cleanup(client.Close)
	return client
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) consume(source *pb.Source) *broker.Consumer {
	f.t.Helper()
	consumer, err := f.Client.Consume(f.ctx, source, 1<<30)
	f.check(err)
	return consumer
}

func (f *fixture) receive(consumer *broker.Consumer, n int) (all []*broker.Delivery) {
	f.t.Helper()
	f.check(consumer.Want(n))
	for len(all) < n {
		some, err := consumer.Receive(f.ctx, n, 1<<30)
		f.check(err)
		all = append(all, some...)
	}
	return all
}

// fail dead-letters the next n messages of a source. Each is tracked by its place, and by whether that is odd.
func (f *fixture) fail(source *pb.Source, n int, reason string) {
	f.t.Helper()
	consumer := f.consume(source)
	deliveries := f.receive(consumer, n)
	var failures []deadletter.Failure
	for i, d := range deliveries {
		tracked := map[string]string{"n": strconv.Itoa(i), "odd": strconv.FormatBool(i%2 == 1)}
		failures = append(failures, deadletter.Failure{Delivery: d, Reason: reason, Attempts: 7, Tracked: tracked})
	}
	f.check(f.Put(f.ctx, consumer, failures))
	f.check(consumer.Accept(deliveries...))
	f.check(consumer.Close(f.ctx))
}

// fill makes n dead letters whose bodies count from 0.
func (f *fixture) fill(n int) {
	f.t.Helper()
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = strconv.Itoa(i)
	}
	f.rabbit.Publish(f.source, bodies...)
	f.fail(f.Source, n, "bad")
}

func (f *fixture) list(filter deadletter.Filter) (letters []deadletter.Letter) {
	f.t.Helper()
	f.check(f.List(f.ctx, filter, func(l deadletter.Letter) error {
		letters = append(letters, l)
		return nil
	}))
	return letters
}

func (f *fixture) only() deadletter.Letter {
	f.t.Helper()
	letters := f.list(deadletter.Filter{})
	if len(letters) != 1 {
		f.t.Fatalf("got %d letters, want 1", len(letters))
	}
	return letters[0]
}

func (f *fixture) resend(filter deadletter.Filter, want int) {
	f.t.Helper()
	if n, err := f.Resend(f.ctx, filter, nil); n != want || err != nil {
		f.t.Fatalf("resent %d (%v), want %d", n, err, want)
	}
}

func (f *fixture) decode(raw []byte) *amqp.Message {
	f.t.Helper()
	var m amqp.Message
	f.check(m.UnmarshalBinary(raw))
	return &m
}

func (f *fixture) bodies(letters []deadletter.Letter) (bodies []string) {
	f.t.Helper()
	for _, l := range letters {
		m, err := codec.Parse(l.Raw, 0)
		f.check(err)
		body, _, _, err := m.Body()
		f.check(err)
		bodies = append(bodies, string(body))
	}
	return bodies
}
