package sdk_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

// failingService is a service that gives up at the first message that reaches it.
type failingService struct{}

func (failingService) Plan() *sdk.Plan { return &sdk.Plan{Source: &sdk.Source{Name: "q"}} }

func (q failingService) Run(_ context.Context, host *sdk.Host) error {
	consumer, err := host.Open(q.Plan().Source)
	if err != nil {
		return err
	}
	options := sdk.ExecuteOptions{Executions: 1, Process: sdk.ProcessOptions{Settle: true}, OwnMediaType: "text/own"}
	return consumer.Execute(options, func(d *sdk.Delivery) error { return errors.New("got " + string(d.Message.Body)) })
}

func TestExecuteHandsOverOnlyWhatIsAskedForAndEndsWithItsHandlersError(t *testing.T) {
	run := sdktest.New(t, sdk.NewService("Q", func(context.Context, struct{}) (failingService, error) { return failingService{}, nil }), "").Start()
	fates := run.Deliver(sdktest.Text("a"), sdktest.Message{Body: "b", ContentType: "Text/Own; v=1"})
	if len(fates[0].Processed) != 1 || !fates[1].Released {
		t.Errorf("got %+v", fates)
	}
	if err := run.Stop(); err == nil || !strings.Contains(err.Error(), "got b") {
		t.Errorf("got %v", err)
	}
}

// answeringService replies to each word of a request, and to an error with its text.
type answeringService struct{ before func() }

func (answeringService) Plan() *sdk.Plan { return &sdk.Plan{Source: &sdk.Source{Name: "q"}} }

func (a answeringService) Run(_ context.Context, host *sdk.Host) error {
	consumer, err := host.Open(a.Plan().Source)
	if err != nil {
		return err
	}
	return consumer.Answer(sdk.ExecuteOptions{Executions: 10, Process: sdk.ProcessOptions{Results: true}}, func(d *sdk.Delivery) sdk.Reply {
		a.before()
		reply, text := sdk.Reply{Target: &sdk.Target{Name: "back"}}, string(d.Results[0].Body)
		if rest, failed := strings.CutPrefix(text, "fail"); failed {
			d.Err, text = errors.New("failed"), rest
		}
		for word := range strings.FieldsSeq(text) {
			if word == "panic" {
				panic("as told")
			}
			reply.Messages = append(reply.Messages, &sdk.Message{Body: []byte(word), Type: sdk.String})
		}
		return reply
	})
}

func answering(t *testing.T, before func()) *sdktest.Instance {
	return sdktest.New(t, sdk.NewService("A", func(context.Context, struct{}) (answeringService, error) { return answeringService{before}, nil }), "")
}

func TestAnAnswerDecidesItsRequestsFate(t *testing.T) {
	for _, c := range []struct {
		request, sent, err string
		answered           bool
	}{
		{request: "a b", sent: "a b"},
		{request: ""},
		{request: "fail sorry", sent: "sorry", err: "failed", answered: true},
		{request: "fail", err: "failed"},
		{request: "a refused", sent: "a", err: "the reply cannot be delivered: no"},
		{request: "fail refused", err: "failed\nthe reply cannot be delivered: no"},
		{request: "a busy", sent: "a busy"},
		{request: "a panic", err: "panic: as told"},
	} {
		in, outages := answering(t, func() {}), 25
		in.Broker = func(s sdktest.Sent) error {
			if s.Message.Body == "busy" && outages > 0 {
				outages--
				return sdk.Passing(errors.New("later"))
			}
			return map[string]error{"refused": errors.New("no")}[s.Message.Body]
		}
		fate := in.Start().Deliver(sdktest.Text(c.request))[0]
		var sent []string
		for _, s := range in.Sent() {
			sent = append(sent, s.Message.Body)
		}
		if strings.Join(sent, " ") != c.sent || fmt.Sprint(fate.Err) != cmp.Or(c.err, "<nil>") || fate.Answered != c.answered || fate.Released {
			t.Errorf("%q: got %+v after %q", c.request, fate, sent)
		}
	}
}

func TestRequestsThatAreReadyTogetherAreAnsweredInOneCall(t *testing.T) {
	var in *sdktest.Instance
	var sentBefore []int
	in = answering(t, func() { sentBefore = append(sentBefore, len(in.Sent())) })
	in.Start().Deliver(slices.Repeat([]sdktest.Message{sdktest.Text("a")}, 12)...)
	if want := append(make([]int, 10), 10, 10); !slices.Equal(sentBefore, want) || len(in.Sent()) != 12 {
		t.Errorf("replies sent before each was made: got %v, want %v", sentBefore, want)
	}
}

func TestAStopDuringAReplysOutageReturnsItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := answering(t, func() {})
		in.Broker = func(sdktest.Sent) error { return sdk.Passing(errors.New("later")) }
		wait, run := in.Enqueue(sdktest.Text("a")), in.Start()
		time.Sleep(time.Second)
		if err, fate := run.Stop(), wait(run)[0]; err != nil || !fate.Released || fate.Err != nil {
			t.Errorf("got %v and %+v", err, fate)
		}
	})
}
