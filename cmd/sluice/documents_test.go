package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice-gateway/sluice/host/api"
)

// outbox is a DOCUMENT_SEND service. It refuses the body "bad", and fails a whole call that has "crash".
type outbox struct {
	mu       sync.Mutex
	accepted []string
}

func (o *outbox) serve(t *testing.T) string {
	return routes{"POST /services/out/operations/send": func(w http.ResponseWriter, r *http.Request) {
		o.mu.Lock()
		defer o.mu.Unlock()
		var input struct{ Documents []incoming }
		if r.ContentLength > api.MinOperationBytes || json.NewDecoder(r.Body).Decode(&input) != nil {
			answer(413, `{"error":"too large"}`)(w, r)
			return
		}
		var report sendReport
		for i, d := range input.Documents {
			switch body := string(d.body()); body {
			case "crash":
				answer(503, `{"error":"the plugin died"}`)(w, r)
				return
			case "bad":
				report.Failed, report.Error = append(report.Failed, sendFailure{Document: i, Error: "rejected"}), "some failed"
			default:
				o.accepted, report.Messages = append(o.accepted, body), report.Messages+1
			}
		}
		if report.Error != "" {
			w.WriteHeader(http.StatusBadGateway)
		}
		_ = json.NewEncoder(w).Encode(report)
	}}.serve(t)
}

func TestSendNamesWhatWasNotAccepted(t *testing.T) {
	t.Parallel()
	host := new(outbox).serve(t)
	lines := "bad\n\n" + strings.Repeat("good\n", chunkDocuments) + "bad\ngood"
	sluice(t, lines, "send", "out", "--lines", host).expect(1, "stdin:1: rejected", "stdin:10003: rejected", "sent 10001 documents")
	sluice(t, lines, "send", "out", "--lines", "--json", host).expect(1, `{"document":10001,"source":"stdin:10003","error":"rejected"}`)
	sluice(t, "good\ncrash\n", "send", "out", "--lines", host).expect(1, "not confirmed stdin:1 to stdin:2", "sent 0 documents")
	sluice(t, "good", "send", "other", host).expect(1, "Nothing from stdin on was sent")
}

func TestSendKeepsBytesAndOrder(t *testing.T) {
	t.Parallel()
	var o outbox
	host, dir := o.serve(t), t.TempDir()
	// JSON would make six bytes of each of these, which no request has room for.
	swelling := strings.Repeat("\x01", api.MinOperationBytes/5)
	binary, empty, large := write(t, dir, "binary", "\xff\x00\r\n"), write(t, dir, "empty", ""), write(t, dir, "large", swelling)

	sluice(t, "", "send", "out", binary, filepath.Join(dir, "missing"), host).expect(1, "nothing was sent")
	sluice(t, "piped\n", "send", "out", binary, large, "-", empty, host).expect(0, "sent 4 documents")
	sluice(t, "\ufeffone\r\n\r\n two", "send", "out", "--lines", host).expect(0)
	if want := []string{"\xff\x00\r\n", swelling, "piped\n", "", "one", " two"}; !slices.Equal(o.accepted, want) {
		t.Errorf("got %.20q", o.accepted)
	}
}

// inbox gives the flag for a DOCUMENT_GET service that calls settled with "ack" or "release".
func inbox(t *testing.T, settled func(operation string)) string {
	return routes{
		"POST /services/in/operations/get": answer(200,
			`{"documents":[{"id":"../../up","body":"one"},{"id":"../../up","body":"two\n"},{"id":"","bodyBase64":"/w=="}],"receipt":"r1"}`),
		"POST /services/in/operations/{op}": func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); string(body) != `{"receipt":"r1"}` {
				t.Errorf("got %s", body)
			}
			settled(r.PathValue("op"))
			answer(200, "{}")(w, r)
		},
	}.serve(t)
}

func TestGetAcknowledgesAfterTheWrite(t *testing.T) {
	t.Parallel()
	folder, atAck := filepath.Join(t.TempDir(), "new", "folder"), make(chan []string, 1)
	host := inbox(t, func(operation string) {
		seen := []string{operation}
		files, _ := os.ReadDir(folder)
		for _, file := range files {
			content, _ := os.ReadFile(filepath.Join(folder, file.Name()))
			seen = append(seen, string(content))
		}
		atAck <- seen
	})
	sluice(t, "", "get", "in", "--out", folder, host).expect(0, folder)
	if got := <-atAck; !slices.Equal(got, []string{"ack", "one", "two\n", "\xff"}) {
		t.Errorf("got %q", got)
	}
	if got := sluice(t, "", "get", "in", host).expect(0).stdout; got != "one\ntwo\n\xff" {
		t.Errorf("got %q", got)
	}
}

func TestGetReleasesWhatItCannotWrite(t *testing.T) {
	t.Parallel()
	settled := make(chan string, 2)
	host := inbox(t, func(operation string) { settled <- operation })
	reader, closed := io.Pipe()
	_ = reader.Close()
	var stderr bytes.Buffer
	status := execute(t.Context(), []string{"get", "in", host}, nil, closed, &stderr)
	if status != 1 || len(settled) != 1 || <-settled != "release" {
		t.Errorf("exit status %d: %s", status, &stderr)
	}
}
