package api

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/host/archive"
	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/proto/pb"
)

const send = "POST /api/v1/services/orders/operations/send"

func TestTokenAndURLFiles(t *testing.T) {
	f := start(t, nil)
	dir := f.Host.DataDir
	if mode := must(os.Stat(filepath.Join(dir, TokenFile))).Mode().Perm(); mode != 0o600 {
		t.Errorf("the token's mode is %v", mode)
	}
	if again := must(adminToken(dir)); again != f.admin || len(again) < 26 {
		t.Errorf("the token was %q and is now %q", f.admin, again)
	}
	if url := must(ReadNote(dir, URLFile)); url != f.URL() || strings.HasSuffix(url, ":0") {
		t.Errorf("the URL file has %q for %q", url, f.URL())
	}
	t.Setenv(TokenEnv, "chosen")
	if token := must(adminToken(dir)); token != "chosen" {
		t.Errorf("the token is %q", token)
	}
	if err := f.Close(t.Context()); err != nil || must(ReadNote(dir, URLFile)) != "" {
		t.Errorf("the URL file outlives the server: %v", err)
	}
}

func TestErrors(t *testing.T) {
	t.Parallel()
	f := start(t, func(s *setup) { s.call = time.Second })
	f.expect(404, "GET /", "", "")
	f.expect(404, "GET /api/v1/nothing", f.admin, "")
	f.expect(404, "GET /api/v1/services/"+password, f.admin, "")
	f.expect(404, "GET /api/v1/history?path=nothing", f.admin, "")
	f.expect(405, "POST /api/v1/services", f.admin, "")
	f.expect(400, "PUT /api/v1/services/new", f.admin, "{}")
	f.expect(412, "PUT /api/v1/services/new", f.admin, "{}", "If-Match", "*")
	f.expect(412, "PUT /api/v1/services/orders", f.admin, "{}", "If-None-Match", "*")
	f.expect(413, "PUT /api/v1/services/new", f.admin, strings.Repeat(" ", maxDocumentBytes+1), "Expect", "100-continue")
	f.expect(504, "POST /api/v1/services/orders/pause", f.admin, "")
	f.expect(400, send, f.admin, "not JSON")
	f.expect(400, "GET /api/v1/subscribe", f.admin, "", "Upgrade", "websocket")
	for _, path := range []string{
		"topics?selector=a;b", "topics?selector=5%", "topics?selector=*(",
		"topics?pathsOnly=perhaps", "topics?limit=0", "topics?limit=x", "topics?cursor=!", "history", "history?path=a//b",
		"subscribe?deltas=perhaps", "subscribe?lastEventId=!", "services/orders/archive?field=order",
	} {
		f.expect(400, "GET /api/v1/"+path, f.admin, "")
	}
	f.contains(f.expect(200, "GET /api/v1/services", f.admin, ""), "refused ***")
	f.contains(f.expect(200, "GET /api/v1/services/orders", f.admin, ""), "refused ***")
	f.contains(f.expect(200, "GET /api/v1/plugins", f.admin, ""), "printed ***")
}

func TestConsoleGetsWhatIsNotTheAPIs(t *testing.T) {
	t.Parallel()
	f := start(t, func(s *setup) {
		s.Console = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "page") })
	})
	f.contains(f.expect(200, "GET /app.js", "", ""), "page")
	f.expect(404, "GET /api/v2/services", "", "")
}

func TestOperationThatReportsAnError(t *testing.T) {
	t.Parallel()
	f := start(t, nil)
	failure := `{"documents":9007199254740993,"error":"no ` + password + `","failed":[{"error":"` + password + `"}]}`
	f.contains(f.expect(502, send, f.admin, failure), "9007199254740993", `"failed":[{"error":"***"}]`)
	for _, fine := range []string{`{"error":""}`, `{"error":null}`, `{"documents":[{"error":"x"}]}`, `["error"]`} {
		f.contains(f.expect(200, send, f.admin, fine), fine)
	}
}

func TestSlowRequestIsCut(t *testing.T) {
	t.Parallel()
	f := start(t, func(s *setup) { s.request = 200 * time.Millisecond })
	conn := must(net.Dial("tcp", strings.TrimPrefix(f.URL(), "http://")))
	defer conn.Close()
	must(fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: 9\r\n\r\n{", send, f.admin))
	if response := must(http.ReadResponse(bufio.NewReader(conn), nil)); response.StatusCode != http.StatusRequestTimeout {
		t.Errorf("got %s", response.Status)
	}
}

func TestLastingCallsOutliveTheTimeLimits(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			const limit = 500 * time.Millisecond
			certified := httptest.NewUnstartedServer(nil)
			certified.EnableHTTP2 = protocol == "HTTP/2.0"
			certified.StartTLS()
			defer certified.Close()
			f := start(t, func(s *setup) {
				s.Host.TLS = &tls.Config{Certificates: certified.TLS.Certificates}
				s.timing.request, s.call, s.stall, s.idle, s.heartbeat = 2*limit, limit, limit, limit, 3*limit
				s.services.operate = func(ctx context.Context, input []byte) ([]byte, error) {
					time.Sleep(3 * limit)
					return input, ctx.Err()
				}
			})
			f.client = certified.Client()
			next := f.events("/api/v1/subscribe", f.admin)
			if response := f.open(send, f.admin, "{}"); response.StatusCode != http.StatusOK || response.Proto != protocol {
				t.Errorf("got %s %s", response.Proto, response.Status)
			}
			if e := next(); e.name != "heartbeat" {
				t.Errorf("got %s", e.data)
			}
		})
	}
}

