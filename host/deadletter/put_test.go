package deadletter_test

import (
	"bytes"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/broker/brokertest"
	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestRoundTrip(t *testing.T) {
	f := newFixture(t)
	address, err := url.Parse(brokertest.URL(t))
	f.check(err)
	sent := &amqp.Message{
		Header:      &amqp.MessageHeader{Priority: 7, TTL: time.Hour},
		Annotations: amqp.Annotations{"x-mine": "kept", "x-sluice-wrapped": true, "x-sluice-origin": "forged"},
		Properties: &amqp.MessageProperties{
			MessageID: amqp.UUID{1}, UserID: []byte(address.User.Username()),
			AbsoluteExpiryTime: new(time.UnixMilli(time.Now().Add(time.Hour).UnixMilli())),
		},
		ApplicationProperties: map[string]any{"n": int16(1)},
		Data:                  [][]byte{[]byte("a"), []byte("b")},
	}
	f.rabbit.Send(f.source, sent)
	f.fail(f.Source, 1, "no\ngood \xff"+strings.Repeat("é", 1<<19))

	l := f.only()
	if !strings.HasPrefix(l.Reason, "no good é") || len(l.Reason) > 1024 || !utf8.ValidString(l.Reason) {
		t.Errorf("the reason is %q", l.Reason)
	}
	if l.Origin != f.source || l.Service != "orders" || l.Attempts != 7 || l.Time.IsZero() || l.Tracked["n"] != "0" || l.ID != f.only().ID {
		t.Errorf("the letter is %+v", l)
	}
	if m := f.decode(l.Raw); !m.Header.Durable || m.Header.TTL != 0 || m.Properties.UserID != nil || m.Properties.AbsoluteExpiryTime != nil {
		t.Errorf("the copy has %+v and %+v", m.Header, m.Properties)
	}

	f.resend(deadletter.Filter{}, 1)
	got := f.rabbit.Take(f.source, 1)[0]
	got.Header.FirstAcquirer = false
	for _, pair := range [][2]any{
		{got.Header, sent.Header}, {got.Properties, sent.Properties}, {got.ApplicationProperties, sent.ApplicationProperties},
		{got.Data, sent.Data}, {got.Annotations["x-mine"], "kept"}, {got.Annotations["x-sluice-reason"], nil},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("%+v came back as %+v", pair[1], pair[0])
		}
	}
	f.rabbit.AwaitCount(f.dlq, 0)
}

// put dead-letters bytes that this broker would not have delivered itself.
func (f *fixture) put(m *amqp.Message) {
	f.t.Helper()
	raw, err := m.MarshalBinary()
	f.check(err)
	f.check(f.Put(f.ctx, nil, []deadletter.Failure{{Delivery: &broker.Delivery{Raw: raw}}}))
}

func TestResendLeavesOutWhatTheBrokerWouldNotTake(t *testing.T) {
	f := newFixture(t)
	f.put(&amqp.Message{Value: "first"})
	for range 2 {
		f.put(&amqp.Message{Value: "other", Properties: &amqp.MessageProperties{UserID: []byte("ann"), AbsoluteExpiryTime: new(time.UnixMilli(1))}})
	}
	f.resend(deadletter.Filter{}, 3)
	got := f.rabbit.Take(f.source, 3)
	for _, m := range got[1:] {
		if m.Properties != nil || !reflect.DeepEqual(m.Annotations["x-sluice-user-id"], []byte("ann")) || m.Annotations["x-sluice-expiry"] == nil {
			t.Errorf("got %+v with %v", m.Properties, m.Annotations)
		}
	}
}

func TestCopiesReachNoOtherQueue(t *testing.T) {
	f := newFixture(t)
	other := f.rabbit.Queue("classic")
	f.rabbit.Send(f.source, &amqp.Message{Value: "a", Annotations: amqp.Annotations{"x-cc": []any{other}}})
	f.fail(f.Source, 1, "bad")
	f.resend(deadletter.Filter{}, 1)
	if n := f.rabbit.Count(other); n != 1 {
		t.Errorf("the other queue has %d messages, want the producer's one", n)
	}
}

