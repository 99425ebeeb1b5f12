package main

import (
	"bytes"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host/api"
)

func TestMain(m *testing.M) {
	for _, variable := range []string{urlEnv, caEnv, dataDirEnv, api.TokenEnv} {
		_ = os.Unsetenv(variable)
	}
	m.Run()
}

// outcome is what a run of the command left.
type outcome struct {
	t              *testing.T
	status         int
	stdout, stderr string
}

func sluice(t *testing.T, stdin string, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	status := execute(t.Context(), args, strings.NewReader(stdin), &stdout, &stderr)
	return outcome{t, status, stdout.String(), stderr.String()}
}

// expect checks the exit status, and that each part is in one of the two streams.
func (o outcome) expect(status int, parts ...string) outcome {
	o.t.Helper()
	all := o.stdout + o.stderr
	if o.status != status {
		o.t.Errorf("exit status %d, want %d: %.2000s", o.status, status, all)
	}
	for _, part := range parts {
		if !strings.Contains(all, part) {
			o.t.Errorf("no %q in: %.2000s", part, all)
		}
	}
	return o
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

type routes map[string]http.HandlerFunc

func (r routes) handler() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range r {
		mux.Handle(strings.Replace(pattern, " ", " /api/v1", 1), handle)
	}
	return mux
}

// serve gives the flag that leads the command to a host with these routes.
func (r routes) serve(t *testing.T) string {
	server := httptest.NewServer(r.handler())
	t.Cleanup(server.Close)
	dir := t.TempDir()
	write(t, dir, api.URLFile, server.URL+"\n")
	write(t, dir, api.TokenFile, "from-file\n")
	return "--data-dir=" + dir
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func TestEveryVerbHasHelpAndAnExample(t *testing.T) {
	t.Parallel()
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s lacks a summary or an example of itself", cmd.CommandPath())
		}
		if cmd.Name() != "completion" {
			for _, member := range cmd.Commands() {
				visit(member)
			}
		}
	}
	visit((&app{}).root())
}

func TestMistakesFail(t *testing.T) {
	t.Parallel()
	sluice(t, "", "statsu").expect(1, "status")
	sluice(t, "", "dlq", "purge").expect(1, "purge")
	sluice(t, "", "pause").expect(1, "usage: sluice pause SERVICE")
	sluice(t, "", "run").expect(1, "config")
	sluice(t, "", "new", "gadget", "x").expect(1, "not a kind")
	sluice(t, "", "try", "--body=x").expect(1, "name a chain")
	sluice(t, "", "try", "--converter=$JQ={query}").expect(1, "not JSON")
	sluice(t, "", "check", "--json", "-c", write(t, t.TempDir(), "c.yaml", "servises: []")).expect(1, `"valid":false`, "servises")
}

