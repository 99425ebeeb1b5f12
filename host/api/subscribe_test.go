package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/centrifugal/fdelta"
	"github.com/coder/websocket"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/topic"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// subscribe reads a subscription through either transport. It sorts out what a WebSocket message says as SSE would.
func (f *fixture) subscribe(transport, query string) func() frame {
	if transport == "SSE" {
		return f.events("/api/v1/subscribe?"+query, f.admin)
	}
	header := http.Header{"Authorization": {"Bearer " + f.admin}}
	conn, _, err := websocket.Dial(f.t.Context(), f.URL()+"/api/v1/subscribe?"+query, &websocket.DialOptions{HTTPHeader: header})
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)
	return func() frame {
		var members struct{ Event, ID string }
		_, data, err := conn.Read(f.t.Context())
		if err = errors.Join(err, json.Unmarshal(data, &members)); err != nil {
			f.t.Fatal(err)
		}
		if members.Event == "closed" {
			conn.CloseRead(f.t.Context())
		}
		return frame{members.Event, members.ID, data}
	}
}

func overBoth(t *testing.T, test func(t *testing.T, transport string)) {
	t.Parallel()
	for _, transport := range []string{"SSE", "WebSocket"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			test(t, transport)
		})
	}
}

func TestSubscription(t *testing.T) {
	overBoth(t, func(t *testing.T, transport string) {
		f := start(t, nil)
		want := func(e frame, name, part string) {
			t.Helper()
			if e.name != name || !bytes.Contains(e.data, []byte(part)) {
				t.Fatalf("got %q %s, want %q with %s", e.name, e.data, name, part)
			}
		}
		series := store.Properties{TimeSeries: true, Persistence: store.Service}
		publish := f.publisher("orders", series, pb.Type_TYPE_STRING)
		publish("prices/tea", "one\n\ndata: forged")
		next := f.subscribe(transport, "selector=prices/tea")
		want(next(), "", `"value":"one\n\ndata: forged"`)

		var burst []string
		for i := range 500 {
			burst = append(burst, strconv.Itoa(i))
		}
		publish("prices/tea", burst...)
		var ids []string
		for _, value := range burst {
			e := next()
			want(e, "", `"value":"`+value+`"`)
			ids = append(ids, e.id)
		}
		want(f.subscribe(transport, "lastEventId="+ids[496])(), "", `"value":"497"`)
		want(f.events("/api/v1/subscribe?lastEventId="+ids[496], f.admin, "Last-Event-ID", ids[497])(), "", `"value":"498"`)

		f.Topics.SetLive("orders", false)
		want(next(), "stale", `"path":"prices/tea"`)
		if err := f.Topics.Leave(t.Context(), "orders", topic.ServiceRemoved); err != nil {
			t.Fatal(err)
		}
		want(next(), "removed", `"path":"prices/tea"`)
	})
}

func TestHeartbeatsAndGoodbye(t *testing.T) {
	overBoth(t, func(t *testing.T, transport string) {
		f := start(t, func(s *setup) { s.heartbeat = 10 * time.Millisecond })
		next := f.subscribe(transport, "")
		e := next()
		f.contains(e.name, "heartbeat")
		closed := make(chan error)
		go func() { closed <- f.Close(context.Background()) }()
		for e.name == "heartbeat" {
			e = next()
		}
		f.contains(string(e.data), `{"event":"closed","error":"the host is stopping"}`)
		if err := <-closed; err != nil {
			t.Error(err)
		}
	})
}

// recording is a transport that keeps its frames.
type recording []frame

func (r *recording) write(frames []frame) error {
	*r = append(*r, frames...)
	return nil
}

func TestSlowSubscriberIsToldWhy(t *testing.T) {
	t.Parallel()
	s := &Server{Options: Options{Services: &services{}}, timing: defaultTiming, closing: t.Context()}
	var frames recording
	s.stream(t.Context(), &frames, func(context.Context, *stream) error { return topic.ErrTooSlow })
	if len(frames) != 1 || frames[0].name != "closed" || !bytes.Contains(frames[0].data, []byte("too slow")) {
		t.Errorf("got %q", frames)
	}
}

