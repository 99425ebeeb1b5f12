package api

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/host/service"
	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/embedded"
	"github.com/sluice-gateway/sluice/host/topic"
	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	password        = "hunter2"
	clientToken     = "client-token"
	subscriberToken = "subscriber-token"
	dashboard       = "https://dashboard.example"
)

func TestMain(m *testing.M) {
	_ = os.Unsetenv(TokenEnv)
	m.Run()
}

// services has the one service "orders". The embedded interface stands for what no test calls.
type services struct {
	Services
	operate func(ctx context.Context, input []byte) ([]byte, error)
	letters *deadletter.Queue
	archive string
	samples chan consume.Sample
}

func (*services) Ready() bool               { return true }
func (*services) Redact(text string) string { return strings.ReplaceAll(text, password, "***") }

func (*services) List() []service.Status {
	return []service.Status{{Name: "orders", Counts: consume.Counts{Received: 7}, PauseReasons: []string{"DISCONNECTED"}, Error: "refused " + password}}
}

func (s *services) Get(name string) (service.Status, error) {
	if name != "orders" {
		return service.Status{}, fmt.Errorf("%w: %s", service.ErrNotFound, name)
	}
	return s.List()[0], nil
}

func (s *services) Put(_ context.Context, name string, _ []byte) (service.Status, error) {
	return service.Status{}, config.Faults{{Place: name, Problem: "cannot use " + password}}
}

func (*services) Pause(ctx context.Context, _ string) (service.Status, error) {
	<-ctx.Done()
	return service.Status{}, ctx.Err()
}

func (s *services) Operate(ctx context.Context, _, _ string, input []byte) ([]byte, error) {
	if s.operate == nil {
		return input, nil
	}
	return s.operate(ctx, input)
}

func (s *services) DeadLetters(string) (*deadletter.Queue, error) { return s.letters, nil }
func (s *services) ArchiveDir(string) (string, error)             { return s.archive, nil }

func (s *services) Tap(context.Context, string, int) (<-chan consume.Sample, error) {
	return s.samples, nil
}

func (*services) Connections() []broker.Status {
	return []broker.Status{{Name: "main", Connected: true, Connects: 2}}
}

func (*services) Latency() prometheus.Collector {
	return prometheus.NewHistogram(prometheus.HistogramOpts{Name: "latency"})
}

func (*services) Binaries() []plugin.Binary {
	return []plugin.Binary{{Path: "sluice-plugin-x", Restarts: 3, Error: "printed " + password}}
}

// fixture is an API on a real topic store.
type fixture struct {
	*Server
	t      *testing.T
	admin  string
	client *http.Client
}

type setup struct {
	Options
	timing
	services *services
}

func start(t *testing.T, adjust func(*setup)) *fixture {
	t.Helper()
	log, dir := hclog.NewNullLogger(), t.TempDir()
	kept := must(embedded.Open(embedded.Config{Dir: "store", FS: vfs.NewMem()}, log))
	t.Cleanup(kept.Close)
	topics := must(topic.Open(t.Context(), kept, topic.Limits{Topics: 1000, PathBytes: 1024, ValueBytes: 16 << 20, Depth: 200}, log))
	t.Cleanup(topics.Close)

	s := setup{timing: defaultTiming, services: &services{}}
	s.Options = Options{Services: s.services, Plugins: s.services, Topics: topics, Store: kept, Log: log, Host: config.Host{
		Listen: "127.0.0.1:0", DataDir: dir, Limits: config.Limits{Depth: 200},
		Clients: []config.Client{{Token: clientToken, Services: []string{"orders"}}},
		Subscribers: []config.Subscriber{
			{Token: subscriberToken, Selector: must(topic.ParseSelector("?prices//")), AllowedOrigins: []string{dashboard}},
		},
	}}
	if adjust != nil {
		adjust(&s)
	}
	f := &fixture{Server: must(listen(s.Options, s.timing)), t: t, client: &http.Client{Transport: &http.Transport{ExpectContinueTimeout: time.Minute}}}
	f.admin = must(ReadNote(dir, TokenFile))
	t.Cleanup(func() {
		f.client.CloseIdleConnections()
		if err := f.Close(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return f
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// publisher gives a function that publishes values of one type to a path.
func (f *fixture) publisher(name string, p store.Properties, kind pb.Type) func(path string, values ...string) {
	writer := must(f.Topics.Writer(f.t.Context(), name, p, nil))
	return func(path string, values ...string) {
		var updates []topic.Update
		for _, value := range values {
			updates = append(updates, topic.Update{Path: path, Type: kind, Value: []byte(value)})
		}
		must(writer.Publish(f.t.Context(), updates))
	}
}

// open makes the request "METHOD PATH" with headers given as name, value, name, value.
func (f *fixture) open(line, token, body string, headers ...string) *http.Response {
	method, path, _ := strings.Cut(line, " ")
	request := must(http.NewRequestWithContext(f.t.Context(), method, f.URL()+path, strings.NewReader(body)))
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response := must(f.client.Do(request))
	f.t.Cleanup(func() { response.Body.Close() })
	return response
}

// expect checks the status, and that any error has the API's form, and gives the body.
func (f *fixture) expect(status int, line, token, body string, headers ...string) string {
	f.t.Helper()
	response := f.open(line, token, body, headers...)
	if response.StatusCode != status && response.Header.Get("Content-Type") == "text/event-stream" {
		f.t.Fatalf("%s %q: opened a stream, want %d", line, headers, status)
	}
	answer := must(io.ReadAll(response.Body))
	if response.StatusCode != status {
		f.t.Errorf("%s with token %q %q: %d %s, want %d", line, token, headers, response.StatusCode, answer, status)
	}
	var failure struct{ Error string }
	if status >= 400 && (json.Unmarshal(answer, &failure) != nil || failure.Error == "") {
		f.t.Errorf("%s: the error is not in JSON: %s", line, answer)
	}
	if strings.Contains(string(answer), password) {
		f.t.Errorf("%s shows a secret: %s", line, answer)
	}
	return string(answer)
}

func (f *fixture) contains(text string, parts ...string) {
	f.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			f.t.Errorf("no %s in %.2000s", part, text)
		}
	}
}

// events gives a function that reads the next server-sent event.
func (f *fixture) events(path, token string, headers ...string) func() frame {
	f.t.Helper()
	response := f.open("GET "+path, token, "", headers...)
	if response.StatusCode != http.StatusOK {
		f.t.Fatalf("%s: %s %s", path, response.Status, must(io.ReadAll(response.Body)))
	}
	lines := bufio.NewReader(response.Body)
	return func() (e frame) {
		for {
			switch field, value, _ := strings.Cut(strings.TrimSuffix(must(lines.ReadString('\n')), "\n"), ": "); field {
			case "event":
				e.name = value
			case "id":
				e.id = value
			case "data":
				e.data = []byte(value)
			default:
				return e
			}
		}
	}
}
