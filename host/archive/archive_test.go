package archive_test

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/host/archive"
	"github.com/sluice-gateway/sluice/proto/pb"
)

type fields = map[string]string

func TestTracker(t *testing.T) {
	t.Parallel()
	tracker, err := archive.NewTracker(fields{
		"order": ".order.id", "tags": ".tags", "none": ".ghost", "wrong": ".tags.x", "city": "city", "absent": "ghost", "long": "long",
	})
	if err != nil {
		t.Fatal(err)
	}
	metadata := &pb.Metadata{Properties: map[string]*pb.Value{"city": pb.Text("Zürich"), "long": pb.Text(strings.Repeat("東", 1000))}}
	want := fields{"city": "Zürich", "long": strings.Repeat("東", 341)}
	if got := tracker.Fields([]byte("not JSON"), metadata.Lookup); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	want["order"], want["tags"] = "9007199254740993", `["a"]`
	if got := tracker.Fields([]byte(`{"order":{"id":9007199254740993},"tags":["a"]}`), metadata.Lookup); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTrackerOutlastsALoopingQuery(t *testing.T) {
	t.Parallel()
	tracker, _ := archive.NewTracker(fields{"loop": ". | until(false; .)"})
	if got := tracker.Fields([]byte("1"), nil); tracker == nil || len(got) > 0 {
		t.Errorf("got %v", got)
	}
}

func TestTrackerConfiguration(t *testing.T) {
	if tracker, err := archive.NewTracker(nil); tracker != nil || err != nil || tracker.Fields(nil, nil) != nil {
		t.Errorf("no fields give %v, %v", tracker, err)
	}
	for _, bad := range []fields{{"a": ".["}, {"a": ". | nonsense"}, {"a": ""}, {"a=b": "c"}} {
		if _, err := archive.NewTracker(bad); err == nil || !strings.Contains(err.Error(), `"a`) {
			t.Errorf("%v gives the error %v", bad, err)
		}
	}
}

func TestLine(t *testing.T) {
	r := archive.Record{
		Time: time.Unix(0, 0).In(time.FixedZone("", 3600)), Service: "s", Outcome: "DISCARDED", Reason: "a\nb", Topics: []string{"t"}, Tracked: fields{"k": "<v>"},
		Message: &pb.Message{Body: []byte("x\n"), Type: pb.Type_TYPE_STRING, Metadata: &pb.Metadata{
			Properties: map[string]*pb.Value{"n": {Kind: &pb.Value_Int64{Int64: 1<<53 + 1}}},
		}},
	}
	const start = `{"version":1,"time":"1970-01-01T00:00:00Z","service":"s","outcome":"DISCARDED","reason":"a\nb","topics":["t"],"tracked":{"k":"<v>"},"message":`
	if got, want := string(r.Line()), start+`{"type":"STRING","body":"x\n","properties":{"n":9007199254740993}}}`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	r.Message = &pb.Message{Body: []byte{0xff}, Type: pb.Type_TYPE_BINARY}
	if got, want := string(r.Line()), start+`{"type":"BINARY","bodyBase64":"/w=="}}`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func line(service, reason, order string) string {
	body := &pb.Message{Body: []byte(strings.Repeat(order, 100))}
	return string(archive.Record{Service: service, Reason: reason, Tracked: fields{"order": order}, Message: body}.Line()) + "\n"
}

func directory(t *testing.T, files fields) string {
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func find(ctx context.Context, dir string, tracked fields) (reasons []string, err error) {
	err = archive.Find(ctx, dir, "s", tracked, func(line json.RawMessage) error {
		var r archive.Record
		err := json.Unmarshal(line, &r)
		reasons = append(reasons, r.Reason)
		return err
	})
	return reasons, err
}

func TestFind(t *testing.T) {
	t.Parallel()
	const order = `<"47">`
	dir := directory(t, fields{
		"s-20260102T000000.000000000Z.jsonl": line("s", "2", order) + "damaged\n" + line("s", "3", "other"),
		"s-20260101T000000.000000000Z.jsonl": strings.Repeat(" ", 300_000) + line("s", "1", order),
		"s.jsonl":                            line("s", "4", order) + line("S", "no", order) + line("s", "unfinished", order)[:200],
		"s-eu.jsonl":                         line("s-eu", "no", order),
	})
	for want, tracked := range map[string]fields{"1 2 3 4": nil, "1 2 4": {"order": order}, "": {"customer": order}} {
		if got, err := find(t.Context(), dir, tracked); err != nil || !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%v finds %v (%v), want %s", tracked, got, err, want)
		}
	}
	if got, err := find(t.Context(), filepath.Join(dir, "missing"), nil); got != nil || err != nil {
		t.Errorf("a missing directory gives %v, %v", got, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := find(ctx, dir, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled search gives %v", err)
	}
}

func TestFindRefusesANewerFormat(t *testing.T) {
	_, err := find(t.Context(), directory(t, fields{"s.jsonl": `{"version":2}` + "\n"}), nil)
	if err == nil || !strings.Contains(err.Error(), "newer Sluice") {
		t.Errorf("got %v", err)
	}
}
