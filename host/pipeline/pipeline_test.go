package pipeline

import (
	"context"
	"errors"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// scripted is a plugin that answers for at most width messages of a call.
type scripted struct {
	width  int
	answer func(body string) *pb.Outcome
	seen   []string
	keys   []string
	sent   int // messages in all calls, answered or not
}

func (s *scripted) Name() string { return "scripted" }

func (s *scripted) Call(_ context.Context, b plugin.Batch) (outcomes []*pb.Outcome, _ error) {
	s.sent += len(b.Messages)
	for i, m := range b.Messages[:min(s.width, len(b.Messages))] {
		s.seen, s.keys = append(s.seen, string(m.Body)), append(s.keys, b.Metadata(i, pb.Key).Lookup(pb.MessageKey).Format())
		outcomes = append(outcomes, s.answer(string(m.Body)))
		if outcomes[i].Failure != nil {
			break
		}
	}
	return outcomes, nil
}

func gives(bodies ...string) *pb.Outcome {
	outcome := &pb.Outcome{}
	for _, body := range bodies {
		outcome.Messages = append(outcome.Messages, &pb.Message{Body: []byte(body)})
	}
	return outcome
}

func takes(string) *pb.Outcome { return gives() }

func newPipeline(stopping context.Context, converter *scripted, sinks ...*scripted) *Pipeline {
	p := &Pipeline{
		Service: &config.Service{PublicationRetries: 5, RetryInterval: 5 * time.Second},
		Monitor: &Monitor{Log: hclog.NewNullLogger(), Changed: func() {}}, Stopping: stopping,
	}
	if converter != nil {
		p.Chain = []*Stage{newStage(converter)}
	}
	for _, sink := range sinks {
		p.Sinks = append(p.Sinks, newStage(sink))
	}
	return p
}

func jobsOf(bodies ...string) []*Job {
	jobs := make([]*Job, len(bodies))
	for i, body := range bodies {
		jobs[i] = &Job{key: strconv.Itoa(i)}
		jobs[i].start(&pb.Message{Body: []byte(body), Type: pb.Type_TYPE_STRING})
	}
	return jobs
}

// However little a plugin answers for, each part arrives once, in order and with a key of its own.
func TestSplitsSkipsAndFailuresKeepOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bodies := rapid.SliceOf(rapid.SampledFrom([]string{"", "a", "b c", "d e f", "bad"})).Draw(t, "bodies")
		converter := &scripted{width: rapid.IntRange(1, 9).Draw(t, "converter"), answer: func(body string) *pb.Outcome {
			if body == "bad" {
				return &pb.Outcome{Failure: &pb.Failure{Reason: "no"}}
			}
			return gives(strings.Fields(body)...)
		}}
		sink := &scripted{width: rapid.IntRange(1, 9).Draw(t, "sink"), answer: takes}
		jobs := jobsOf(bodies...)
		if err := newPipeline(t.Context(), converter, sink).Process(t.Context(), jobs, Retry{}); err != nil {
			t.Fatal(err)
		}
		var want []string
		for i, body := range bodies {
			if (jobs[i].Failure() != nil) != (body == "bad") {
				t.Fatalf("%q ended with %v", body, jobs[i].Failure())
			} else if body != "bad" {
				want = append(want, strings.Fields(body)...)
			}
		}
		if slices.Sort(sink.keys); !slices.Equal(converter.seen, bodies) || !slices.Equal(sink.seen, want) || len(slices.Compact(sink.keys)) != len(want) {
			t.Fatalf("the converter saw %q, and the sink %q with keys %q", converter.seen, sink.seen, sink.keys)
		}
	})
}

func TestAPluginThatAnswersSinglyIsNotSentEverythingEachTime(t *testing.T) {
	sink := &scripted{width: 1, answer: takes}
	if err := newPipeline(t.Context(), nil, sink).Process(t.Context(), jobsOf(make([]string, 1000)...), Retry{}); err != nil || sink.sent > 3000 {
		t.Errorf("%d messages were sent for 1000: %v", sink.sent, err)
	}
}

func TestAnInflatingChainConvertsPartOfABatch(t *testing.T) {
	large := &pb.Outcome{Messages: []*pb.Message{{Body: make([]byte, convertedBytes/2+1)}}}
	p := newPipeline(t.Context(), &scripted{width: 1, answer: func(string) *pb.Outcome { return large }})
	if n, err := p.convert(t.Context(), jobsOf(make([]string, 100)...)); n != 2 || err != nil {
		t.Errorf("converted %d: %v", n, err)
	}
}

func TestARetryStartsAtTheSinkThatFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := &scripted{width: 9, answer: takes}
		second := &scripted{width: 9, answer: func(body string) *pb.Outcome {
			if body == "bad" {
				return &pb.Outcome{Failure: &pb.Failure{Reason: "no"}}
			}
			return gives()
		}}
		jobs, began := jobsOf("a", "bad", "c"), time.Now()
		err := newPipeline(t.Context(), nil, first, second).Process(t.Context(), jobs, Retry{Delays: []time.Duration{time.Second, 2 * time.Second}})
		got := []any{err, first.seen, second.seen, jobs[1].Failure().GetAttempts(), time.Since(began)}
		want := []any{nil, []string{"a", "bad", "c"}, []string{"a", "bad", "bad", "bad", "c"}, uint32(3), 3 * time.Second}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestAnOutageHoldsMessagesAndShowsAfterTheRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stopping, stop := context.WithCancel(t.Context())
		p := newPipeline(stopping, nil, &scripted{width: 9, answer: func(string) *pb.Outcome {
			return &pb.Outcome{Failure: &pb.Failure{Reason: "down", Passing: true}}
		}})
		jobs, done := jobsOf("a"), make(chan error)
		go func() { done <- p.Process(t.Context(), jobs, Retry{}) }()
		for _, wantLong := range []bool{false, true} {
			time.Sleep(20 * time.Second)
			if long, err := p.Monitor.Outage(); long != wantLong || err == nil {
				t.Errorf("got %v, %v; want long = %v", long, err, wantLong)
			}
		}
		stop()
		if err := <-done; !errors.Is(err, errStopping) || jobs[0].Failure() != nil {
			t.Errorf("got %v, and the failure %v", err, jobs[0].Failure())
		}
	})
}

func TestEndlessRetriesNeverRunOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stopping, stop := context.WithCancel(t.Context())
		defer stop()
		p := newPipeline(stopping, nil)
		p.Service.PublicationRetries = math.MaxInt32
		go func() { _ = p.hold(t.Context(), func() error { return errors.New("down") }) }()
		time.Sleep(time.Minute)
		if long, err := p.Monitor.Outage(); long || err == nil {
			t.Errorf("got %v, %v; want an outage that is not long yet", long, err)
		}
	})
}

func TestAnUnreadableMessageIsNotCalledEmpty(t *testing.T) {
	if got := Read([]byte("not AMQP"), "q", config.Default().Host.Limits).name(); got != "a message" {
		t.Errorf("got %q", got)
	}
}

func TestAClaimOfJSONDoesNotReachTheNextPlugin(t *testing.T) {
	p := part{message: &pb.Message{}}
	if p.become(&pb.Message{JsonDepth: 3}); p.checked != 3 || p.message.JsonDepth != 0 {
		t.Errorf("the part has %d and its message %d", p.checked, p.message.JsonDepth)
	}
	if p.become(&pb.Message{}); p.checked != 0 {
		t.Error("the claim outlived its body")
	}
}
