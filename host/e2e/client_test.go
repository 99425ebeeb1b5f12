package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// What the API answers, as its reference describes it.
type (
	status struct {
		Name, Type, State, Error                       string
		PauseReasons                                   []string
		Received, Published, Failed, Skipped, InFlight int
		Returned, Redelivered, Outdated                int
		Standby                                        bool
		Held                                           *held
	}
	event struct {
		Event, Path, Type string
		Value             json.RawMessage
		Sequence          uint64
		id                string // in a stream
	}
	binary struct {
		Path, Version, Error string
		Running              bool
		PID, Restarts        int
	}
)

// text gives the value of a STRING topic, and any other as JSON.
func (e event) text() string {
	var text string
	if json.Unmarshal(e.Value, &text) != nil {
		return string(e.Value)
	}
	return text
}

func (g *gateway) request(method, path string, body any) *http.Request {
	var content io.Reader
	if body != nil {
		content = bytes.NewReader(must(json.Marshal(body)))
	}
	request := must(http.NewRequestWithContext(g.t.Context(), method, g.url+path, content))
	request.Header.Set("Authorization", "Bearer "+token)
	return request
}

// call makes a request as the admin. The code is 0 if there is no answer.
func (g *gateway) call(method, path string, body any) (int, []byte) {
	return do(g.request(method, path, body))
}

func do(request *http.Request) (int, []byte) {
	response, err := (&http.Client{Timeout: brokertest.Patience}).Do(request)
	if err != nil {
		return 0, []byte(err.Error())
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return response.StatusCode, answer
}

// ask makes a request under /api/v1 that has to succeed.
func ask[T any](g *gateway, method, path string, body any) (answer T) {
	g.t.Helper()
	code, text := g.call(method, "/api/v1"+path, body)
	if code/100 != 2 {
		g.t.Fatalf("%s %s: %d %s", method, path, code, text)
	}
	if err := json.Unmarshal(text, &answer); err != nil && len(text) > 0 {
		g.t.Fatalf("%s %s: %v in %s", method, path, err, text)
	}
	return answer
}

func (g *gateway) status(service string) status {
	return ask[status](g, "GET", "/services/"+url.PathEscape(service), nil)
}

// await waits for a service's status to meet a condition.
func (g *gateway) await(service, what string, condition func(status) bool) (s status) {
	g.t.Helper()
	for deadline := time.Now().Add(brokertest.Patience); ; time.Sleep(20 * time.Millisecond) {
		if s = g.status(service); condition(s) {
			return s
		}
		if time.Now().After(deadline) {
			g.t.Fatalf("%s is not %s: %+v", service, what, s)
		}
	}
}

// awaitPaused waits for exactly these pause reasons; with none, for the service to be active.
func (g *gateway) awaitPaused(service string, reasons ...string) status {
	g.t.Helper()
	return g.await(service, fmt.Sprint("paused for ", reasons), func(s status) bool { return slices.Equal(s.PauseReasons, reasons) })
}

// awaitPublished waits until a service has published at least n messages and has none in flight.
func (g *gateway) awaitPublished(service string, n int) status {
	g.t.Helper()
	return g.await(service, fmt.Sprint("done with ", n), func(s status) bool { return s.Published >= n && s.InFlight == 0 })
}

// pages gives every event of a paged route, whose path ends in a query.
func (g *gateway) pages(path string) (all []event) {
	g.t.Helper()
	for cursor := ""; ; {
		page := ask[struct {
			Topics, Events []event
			Next           string
		}](g, "GET", path+"&cursor="+url.QueryEscape(cursor), nil)
		if all, cursor = slices.Concat(all, page.Topics, page.Events), page.Next; cursor == "" {
			return all
		}
	}
}

// topics gives the current value of every topic by its path.
func (g *gateway) topics() map[string]string {
	values := map[string]string{}
	for _, e := range g.pages("/topics?selector=" + url.QueryEscape("?.*//")) {
		values[e.Path] = e.text()
	}
	return values
}

// expectTopics waits for exactly these topics and values.
func (g *gateway) expectTopics(want map[string]string) {
	g.t.Helper()
	for deadline := time.Now().Add(brokertest.Patience); ; time.Sleep(20 * time.Millisecond) {
		got := g.topics()
		if reflect.DeepEqual(got, want) {
			return
		}
		if time.Now().After(deadline) {
			g.t.Fatalf("topics:\n got %.2000s\nwant %.2000s", fmt.Sprint(got), fmt.Sprint(want))
		}
	}
}

// history gives the retained values of a time series.
func (g *gateway) history(path string) (values []string) {
	for _, e := range g.pages("/history?path=" + url.QueryEscape(path)) {
		values = append(values, e.text())
	}
	return values
}

func (g *gateway) plugins() []binary {
	return ask[struct{ Plugins []binary }](g, "GET", "/plugins", nil).Plugins
}

// stream is an SSE subscription.
type stream struct {
	g      *gateway
	events chan event // closed at its end
	close  func()
}

// subscribe follows a selector. header has names and values in turn.
func (g *gateway) subscribe(selector string, header ...string) *stream {
	g.t.Helper()
	request := g.request("GET", "/api/v1/subscribe?selector="+url.QueryEscape(selector), nil)
	for pair := range slices.Chunk(header, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil || response.StatusCode != http.StatusOK {
		g.t.Fatalf("subscribing: %v %v", err, response)
	}
	s := &stream{g: g, events: make(chan event, 1<<15), close: func() { response.Body.Close() }}
	go func() {
		defer close(s.events)
		defer s.close()
		lines := bufio.NewScanner(response.Body)
		lines.Buffer(nil, 64<<20)
		for e, filled := (event{}), false; lines.Scan(); {
			switch field, value, _ := strings.Cut(lines.Text(), ":"); {
			case field == "id":
				e.id = strings.TrimSpace(value)
			case field == "event":
				e.Event = strings.TrimSpace(value)
			case field == "data":
				filled = json.Unmarshal([]byte(value), &e) == nil
			case lines.Text() == "" && filled:
				s.events <- e
				fallthrough
			case lines.Text() == "":
				e, filled = event{}, false
			}
		}
	}()
	return s
}

// next gives the next event of a kind, passing over others. Values are of the kind "".
func (s *stream) next(kind string) event {
	s.g.t.Helper()
	for timeout := time.After(brokertest.Patience); ; {
		select {
		case e, open := <-s.events:
			if !open {
				s.g.t.Fatalf("the stream ended before a %s", cmp.Or(kind, "value"))
			}
			if e.Event == kind {
				return e
			}
		case <-timeout:
			s.g.t.Fatalf("no %s came", cmp.Or(kind, "value"))
		}
	}
}

// expect fails the test unless these are the next values.
func (s *stream) expect(values ...string) {
	s.g.t.Helper()
	for i, want := range values {
		if got := s.next("").text(); got != want {
			s.g.t.Fatalf("value %d is %.200q, want %.200q", i, got, want)
		}
	}
}
