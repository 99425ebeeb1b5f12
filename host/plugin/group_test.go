package plugin

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestBadMessagesFailAlone(t *testing.T) {
	r := newRig(t).open()
	large := strings.Repeat("x", 8<<20)
	r.expect(r.through(r.puppet(), "a", "panic", "untyped", large), "a", "!puppet: panic: as told", "!puppet: it gave a message without", large)
	if restarts := r.status().Restarts; restarts != 0 {
		t.Errorf("%d restarts", restarts)
	}
}

func TestBadPartsStandInTheirPlace(t *testing.T) {
	g := &Group{kind: pb.Kind_KIND_CONVERTER, instances: []*Instance{{use: Use{Name: "c"}}}}
	outcome := &pb.Outcome{Messages: []*pb.Message{
		{Type: pb.Type_TYPE_JSON}, {Failure: &pb.Failure{Passing: true, Uncertain: true, RetryAfterMs: 1}}, {Type: pb.Type_TYPE_STRING},
	}}
	g.vet(outcome, pb.Type_TYPE_JSON)
	want := &pb.Outcome{Messages: []*pb.Message{
		{Type: pb.Type_TYPE_JSON},
		{Failure: &pb.Failure{Reason: "c: it failed, and gave no reason"}},
		{Type: pb.Type_TYPE_STRING, Failure: &pb.Failure{Reason: "c: it declares that it produces JSON, and gave STRING"}},
	}}
	if !proto.Equal(outcome, want) {
		t.Errorf("got %v", outcome)
	}
}

func TestAnswersKeepToTheBytesAskedFor(t *testing.T) {
	r := newRig(t).open()
	stage := r.puppet()
	b := batchOf("1", "2", "3", "4")
	b.AnswerBytes = 2 * pb.PartBytes
	if outcomes := must(stage.Call(t.Context(), b)); len(outcomes) != 2 {
		t.Errorf("got %d outcomes", len(outcomes))
	}
	if outcomes := must(stage.isolate(t.Context(), b, true)); len(outcomes) != 2 {
		t.Errorf("one at a time, got %d outcomes", len(outcomes))
	}
}

func TestRefusedParameters(t *testing.T) {
	r := newRig(t).open()
	for parameters, want := range map[string]string{`{"suffix":"no"}`: "will not do", `{"exit":true}`: "status 7"} {
		_, err := r.Use(t.Context(), converter("puppet", parameters))
		if refusal, ok := errors.AsType[*Refusal](err); !ok || !strings.Contains(refusal.Reason, want) {
			t.Errorf("%s: got %v", parameters, err)
		}
	}
}

func TestOnlyTheMetadataThatIsReadTravels(t *testing.T) {
	r := newRig(t).open()
	stage := r.puppet()
	whole := &pb.Metadata{
		Properties: map[string]*pb.Value{"region": pb.Text("eu")}, Annotations: map[string]*pb.Value{"x-a": pb.Text("b")},
		Headers: map[string]*pb.Value{"JMSType": pb.Text("t"), pb.MessageKey: pb.Text("k")},
	}
	for _, step := range []struct {
		body, want string
		built      []pb.Sections
	}{
		{"a", "a", nil},
		{"property region", "eu", []pb.Sections{pb.AllSections}},
		{"property region", "eu", []pb.Sections{pb.Properties}},
		{"property JMSType", "t", []pb.Sections{pb.Properties, pb.AllSections}},
		{"a", "a", []pb.Sections{pb.Properties | pb.Headers}},
		{"set region", "set region", []pb.Sections{pb.Properties | pb.Headers, pb.AllSections &^ pb.Properties}},
	} {
		b, built := batchOf(step.body), []pb.Sections(nil)
		b.Metadata = func(_ int, s pb.Sections) *pb.Metadata {
			built = append(built, s)
			return whole.Only(s)
		}
		got := must(stage.Call(t.Context(), b))[0].Messages[0]
		if string(got.Body) != step.want || !slices.Equal(built, step.built) || b.Messages[0].Metadata != nil {
			t.Errorf("%+v: got %q, and built the sections %v", step, got.Body, built)
		}
		want := proto.CloneOf(whole)
		want.Properties["region"] = pb.Text("set")
		if step.body == "set region" && !proto.Equal(got.Metadata, want) {
			t.Errorf("got the metadata %v, want %v", got.Metadata, want)
		}
	}
}

func TestAKillingMessageIsSingledOut(t *testing.T) {
	r := newRig(t).open()
	affected, bystander := r.puppet(), r.puppet()
	release := r.await(bystander)

	const reason = "!puppet: this message kills the plugin: it exited with status 3"
	r.expect(r.through(affected, "1", "2", "exit", "4", "exit", "6"), "1", "2", reason, "4", reason, "6")
	release()
	if restarts := r.status().Restarts; restarts != 1 {
		t.Errorf("the shared process was restarted %d times", restarts)
	}
	private := must(strconv.Atoi(r.through(affected, "pid")[0]))
	affected.instances[0].Close()
	eventually(t, "the private process has ended", func() bool { return gone(private) })
}