func TestFindingTheHost(t *testing.T) {
	echo := routes{"GET /services/x": func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"name":%q}`, r.Header.Get("Authorization"))
	}}
	flag := echo.serve(t)
	dir := strings.TrimPrefix(flag, "--data-dir=")
	sluice(t, "", "status", "x", flag).expect(0, "Bearer from-file")
	file := write(t, t.TempDir(), "c.yaml", "host: {dataDir: "+dir+"}\nservices: [{serviceName: $UNSET_IN_THIS_SHELL}]")
	sluice(t, "", "status", "x", "-c", file).expect(0, "Bearer from-file")
	t.Setenv(dataDirEnv, dir)
	t.Setenv(api.TokenEnv, "from-variable")
	sluice(t, "", "status", "x").expect(0, "Bearer from-variable")

	secure := httptest.NewTLSServer(echo.handler())
	t.Setenv(urlEnv, secure.URL+"/")
	sluice(t, "", "status", "x").expect(1, "--ca")
	ca := write(t, dir, "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	sluice(t, "", "status", "x", "--ca", ca).expect(0, "Bearer from-variable")
	secure.Close()
	sluice(t, "", "status").expect(1, "no host answers at "+secure.URL, "sluice run")
	sluice(t, "", "sub").expect(1, "no host answers")
}

func TestStatus(t *testing.T) {
	t.Parallel()
	host := routes{
		"GET /services": answer(200, `{"services":[{"name":"orders","state":"PAUSED","pauseReasons":["DISCONNECTED"],"error":"no broker"}]}`),
		"GET /hosts":    answer(200, `{"hosts":[{"name":"east","services":["orders"]},{"name":"west"}]}`),
		"GET /plugins":  answer(200, `{"plugins":[{"path":"sluice-plugin-x","error":"half copied"}]}`),
	}.serve(t)
	sluice(t, "", "status", host).expect(0, "PAUSED (DISCONNECTED)", "orders: no broker", "east", "west", "sluice-plugin-x: half copied")
	sluice(t, "", "__complete", "pause", host, "or").expect(0, "orders\n")
}

func TestServiceAddSendsTheFileUnderItsName(t *testing.T) {
	t.Parallel()
	const document = "serviceName: orders?1é\n"
	host := routes{"PUT /services/{name}": func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) != document || r.Header.Get("If-None-Match") != "*" {
			t.Errorf("got %q %v", body, r.Header)
		}
		_, _ = fmt.Fprintf(w, `{"name":%q}`, r.PathValue("name"))
	}}.serve(t)
	sluice(t, document, "service", "add", "-", host).expect(0, "orders?1é")
	sluice(t, "\ufeff{\"services\":[]}", "service", "add", "-", host).expect(1, `no "serviceName"`)
}

func TestServiceAddMarksYAMLThatLooksLikeJSON(t *testing.T) {
	t.Parallel()
	host := routes{"PUT /services/x": func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, `{"name":%q}`, body)
	}}.serve(t)
	sluice(t, "", "service", "add", write(t, t.TempDir(), "x.yaml", "{serviceName: x}"), host).expect(0, "--- {serviceName: x}")
}

func TestTopicsFollowsPages(t *testing.T) {
	t.Parallel()
	pages := map[string]string{
		"":  `{"topics":[{"path":"a\nb","value":9007199254740993}],"next":"2"}`,
		"2": `{"topics":[],"next":"3"}`,
		"3": `{"topics":[{"path":"c","value":"x"}],"next":""}`,
	}
	host := routes{"GET /topics": func(w http.ResponseWriter, r *http.Request) { answer(200, pages[r.FormValue("cursor")])(w, r) }}.serve(t)
	sluice(t, "", "topics", host).expect(0, `a\nb`, "9007199254740993", `"x"`)
	sluice(t, "", "topics", "--json", host).expect(0, `{"topics":[{"path":"a\nb","value":9007199254740993},{"path":"c","value":"x"}]}`)
	sluice(t, "", "topics", "--json", "-n1", host).expect(0, `9007199254740993}]}`)
}

func TestTopicsKeepsThePagesBeforeAFailure(t *testing.T) {
	t.Parallel()
	host := routes{"GET /topics": func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("cursor") == "" {
			answer(200, `{"topics":[{"path":"first","value":{"twice":1,"twice":2}},{"value":null}],"next":"2"}`)(w, r)
		} else {
			answer(503, `{"error":"the store is away"}`)(w, r)
		}
	}}.serve(t)
	sluice(t, "", "topics", host).expect(1, "first", `{"twice":1,"twice":2}`, "null", "the store is away")
}

func TestTopicsStopsWhenItCannotPrint(t *testing.T) {
	t.Parallel()
	endless := routes{"GET /topics": answer(200, `{"topics":[{"path":"a"}],"next":"more"}`)}.serve(t)
	reader, closed := io.Pipe()
	_ = reader.Close()
	var stderr bytes.Buffer
	if status := execute(t.Context(), []string{"topics", endless}, nil, closed, &stderr); status != 1 || !strings.Contains(stderr.String(), "closed pipe") {
		t.Errorf("exit status %d: %s", status, &stderr)
	}
}

func TestANameOfDotsIsOnlyAName(t *testing.T) {
	t.Parallel()
	host := routes{"GET /services/{name}": func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"name":%q}`, r.PathValue("name"))
	}}.serve(t)
	for _, name := range []string{".", "..", "a/../b.c"} {
		sluice(t, "", "status", name, "--json", host).expect(0, `"name":"`+name+`"`)
	}
}

func TestSubResumes(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	host := routes{"GET /subscribe": func(w http.ResponseWriter, r *http.Request) {
		switch resume := r.Header.Get("Last-Event-ID"); {
		case calls.Add(1) == 2:
			answer(503, `{"error":"starting"}`)(w, r)
		case resume == "":
			answer(200, "id: 1\ndata: {\"path\":\"a\",\"value\":1}\n\nevent: heartbeat\ndata: {}\n\nid: 2\ndata: {\"path\":\"cut\"}\n")(w, r)
		case resume == "1":
			answer(200, "event: stale\nid: 1~\ndata: {\"path\":\"a\"}\n\nevent: closed\ndata: {\"error\":\"too slow\"}\n\n")(w, r)
		case resume == "1~":
			answer(200, "id: 2\ndata: {\"path\":\"a\",\"value\":2}\n\n")(w, r)
		}
	}}.serve(t)
	if got := sluice(t, "", "sub", "-n2", host).expect(0, "too slow; reconnecting").stdout; got != "a 1\na (stale)\na 2\n" {
		t.Errorf("got %q", got)
	}
}

func TestDeadLetterRunsNeedAChoiceAndAnEnd(t *testing.T) {
	t.Parallel()
	host := routes{
		"POST /services/x/dead-letters/delete": func(w http.ResponseWriter, r *http.Request) {
			var choice api.Choice
			if err := json.NewDecoder(r.Body).Decode(&choice); err != nil || choice.All || choice.Fields["order"] != "a=b" {
				t.Errorf("got %+v, %v", choice, err)
			}
			answer(200, `{"done":1,"total":2}`+"\n"+`{"done":2,"total":2,"finished":true}`)(w, r)
		},
		"POST /services/x/dead-letters/resend": answer(200, `{"done":3,"total":9}`),
		"GET /services/x/dead-letters":         answer(200, `{"deadLetters":[{"id":"abc"}],"error":"broker lost"}`),
	}.serve(t)
	sluice(t, "", "dlq", "delete", "x", host).expect(1, "--all")
	sluice(t, "", "dlq", "delete", "x", "abc", "--all", host).expect(1, "--all")
	sluice(t, "", "dlq", "delete", "x", "--field", "order=a=b", host).expect(0, "deleted 2 dead letters")
	sluice(t, "", "dlq", "resend", "x", "--all", host).expect(1, "resent 3", "cut short")
	sluice(t, "", "dlq", "ls", "x", host).expect(1, "abc", "broker lost")
}
