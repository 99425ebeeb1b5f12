package deadletter_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/host/jms"
	"github.com/sluice-gateway/sluice/proto/pb"
)

var odd = map[string]string{"odd": "true"}

func TestFilters(t *testing.T) {
	f := newFixture(t)
	if letters := f.list(deadletter.Filter{}); letters != nil {
		t.Errorf("a new queue has %v", letters)
	}
	f.fill(6)
	all := f.list(deadletter.Filter{})
	for want, filter := range map[string]deadletter.Filter{
		"0 1 2 3 4 5": {},
		"0 1":         {Limit: 2},
		"1 3":         {Tracked: odd, Limit: 2},
		"2 5":         {IDs: []string{all[5].ID, all[2].ID, "unknown"}},
		"5":           {IDs: []string{all[5].ID, all[2].ID}, Tracked: odd},
	} {
		if got := f.bodies(f.list(filter)); !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%+v gives %v, want %s", filter, got, want)
		}
	}
	var last [2]int
	if n, err := f.Delete(f.ctx, deadletter.Filter{Tracked: odd}, func(done, total int) { last = [2]int{done, total} }); n != 3 || err != nil || last != [2]int{3, 3} {
		t.Errorf("deleted %d (%v), and last reported %v", n, err, last)
	}
	f.resend(deadletter.Filter{Limit: 1}, 1)
	if got := f.bodies(f.list(deadletter.Filter{})); !slices.Equal(got, []string{"2", "4"}) || f.rabbit.Count(f.source) != 1 {
		t.Errorf("%v are left", got)
	}
}

func TestLooksAtOnceEachSeeEverything(t *testing.T) {
	f := newFixture(t)
	f.fill(700)
	var looks sync.WaitGroup
	for range 2 {
		looks.Go(func() {
			var n int
			if err := f.List(f.ctx, deadletter.Filter{}, func(deadletter.Letter) error { n++; return nil }); n != 700 || err != nil {
				t.Errorf("saw %d (%v)", n, err)
			}
		})
	}
	looks.Wait()
}