func TestPaging(t *testing.T) {
	t.Parallel()
	f := start(t, nil)
	publish := f.publisher("orders", store.Properties{TimeSeries: true}, pb.Type_TYPE_INT64)
	publish("a", "1", "2", "9007199254740993")
	publish("b", "4")
	publish("c", "5")
	for path, want := range map[string]string{"topics?": "9007199254740993 4 5", "history?path=a": "1 2 9007199254740993"} {
		var values []string
		for cursor := ""; len(values) == 0 || cursor != ""; {
			var page struct {
				Topics, Events []struct{ Value json.Number }
				Next           string
			}
			if err := json.Unmarshal([]byte(f.expect(200, "GET /api/v1/"+path+"&limit=2&cursor="+cursor, f.admin, "")), &page); err != nil {
				t.Fatal(err)
			}
			for _, e := range append(page.Topics, page.Events...) {
				values = append(values, e.Value.String())
			}
			cursor = page.Next
		}
		if got := strings.Join(values, " "); got != want {
			t.Errorf("%s gives %s", path, got)
		}
	}
	f.contains(f.expect(200, "GET /api/v1/topics?pathsOnly=true&limit=2", f.admin, ""), `{"topics":[{"path":"a"},{"path":"b"}],"next":"`)
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	f := start(t, nil)
	f.publisher("orders", store.Properties{}, pb.Type_TYPE_STRING)("prices/tea", "3")
	f.expect(200, "GET /api/v1/topics", f.admin, "")
	metrics := f.expect(200, "GET /metrics", "", "")
	f.contains(metrics, `sluice_messages_received_total{service="orders"} 7`, `sluice_service_paused{reason="DISCONNECTED",service="orders"} 1`,
		`sluice_connection_up{connection="main"} 1`, `sluice_plugin_restarts_total{plugin="sluice-plugin-x"} 3`, "sluice_topics 1", "latency_bucket")
	if strings.Contains(metrics, "prices/tea") {
		t.Error("a metric names a topic")
	}
}

func TestTap(t *testing.T) {
	t.Parallel()
	samples := make(chan consume.Sample, 1)
	f := start(t, func(s *setup) { s.services.samples = samples })
	samples <- consume.Sample{Before: &pb.Message{Type: pb.Type_TYPE_BINARY, Body: []byte{0xff}}, Error: "no " + password}
	close(samples)
	next := f.events("/api/v1/services/orders/tap", f.admin)
	f.contains(string(next().data), `{"before":{"type":"BINARY","bodyBase64":"/w=="},"after":[],"error":"no ***"}`)
	f.contains(next().name, "closed")
}

func TestArchive(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	f := start(t, func(s *setup) { s.services.archive = dir })
	var lines []byte
	for _, order := range []string{"4711", "a=b", "4711"} {
		lines = append(append(lines, archive.Record{Service: "orders", Tracked: map[string]string{"order": order}}.Line()...), '\n')
	}
	if err := os.WriteFile(filepath.Join(dir, "orders.jsonl"), lines, 0o600); err != nil {
		t.Fatal(err)
	}
	for order, want := range map[string]int{"4711": 2, "a%3Db": 1, "9": 0} {
		var found struct{ Records []json.RawMessage }
		answer := f.expect(200, "GET /api/v1/services/orders/archive?field=order%3D"+order, f.admin, "")
		if err := json.Unmarshal([]byte(answer), &found); err != nil || len(found.Records) != want {
			t.Errorf("order %s: %s %v", order, answer, err)
		}
	}
}

func TestListThatFailsLateIsStillJSON(t *testing.T) {
	t.Parallel()
	s, recorder := &Server{Options: Options{Services: &services{}}}, httptest.NewRecorder()
	err := s.streamList(call{w: recorder}, "items", func(emit func([]byte) error) error {
		_ = emit([]byte("1"))
		return fmt.Errorf("lost %s", password)
	})
	if got := strings.ReplaceAll(recorder.Body.String(), "\n", ""); err != nil || got != `{"items":[1],"error":"lost ***"}` {
		t.Errorf("got %s, %v", got, err)
	}
}