func TestClientThatStopsReadingIsCut(t *testing.T) {
	t.Parallel()
	server, client := net.Pipe()
	defer client.Close()
	go func() { _, _ = io.CopyN(io.Discard, client, pieceBytes) }()
	written, err := writeWithin(time.Second, server, server, make([]byte, 3*pieceBytes))
	if written != pieceBytes || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("wrote %d: %v", written, err)
	}
}

// applied does what docs/topics.md tells a browser to do. It gives the value's JSON text, and whether it came as a delta.
func applied(base, message []byte) ([]byte, bool) {
	var e struct{ Delta []byte }
	if err := json.Unmarshal(message, &e); err != nil {
		panic(err)
	}
	if e.Delta != nil {
		return must(fdelta.Apply(base, e.Delta)), true
	}
	return message[bytes.Index(message, []byte(`,"value":`))+9 : bytes.LastIndex(message, []byte(`,"sequence":`))], false
}

func TestDeltas(t *testing.T) {
	overBoth(t, func(t *testing.T, transport string) {
		f := start(t, nil)
		document := func(n int) string {
			return fmt.Sprintf(`{"value":%d,"sequence":1,"text":%q}`, n, strings.Repeat("thé <vert> ", 30))
		}
		values := []string{document(1), document(2), document(3), "4", "5"}
		for path, want := range map[string][]bool{"any": {false, true, true, false, false}, "whole": make([]bool, 5)} {
			next := f.subscribe(transport, "deltas=true&selector="+path)
			f.publisher(path, store.Properties{ValuesOnly: path == "whole"}, pb.Type_TYPE_JSON)(path, values...)
			var text []byte
			for i, value := range values {
				var isDelta bool
				if text, isDelta = applied(text, next().data); string(text) != value || isDelta != want[i] {
					t.Errorf("%s %d: got %s, delta %v", path, i, text, isDelta)
				}
			}
		}
	})
}

// Subscribers that miss different updates must each end up with every value that they are sent.
func TestDeltasFromAnyBase(t *testing.T) {
	t.Parallel()
	pieces := []string{`,"value":`, `,"sequence":`, `"`, "\n", "é", strings.Repeat("0123456789", 8), strings.Repeat("abcdefg", 9)}
	text := rapid.Map(rapid.SliceOf(rapid.SampledFrom(pieces)), func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		var cache deltaCache
		path, kind := text.Draw(t, "path"), rapid.SampledFrom([]pb.Type{pb.Type_TYPE_STRING, pb.Type_TYPE_BINARY}).Draw(t, "type")
		encoders, held := []*deltaEncoder{newDeltaEncoder(&cache), newDeltaEncoder(&cache)}, make([][]byte, 2)
		for _, value := range rapid.SliceOf(text).Draw(t, "values") {
			e := &topic.Event{Path: path, Type: kind, Value: []byte(value)}
			var want struct{ Value json.RawMessage }
			_ = json.Unmarshal(e.JSON(), &want)
			for i, encoder := range encoders {
				if rapid.Bool().Draw(t, "missed") {
					continue
				}
				message := encoder.encode(e)
				if held[i], _ = applied(held[i], message); !bytes.Equal(held[i], want.Value) || len(message) > len(e.JSON()) {
					t.Fatalf("%s gave %s, want %s", message, held[i], want.Value)
				}
			}
		}
	})
}

func TestDeltaIsEncodedOnce(t *testing.T) {
	t.Parallel()
	var cache deltaCache
	value := bytes.Repeat([]byte("0123456789"), 30)
	update := &topic.Event{Path: "a", Type: pb.Type_TYPE_STRING, Value: slices.Concat(value, []byte("!"))}
	encode := func() []byte {
		encoder := newDeltaEncoder(&cache)
		encoder.encode(&topic.Event{Path: "a", Type: pb.Type_TYPE_STRING, Value: value})
		return encoder.encode(update)
	}
	if first, second := encode(), encode(); &first[0] != &second[0] || !bytes.Contains(first, deltaKey) {
		t.Errorf("two subscribers got %s and %s, not one shared delta", first, second)
	}
}