func TestMalformedMessageIsWrapped(t *testing.T) {
	f := newFixture(t)
	// An array of 65,535 nulls, which the codec refuses and RabbitMQ passes on.
	nulls := []byte{0, 0x53, 0x77, 0xf0, 0, 0, 0, 5, 0, 0, 0xff, 0xff, 0x40}
	f.check(f.Put(f.ctx, nil, []deadletter.Failure{{Delivery: &broker.Delivery{Raw: nulls[:8]}}}))
	if l := f.only(); !bytes.Equal(l.Raw, nulls[:8]) || l.Size != 8 {
		t.Errorf("the letter holds %x", l.Raw)
	}
	if m := f.rabbit.Take(f.dlq, 1)[0]; !bytes.Equal(m.GetData(), nulls[:8]) || !m.Header.Durable {
		t.Errorf("the wrapper is %+v", m)
	}

	f.check(f.Put(f.ctx, nil, []deadletter.Failure{{Delivery: &broker.Delivery{Raw: nulls}}}))
	f.resend(deadletter.Filter{}, 1)
	if got := f.receive(f.consume(f.Source), 1)[0].Raw; !bytes.HasSuffix(got, nulls) || bytes.Contains(got, []byte("x-sluice")) {
		t.Errorf("it was resent as %q", got)
	}
}

func TestPartsAreLettersOfTheirOwn(t *testing.T) {
	f := newFixture(t)
	whole := &broker.Delivery{}
	var failures []deadletter.Failure
	for _, body := range []string{"a", "b"} {
		part, err := codec.Encode(&pb.Message{Body: []byte(body)})
		f.check(err)
		failures = append(failures, deadletter.Failure{Delivery: whole, Part: part})
	}
	f.check(f.Put(f.ctx, nil, failures))
	if letters := f.list(deadletter.Filter{}); !slices.Equal(f.bodies(letters), []string{"a", "b"}) || letters[0].ID == letters[1].ID {
		t.Errorf("got %+v", letters)
	}
}

func TestFailingAgainGoesToTheEnd(t *testing.T) {
	f := newFixture(t)
	f.rabbit.Send(f.source, &amqp.Message{Value: "a", Header: &amqp.MessageHeader{TTL: time.Hour}}, &amqp.Message{Value: "b"})
	f.fail(f.Source, 2, "first")
	before := f.list(deadletter.Filter{})[0]

	f.Service, f.Source.DeadLetters = "repairs", true
	source, err := f.Consumable(f.ctx)
	f.check(err)
	f.fail(source, 1, "second")
	letters := f.list(deadletter.Filter{})
	if !slices.Equal(f.bodies(letters), []string{"b", "a"}) {
		t.Fatalf("got %v", f.bodies(letters))
	}
	if l := letters[1]; l.ID != before.ID || l.Origin != f.source || l.Service != "orders" || l.Reason != "second" || l.Attempts != 14 {
		t.Errorf("got %+v", l)
	}
	f.resend(deadletter.Filter{IDs: []string{before.ID}}, 1)
	if m := f.rabbit.Take(f.source, 1)[0]; m.Header.TTL != time.Hour {
		t.Errorf("the TTL is %v", m.Header.TTL)
	}
}

func TestPutFailsUntilAllAreStoredAndRepeatsNone(t *testing.T) {
	f := newFixture(t)
	const limit = 16 << 20
	var failures []deadletter.Failure
	for _, size := range []int{1, limit - 50, limit} {
		raw, err := codec.Encode(&pb.Message{Body: make([]byte, size)})
		f.check(err)
		failures = append(failures, deadletter.Failure{Delivery: &broker.Delivery{Raw: raw}, Reason: "bad"})
	}
	for range 2 {
		if err := f.Put(f.ctx, nil, failures); err == nil || !strings.Contains(err.Error(), "raise the broker's limit") {
			t.Errorf("got the error %v", err)
		}
	}
	if n := f.rabbit.Count(f.dlq); n != 2 {
		t.Errorf("the queue has %d letters, want the two that fit", n)
	}
}

func TestPutFailsOnAFullQueue(t *testing.T) {
	f := newFixture(t)
	f.rabbit.Declare(f.dlq, map[string]any{"x-max-length": int32(0), "x-overflow": "reject-publish"})
	if err := f.Put(f.ctx, nil, []deadletter.Failure{{Delivery: &broker.Delivery{Raw: []byte{1}}}}); err == nil || !strings.Contains(err.Error(), f.dlq) {
		t.Errorf("got the error %v", err)
	}
}