func TestOnlyDifferentMessagesInARowMakeAnOutage(t *testing.T) {
	r := newRig(t).open()
	stage := r.puppet()
	blame := func(body string) error {
		_, err := stage.blame(batchOf(body).Messages[0], &fault{text: "it exited"})
		return err
	}
	for n := range 3 * maxBlamedInARow {
		if err := blame(strconv.Itoa(n % maxBlamedInARow)); err != nil {
			t.Fatalf("attempt %d: %v", n, err)
		}
	}
	if err := blame("one more"); !errors.Is(err, ErrDown) {
		t.Errorf("want an outage, got %v", err)
	}
	r.expect(r.through(stage, "a"), "a")
	if err := blame("one more"); err != nil {
		t.Errorf("after an answer: %v", err)
	}
}

func TestAMessageThatGetsASinkKilledIsSingledOut(t *testing.T) {
	r := newRig(t).open()
	r.expect(r.through(r.stage(Use{Kind: pb.Kind_KIND_SINK, Name: "drain"}), "1", "suicide", "3"), "", "!drain: this message kills", "")
}

func TestAHangingMessageIsSingledOutAndSlowOnesAreNot(t *testing.T) {
	r := newRig(t)
	r.options.ConverterTimeout = 2 * time.Second
	stage := r.open().puppet()
	slow := make(chan []string)
	other := r.puppet()
	go func() { slow <- r.through(other, strings.Fields(strings.Repeat("slow ", 9))...) }()
	r.expect(r.through(stage, "1", "hang", "3"), "1", "!puppet: this message hangs the plugin", "3")
	r.expect(<-slow, strings.Fields(strings.Repeat("slow ", 9))...)
	if restarts := r.status().Restarts; restarts != 1 {
		t.Errorf("%d restarts", restarts)
	}
}

func TestKillsFromOutsideBlameNoMessage(t *testing.T) {
	r := newRig(t)
	// Once the marker exists, every new process is killed after a second, whatever it is doing.
	marker := filepath.Join(t.TempDir(), "marker")
	r.install(r.path, strings.Replace(script("v1"), "\n", "\n[ -e "+marker+" ] && (sleep 1; kill -9 $$) &\n", 1))
	stage := r.open().puppet()
	r.install(marker, "")
	r.signal(syscall.SIGKILL)
	if outcomes, err := stage.Call(t.Context(), batchOf("hang")); !errors.Is(err, ErrDown) {
		t.Errorf("want an outage, got %v, %v", outcomes, err)
	}
}

func TestAStoppedPluginIsReplaced(t *testing.T) {
	r := newRig(t).open()
	stage := r.puppet()
	pid := r.signal(syscall.SIGSTOP)
	eventually(t, "it is replaced", func() bool { return r.status().Restarts == 1 && gone(pid) })
	r.expect(r.through(stage, "a"), "a")
}

func TestAFloodOfOutputIsBounded(t *testing.T) {
	r := newRig(t).open()
	r.expect(r.through(r.puppet(), "flood"), "flood")
	restarts := r.status().Restarts
	r.Close()
	log := r.log.String()
	if restarts != 0 || len(log) > 200<<10 || !strings.Contains(log, "a line before the handshake") || strings.Contains(log, "\nforged") {
		t.Errorf("%d restarts, and %d bytes of log: %.500s", restarts, len(log), log)
	}
}

func TestLinesDoNotDependOnHowOutputIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOf(rapid.StringMatching(`[a-z{}"]{1,8}`)).Draw(t, "lines")
		var got []string
		l := &lines{each: func(line []byte) { got = append(got, string(line)) }}
		for text := strings.Join(want, "\n"); text != ""; {
			n := rapid.IntRange(1, len(text)).Draw(t, "cut")
			_, _ = l.Write([]byte(text[:n]))
			text = text[n:]
		}
		if l.flush(); strings.Join(got, "|") != strings.Join(want, "|") {
			t.Fatalf("got %q", got)
		}
	})
}

func FuzzParseLine(f *testing.F) {
	f.Add(`{"@level":"warn","@message":"a\nb","n":1}`)
	f.Add("\x1b[2J\r")
	f.Fuzz(func(t *testing.T, line string) {
		if _, message, fields := parseLine([]byte(line + " ")); strings.ContainsAny(message, "\n\r\x1b") || len(fields)%2 != 0 {
			t.Errorf("got %q, %v", message, fields)
		}
	})
}
