package pipeline

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/host/topic"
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

func splits(body string) *pb.Outcome { return gives(strings.Fields(body)...) }

// refuses takes every body but those named.
func refuses(bodies ...string) func(string) *pb.Outcome {
	return func(body string) *pb.Outcome {
		if slices.Contains(bodies, body) {
			return &pb.Outcome{Failure: &pb.Failure{Reason: "no"}}
		}
		return gives()
	}
}

func newPipeline(converter *scripted, sinks ...*scripted) *Pipeline {
	p := &Pipeline{Service: "orders", LargestJob: math.MaxInt}
	if converter != nil {
		p.Chain = []*Stage{NewStage(converter)}
	}
	for i, sink := range sinks {
		p.Sinks, p.Outputs = append(p.Sinks, NewStage(sink)), append(p.Outputs, strconv.Itoa(i))
	}
	return p
}

// finish takes jobs through p, and tries again at once whatever is blocked.
func finish(p *Pipeline, jobs []*Job, rules Rules) {
	for _, step := range []func([]*Job) int{
		func(jobs []*Job) int { return p.Convert(context.Background(), jobs, rules, math.MaxInt) },
		func(jobs []*Job) int { return p.Deliver(context.Background(), jobs, rules) },
	} {
		for rest := jobs; len(rest) > 0; {
			if rest = rest[step(rest):]; len(rest) > 0 {
				rest[0].Retry()
			}
		}
	}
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
			return splits(body)
		}}
		sink := &scripted{width: rapid.IntRange(1, 9).Draw(t, "sink"), answer: takes}
		jobs := jobsOf(bodies...)
		finish(newPipeline(converter, sink), jobs, Rules{})
		var want []string
		for i, body := range bodies {
			if _, err := jobs[i].Failure(); (err != nil) != (body == "bad") {
				t.Fatalf("%q ended with %v", body, err)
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
	if finish(newPipeline(nil, sink), jobsOf(make([]string, 1000)...), Rules{}); len(sink.seen) != 1000 || sink.sent > 3000 {
		t.Errorf("%d messages were sent for %d", sink.sent, len(sink.seen))
	}
}

func TestARetryStartsAtTheSinkThatFailed(t *testing.T) {
	first, second, jobs := &scripted{width: 9, answer: takes}, &scripted{width: 9, answer: refuses("bad")}, jobsOf("a", "bad", "c")
	finish(newPipeline(nil, first, second), jobs, Rules{TryAgain: func(_ failure.Kind, attempts int) bool { return attempts < 3 }})
	attempts, _ := jobs[1].Failure()
	got, want := []any{first.seen, second.seen, attempts}, []any{[]string{"a", "bad", "c"}, []string{"a", "bad", "bad", "bad", "c"}, 3}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAFailureNamesItsParts(t *testing.T) {
	for body, want := range map[string]string{"x": "no", "a x b": "part 2 of 3: no", "x a x": "parts 1, 3 of 3; the first: no"} {
		jobs := jobsOf(body)
		finish(newPipeline(&scripted{width: 9, answer: splits}, &scripted{width: 9, answer: refuses("x")}), jobs, Rules{})
		if _, err := jobs[0].Failure(); err == nil || err.Error() != want {
			t.Errorf("%q: got %v, want %q", body, err, want)
		}
	}
}

func TestEndlessUncertainFailuresAreAnOutage(t *testing.T) {
	p := newPipeline(nil, &scripted{width: 1, answer: func(string) *pb.Outcome { return &pb.Outcome{Failure: &pb.Failure{Reason: "500", Uncertain: true}} }})
	jobs, blamed := jobsOf(make([]string, 2*mostUncertain)...), 0
	p.Convert(t.Context(), jobs, Rules{}, 1)
	for p.Deliver(t.Context(), jobs[blamed:], Rules{}) == 1 {
		blamed++
	}
	if _, err := jobs[blamed].Blocked(); blamed != mostUncertain || err == nil || failure.KindOf(err) != failure.Outage {
		t.Errorf("%d were blamed, and the next has %v", blamed, err)
	}
}

// Whichever parts each sink has refused, a second delivery with the first one's progress gives each what it lacks.
func TestProgressRepeatsNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parts := rapid.SliceOfNDistinct(rapid.StringMatching("[a-z]"), 1, 12, rapid.ID).Draw(t, "parts")
		sinks := make([]*scripted, rapid.IntRange(1, 3).Draw(t, "sinks"))
		took := make([][]string, len(sinks))
		mended := false
		for i := range sinks {
			refused := rapid.SliceOf(rapid.SampledFrom(parts)).Draw(t, "refused")
			sinks[i] = &scripted{width: 5, answer: func(body string) *pb.Outcome {
				if !mended && slices.Contains(refused, body) {
					return refuses(body)(body)
				}
				took[i] = append(took[i], body)
				return gives()
			}}
		}
		p, jobs := newPipeline(&scripted{width: 1, answer: splits}, sinks...), jobsOf(strings.Join(parts, " "), strings.Join(parts, " "))
		finish(p, jobs[:1], Rules{})
		text, _ := json.Marshal(p.Progress(jobs[0], true))
		mended = true
		jobs[1].Resume(ParseProgress(string(text)))
		finish(p, jobs[1:], Rules{})
		for i := range took {
			if slices.Sort(took[i]); !slices.Equal(took[i], slices.Sorted(slices.Values(parts))) {
				t.Fatalf("sink %d took %q after %s", i, took[i], text)
			}
		}
	})
}

