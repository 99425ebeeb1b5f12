package sinks

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

func serve(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
	_, _ = w.Write(body)
}

// trust writes the certificate of a test server to a file.
func trust(t testing.TB, server *httptest.Server) string {
	path := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	return path
}

func TestHTTPConforms(t *testing.T) {
	sdktest.Conform(t, component(t, "$HTTP"), asJSON(object{"url": serve(t, echo), "overlap": 2}), sdktest.Text("a"))
}

func TestHTTPEscapesPlaceholders(t *testing.T) {
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, r.Method, r.RequestURI, r.Header["X-Id"], r.Header["X-More"], r.Header["Idempotency-Key"])
	})
	sink := use(t, "$HTTP", object{"url": address + "/o/${id}?q=${id}", "method": "PUT", "headers": object{"X-Id": "id ${id}"}})
	m := with("id", "a/?&#\r\nX-More: 1")
	m.Headers = object{sdk.MessageKey: "ID:7"}
	const escaped = "a%2F%3F%26%23%0D%0AX-More%3A%201"
	if got := sink.One(m).Body; got != "PUT /o/"+escaped+"?q="+escaped+" [id a/?&#%0D%0AX-More: 1] [] [ID:7]\n" {
		t.Errorf("got %s", got)
	}
	wantError(t, sink, with("id", ".."), bad, "..")
	wantError(t, sink, with("other", 1), bad, "${id}")
}

func TestHTTPTypesItsResult(t *testing.T) {
	sink := use(t, "$HTTP", object{"url": serve(t, echo)})
	for _, c := range []struct {
		contentType, body, want string
		as                      sdk.Type
	}{
		{"application/problem+json", "7", "7", sdk.JSON},
		{"application/json", "{", "{", sdk.String},
		{"text/plain", "{}", "{}", sdk.String},
		{"text/plain; charset=iso-8859-1", "\xe9", "é", sdk.String},
		{"image/png", "abc", "abc", sdk.Binary},
	} {
		if got := sink.One(sdktest.Message{Body: c.body, ContentType: c.contentType}); got.Body != c.want || got.Type != c.as {
			t.Errorf("%s gave %v", c.contentType, got)
		}
	}
}

func TestHTTPTellsOutagesFromBadMessages(t *testing.T) {
	t.Setenv("SLUICE_MAX_MESSAGE_BYTES", "1000")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		switch do := r.URL.Path[1:]; do {
		case "hang":
			<-r.Context().Done()
		case "drop":
			panic(http.ErrAbortHandler)
		case "flood":
			fmt.Fprint(w, strings.Repeat("x", 1001))
		default:
			status, _ := strconv.Atoi(do)
			w.Header().Set("Location", "/200")
			http.Error(w, "no stock", status)
		}
	}))
	defer server.Close()
	parameters := object{"url": server.URL + "/${do}?token=s3cret"}
	sink := use(t, "$HTTP", parameters)
	for _, status := range []string{"401", "403", "407", "408", "425", "429", "501", "502", "503", "504", "599"} {
		wantError(t, sink, with("do", status), passing, status)
	}
	for _, status := range []string{"302", "404", "405", "410"} {
		wantError(t, sink, with("do", status), bad, "no stock")
		wantError(t, use(t, "$HTTP", object{"url": server.URL + "/" + status}), sdktest.Text(""), uncertain, "no stock")
	}
	wantError(t, use(t, "$HTTP", object{"url": server.URL + "/400"}), sdktest.Text(""), bad, "no stock")
	wantError(t, sink, with("do", "500"), uncertain, "no stock")
	wantError(t, sink, with("do", "flood"), bad, "host.limits.messageBytes")
	wantError(t, sink, with("do", "drop"), passing, "no connection")
	parameters["outageStatuses"] = []int{409}
	for status, want := range map[string]kind{"409": passing, "500": uncertain, "503": bad} {
		wantError(t, use(t, "$HTTP", parameters), with("do", status), want, status)
	}
	parameters["outageStatuses"] = []int{500}
	wantError(t, use(t, "$HTTP", parameters), with("do", "500"), passing, "500")
	parameters["timeoutMs"] = 500
	wantError(t, use(t, "$HTTP", parameters), with("do", "hang"), passing, "timeoutMs")
	server.Close()
	wantError(t, sink, with("do", "200"), passing, "no connection")
}

