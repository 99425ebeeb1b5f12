package broker_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"
	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/broker/brokertest"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a Client whose calls fail the test.
type fixture struct {
	*broker.Client
	t   testing.TB
	ctx context.Context
}

func connect(t testing.TB, url string) fixture { return configure(t, broker.Config{URL: url}) }

func configure(t testing.TB, config broker.Config) fixture {
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
	t.Cleanup(cancel)
	f := fixture{broker.NewClient(config, "gw", "test", hclog.NewNullLogger()), t, ctx}
	t.Cleanup(f.Close)
	return f
}

func (f fixture) ok(errs ...error) {
	f.t.Helper()
	for _, err := range errs {
		if err != nil {
			f.t.Fatal(err)
		}
	}
}

func (f fixture) open(source *pb.Source) *broker.Consumer {
	f.t.Helper()
	c, err := f.Consume(f.ctx, source, 8<<20)
	f.ok(err)
	return c
}

func (f fixture) refused(source *pb.Source, words string) {
	f.t.Helper()
	_, err := f.Consume(f.ctx, source, 0)
	f.fails(err, failure.Refusal, words)
}

func (f fixture) fails(err error, kind failure.Kind, words string) {
	f.t.Helper()
	f.says(err, failure.KindOf(err) == kind, words)
}

func (f fixture) says(err error, rightKind bool, words string) {
	f.t.Helper()
	if err == nil || !rightKind || !strings.Contains(err.Error(), words) {
		f.t.Fatalf("got %v (right kind: %t), want an error with %q", err, rightKind, words)
	}
}

func (f fixture) receive(c *broker.Consumer, n int) (ds []*broker.Delivery) {
	f.t.Helper()
	f.ok(c.Want(n))
	for len(ds) < n {
		batch, err := c.Receive(f.ctx, n-len(ds), 0)
		f.ok(err)
		ds = append(ds, batch...)
	}
	return ds
}

// expect receives these bodies next, and leaves them unsettled.
func (f fixture) expect(c *broker.Consumer, want ...string) []*broker.Delivery {
	f.t.Helper()
	ds := f.receive(c, len(want))
	var got []string
	for _, d := range ds {
		var m amqp.Message
		f.ok(m.UnmarshalBinary(d.Raw))
		text, _ := m.Value.(string)
		got = append(got, text+string(m.GetData()))
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("received %.40q, want %.40q", got, want)
	}
	return ds
}

// poll gives the number of messages that a drain brings.
func (f fixture) poll(c *broker.Consumer, n int) int {
	f.t.Helper()
	f.ok(c.Want(n), c.Drain(f.ctx))
	return c.Arrived()
}

func (f fixture) encode(m *amqp.Message) []byte {
	raw, err := m.MarshalBinary()
	f.ok(err)
	return raw
}

func (f fixture) send(target *pb.Target, bodies ...string) []error {
	var raws [][]byte
	for _, body := range bodies {
		raws = append(raws, f.encode(&amqp.Message{Value: body}))
	}
	return f.Send(f.ctx, target, raws)
}

func (f fixture) ended(c *broker.Consumer) error {
	f.t.Helper()
	select {
	case <-c.Done():
	case <-f.ctx.Done():
		f.t.Fatal("the consumer lives on")
	}
	return c.Err()
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func numbers(n int) (texts []string) {
	for i := range n {
		texts = append(texts, strconv.Itoa(i))
	}
	return texts
}