func TestInterruptedResendNeitherLosesNorRepeats(t *testing.T) {
	f := newFixture(t)
	f.fill(100)
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	n, err := f.Resend(ctx, deadletter.Filter{}, func(done, total int) {
		if done > 10 && total == 100 {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) || n == 100 {
		t.Fatalf("resent %d (%v)", n, err)
	}
	f.resend(deadletter.Filter{}, 100-n)
	if n := f.rabbit.Count(f.source); n != 100 {
		t.Errorf("%d arrived", n)
	}
}

func TestResendOverACutConnectionLosesNothing(t *testing.T) {
	f := newFixture(t)
	f.fill(100)
	proxy := brokertest.NewProxy(t, brokertest.URL(t))
	cut := *f.Queue
	cut.Client = connect(t, proxy.URL)
	if n, err := cut.Resend(f.ctx, deadletter.Filter{}, func(done, _ int) {
		if done > 10 {
			proxy.Cut()
		}
	}); err == nil {
		t.Errorf("resent %d without an error", n)
	}
	brokertest.Eventually(t, "every letter to be in one queue or the other", func() bool { return f.rabbit.Count(f.source)+f.rabbit.Count(f.dlq) >= 100 })
}

func TestResendEndsThoughLettersComeBack(t *testing.T) {
	f := newFixture(t)
	f.fill(10)
	var failed int
	n, err := f.Resend(f.ctx, deadletter.Filter{}, func(done, _ int) {
		if done > failed {
			f.fail(f.Source, done-failed, "still bad")
			failed = done
		}
	})
	if n != 10 || err != nil || len(f.list(deadletter.Filter{})) != 10 {
		t.Errorf("resent %d (%v)", n, err)
	}
}

func TestResendToAMissingQueueKeepsTheLetters(t *testing.T) {
	f := newFixture(t)
	f.fill(2)
	f.rabbit.Delete(f.source)
	if n, err := f.Resend(f.ctx, deadletter.Filter{}, nil); n != 0 || err == nil || !strings.Contains(err.Error(), "2 of the dead letters") {
		t.Errorf("resent %d (%v)", n, err)
	}
	f.rabbit.AwaitCount(f.dlq, 2)
}

func TestForeignLetters(t *testing.T) {
	f := newFixture(t)
	f.rabbit.Declare(f.dlq, nil)
	f.rabbit.Publish(f.dlq, "a", "b", "b")
	first, second := f.list(deadletter.Filter{}), f.list(deadletter.Filter{})
	if first[0].ID != second[0].ID || first[0].ID == first[1].ID {
		t.Errorf("the ids are %+v, then %+v", first, second)
	}
	f.resend(deadletter.Filter{IDs: []string{first[1].ID}}, 2)
	if got := f.only(); got.ID != first[0].ID {
		t.Errorf("%+v is left", got)
	}
}

func TestSharedQueueKeepsSourcesApart(t *testing.T) {
	f := newFixture(t)
	f.fill(1)
	f.Service, f.Source, f.Name = "other", &pb.Source{Name: f.rabbit.Queue("classic")}, f.dlq
	f.resend(deadletter.Filter{}, 0)
	f.rabbit.AwaitCount(f.dlq, 1)
}

func TestLookingIsRefusedUnderADeliveryLimit(t *testing.T) {
	f := newFixture(t)
	f.Name = f.rabbit.Queue("quorum")
	f.fill(2)
	if err := f.List(f.ctx, deadletter.Filter{}, nil); !errors.Is(err, deadletter.ErrRefused) {
		t.Errorf("looking gives %v", err)
	}
	if _, err := f.Delete(f.ctx, deadletter.Filter{Tracked: odd}, nil); !errors.Is(err, deadletter.ErrRefused) {
		t.Errorf("choosing gives %v", err)
	}
	f.resend(deadletter.Filter{}, 2)
}

func (f *fixture) subscription(topic string, durable bool) *pb.Source {
	source := &pb.Source{Name: topic + ".#", Topic: true, Durable: durable, Subscription: brokertest.Name("s")}
	dlq, _, err := f.Client.DeadLetterSource(f.ctx, source, "")
	f.check(err)
	f.t.Cleanup(func() {
		f.rabbit.Delete(dlq.Name)
		f.rabbit.Delete(strings.TrimSuffix(dlq.Name, ".dlq"))
	})
	return source
}

func TestResendReachesOnlyItsSubscription(t *testing.T) {
	f := newFixture(t)
	topic := brokertest.Name("t")
	mine, other := f.subscription(topic, true), f.subscription(topic, true)
	for _, source := range []*pb.Source{mine, other} {
		f.check(f.consume(source).Close(f.ctx))
	}
	f.rabbit.PublishTopic(topic+".eu", "a")
	f.Source = mine
	for range 2 {
		f.fail(mine, 1, "bad")
		f.resend(deadletter.Filter{}, 1)
	}
	parsed, err := codec.Parse(f.receive(f.consume(mine), 1)[0].Raw, 0)
	f.check(err)
	m := jms.Message{Message: parsed}
	if key, again := m.Lookup("routingKey").Format(), m.Lookup("JMSRedelivered").GetBoolean(); key != topic+".eu" || again {
		t.Errorf("the routing key is now %q, and JMSRedelivered %v", key, again)
	}
	if info, err := f.Client.Inspect(f.ctx, other); err != nil || info.Messages != 1 {
		t.Errorf("the other subscription has %d messages (%v)", info.Messages, err)
	}
}

func TestResendIsRefusedForAPassingSubscriptionThatIsNotOpen(t *testing.T) {
	f := newFixture(t)
	f.Source = f.subscription(brokertest.Name("t"), false)
	if _, err := f.Resend(f.ctx, deadletter.Filter{}, nil); !errors.Is(err, deadletter.ErrRefused) {
		t.Errorf("got %v", err)
	}
}