// A dead letter's progress is text that anyone may have written. Whatever it says, the job finishes.
func FuzzProgress(f *testing.F) {
	f.Add(`{"service":"orders","outputs":["0","1"],"parts":[[1,2],[2,1]],"results":{"0":""}}`)
	f.Add(`{"service":"orders","outputs":["0"],"parts":[[9223372036854775807,1],[-1,-1]]}`)
	f.Fuzz(func(t *testing.T, text string) {
		sink, jobs := &scripted{width: 9, answer: takes}, jobsOf("a b c")
		jobs[0].Resume(ParseProgress(text))
		finish(newPipeline(&scripted{width: 1, answer: splits}, sink, sink), jobs, Rules{Results: true})
		if jobs[0].Failed() || len(sink.seen) > 6 {
			t.Errorf("the sinks saw %q", sink.seen)
		}
	})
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

// recorded is a topic store that takes everything.
type recorded []string

func (r *recorded) PaysPerCommit() bool { return false }

func (r *recorded) Publish(_ context.Context, updates []topic.Update) (int, error) {
	for _, u := range updates {
		*r = append(*r, fmt.Sprint(u.Path, " ", u.Remove, " ", string(u.Value)))
	}
	return len(updates), nil
}

func TestARemovalPassesLaterConvertersAndSinksBy(t *testing.T) {
	removes := func(body string) *pb.Outcome {
		outcome := splits(body)
		for _, m := range outcome.Messages {
			if m.Topic = "t"; string(m.Body) == "-" {
				m.Body, m.RemoveTopic = nil, true
			}
		}
		return outcome
	}
	later, sink, topics := &scripted{width: 1, answer: removes}, &scripted{width: 9, answer: takes}, &recorded{}
	p := newPipeline(&scripted{width: 9, answer: removes}, sink)
	p.Chain, p.Template = append(p.Chain, NewStage(later)), &pb.Template{}

	jobs := jobsOf("-")
	finish(p, jobs, Rules{})
	if _, err := jobs[0].Failure(); err == nil || !strings.Contains(err.Error(), "publishes no topics") {
		t.Errorf("without topics: %v", err)
	}

	p.Topics, p.Outputs = topics, append([]string{"topic"}, p.Outputs...)
	finish(p, jobsOf("a - b", "-", "c"), Rules{})
	values := []string{"a", "b", "c"}
	if !slices.Equal(*topics, recorded{"t false a", "t true ", "t false b", "t true ", "t false c"}) || !slices.Equal(later.seen, values) || !slices.Equal(sink.seen, values) {
		t.Errorf("the topics got %q, the later converter %q and the sink %q", *topics, later.seen, sink.seen)
	}
}