func TestHTTPOverlapsWhenAsked(t *testing.T) {
	var arrived sync.WaitGroup
	arrived.Add(4)
	sink := use(t, "$HTTP", object{"overlap": 4, "url": serve(t, func(w http.ResponseWriter, r *http.Request) {
		arrived.Done()
		arrived.Wait()
		echo(w, r)
	})})
	messages := numbered(4)
	for i, outcome := range sink.Batch(messages...) {
		if outcome.Err != nil || outcome.Messages[0].Body != messages[i].Body {
			t.Errorf("message %d: %v", i, outcome)
		}
	}
}

func TestHTTPStartsNothingMoreAfterAnOutage(t *testing.T) {
	var requests atomic.Int32
	var arrived sync.WaitGroup
	arrived.Add(4)
	sink := use(t, "$HTTP", object{"overlap": 4, "url": serve(t, func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) > 4 {
			return
		}
		arrived.Done()
		arrived.Wait()
		if body, _ := io.ReadAll(r.Body); string(body) == `{"n":1}` {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			time.Sleep(500 * time.Millisecond) // so that the outage frees the first slot
		}
	})})
	var got []kind
	for _, outcome := range sink.Batch(numbered(6)...) {
		got = append(got, kindOf(outcome.Err))
	}
	// The fifth is held without a request, and ends the call. The sixth has a call of its own.
	if fmt.Sprint(got) != "[none passing none none passing none]" || requests.Load() != 5 {
		t.Errorf("got %v from %d requests", got, requests.Load())
	}
}

func TestHTTPMakesNoRequestBeforeRetryAfter(t *testing.T) {
	t.Parallel()
	for _, overlap := range []int{1, 4} {
		var requests atomic.Int32
		sink := use(t, "$HTTP", object{"overlap": overlap, "url": serve(t, func(w http.ResponseWriter, _ *http.Request) {
			if requests.Add(1) == 1 {
				w.Header().Set("Retry-After", "1")
				w.WriteHeader(http.StatusTooManyRequests)
			}
		})})
		var wait time.Duration
		for range 3 {
			_, err := sink.Call(sdktest.Text("a"))
			if wait = sdk.RetryDelay(err); wait <= 0 || wait > time.Second || requests.Load() != 1 {
				t.Fatalf("got %v, a wait of %v and %d requests", err, wait, requests.Load())
			}
		}
		time.Sleep(wait)
		writeAll(t, sink, sdktest.Text("a"))
	}
}

func TestRetryAfterIsSecondsOrADate(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-1": 0, "30": 30 * time.Second, "86400": time.Hour, "99999999999999999999": time.Hour,
		"Mon, 01 Jan 2001 00:02:00 GMT": 2 * time.Minute, "Tue, 02 Jan 2001 00:00:00 GMT": time.Hour,
	} {
		if got := retryAfter(http.Header{"Retry-After": {text}, "Date": {"Mon, 01 Jan 2001 00:00:00 GMT"}}); got != want {
			t.Errorf("%q gave %v, want %v", text, got, want)
		}
	}
}

func TestHTTPChecksCertificates(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(echo))
	defer server.Close()
	writeAll(t, use(t, "$HTTP", object{"url": server.URL, "tls": object{"caFile": trust(t, server)}}), sdktest.Text("a"))
	wantError(t, use(t, "$HTTP", object{"url": server.URL}), sdktest.Text("a"), passing, "certificate")
}
