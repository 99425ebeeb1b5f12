package main

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/Azure/go-amqp"
)

// A stopwatch times calls on a stocked host. After a call fails, it skips the rest and keeps the error.
type stopwatch struct {
	*stock
	err error
}

// calls times every verb and the common routes. The load's count is that of the documents, dead letters and archive
// records, and its topics also that of the events in one time series.
func calls(name string, services, topics, count int) scenario {
	return scenario{name: name, rounds: 1, load: load{count: count, size: small, topics: topics}, contenders: []contender{
		ours(func(t *trial) error {
			s, err := t.newStock(services)
			if err != nil {
				return err
			}
			w := &stopwatch{stock: s}
			w.offline()
			w.reading()
			w.changing()
			w.documents()
			w.deadLetters()
			w.once("topics --remove, all", w.verb(has("removed"), "topics", "?bench//", "--remove"))
			t.result.peak = t.mark(0).own.peak / 1e6
			return w.err
		}),
	}}
}

func (w *stopwatch) offline() {
	body := string(jsonBody(idBase, small))
	w.often("version", w.verb(has("protocol"), "version"))
	w.often("plugins", w.verb(has("$JQ"), "plugins"))
	w.often("check", w.verb(succeeds, "check", "-c", "sluice.json"))
	w.often("doctor", w.verb(has("orders"), "doctor", "-c", "sluice.json"))
	w.often("try", w.verb(has("bench/k0"), "try", "-c", "sluice.json", "--service", "bench", "--property", "sym=k0", "body.json"))
	w.often("try, one converter", w.verb(has("levels"), "try", "--converter", "$TextMessageToJSONConverter", "--body", body))
	w.once("new converter", w.verb(succeeds, "new", "converter", "trim"))
}

func (w *stopwatch) reading() {
	for _, path := range []string{"/readyz", "/metrics", "/api/v1/services", "/api/v1/topics", "/api/v1/history?path=series"} {
		w.often("GET "+path, func() error { return w.call(http.MethodGet, path, nil, nil) })
	}
	topics := w.t.load.topics
	w.often("status", w.verb(has("orders"), "status"))
	w.often("topics, one", w.verb(repeats("bench/k", 1), "topics", "bench/k1"))
	w.often("topics, all", w.verb(repeats("bench/k", topics), "topics", "?bench//"))
	w.often("history, all", w.verb(repeats(`"sequence"`, topics), "history", "series", "--json"))
	w.often("sub, snapshot of one", w.verb(repeats("bench/k", 1), "sub", "bench/k1", "-n", "1"))
	w.often("sub, snapshot of all", w.verb(repeats("bench/k", topics), "sub", "?bench//", "-n", fmt.Sprint(topics)))
	w.during(func() { w.often("tap, first sample", w.verb(has("after"), "tap", "bench", "-n", "1")) })
}

func (w *stopwatch) changing() {
	w.once("pause", w.verb(has("PAUSED"), "pause", "bench"))
	w.once("resume", w.verb(succeeds, "resume", "bench"))
	w.once("restart", w.verb(succeeds, "restart", "bench"))
	w.once("shared-config add", w.verb(has("saved"), "shared-config", "add", "shared.json"))
	w.once("shared-config update", w.verb(has("saved"), "shared-config", "update", "shared-changed.json"))
	w.once("shared-config rm", w.verb(has("removed"), "shared-config", "rm", "added"))
	w.once("service add", w.verb(has("added"), "service", "add", "service.json"))
	w.once("service update", w.verb(has("added"), "service", "update", "service-changed.json"))
	w.once("service rm", w.verb(has("removed"), "service", "rm", "added"))
}

func (w *stopwatch) documents() {
	count := w.t.load.count
	w.once("send, one", w.verb(succeeds, "send", "outbox", "body.json"))
	w.once("get, one", w.verb(repeats("levels", 1), "get", "inbox", "--minimum", "1"))
	w.once("send --lines, all", w.verb(succeeds, "send", "outbox", "--lines", "bodies.jsonl"))
	w.once("get, all", func() (err error) {
		// A get returns early once the service's share of memory is full, and --all would add a wait for nothing.
		for left := count; left > 0 && err == nil; {
			err = w.verb(func(out string) bool {
				got := strings.Count(out, "levels")
				left -= got
				return got > 0 && left >= 0
			}, "get", "inbox", "--minimum", fmt.Sprint(left))()
		}
		return err
	})
}

// deadLetters looks for the last letter, which is the worst case.
func (w *stopwatch) deadLetters() {
	count := w.t.load.count
	last := "sym=" + w.t.load.key(count-1)
	var id string
	w.often("dlq ls -n 10", w.verb(repeats("sym=", min(10, count)), "dlq", "ls", "orders", "-n", "10"))
	w.often("dlq ls, all", w.verb(func(out string) bool {
		id, _, _ = strings.Cut(out[strings.LastIndex(strings.TrimSpace(out), "\n")+1:], " ")
		return repeats("sym=", count)(out)
	}, "dlq", "ls", "orders"))
	w.often("dlq show, the last", w.verb(has("levels"), "dlq", "show", "orders", id))
	w.often("find, one", w.verb(repeats(last, 2), "find", "orders", last))

	// Paused, the service does not compete for the CPU by failing them again.
	w.untimed(w.verb(succeeds, "pause", "orders"))
	w.once("dlq resend, one", w.verb(has("resent 1 "), "dlq", "resend", "orders", id))
	w.once("dlq resend --all", w.verb(has("resent"), "dlq", "resend", "orders", "--all"))
	w.untimed(w.verb(succeeds, "resume", "orders"))
	w.untimed(func() error { return w.awaitHandled("orders", 2*count) })
	w.once("dlq delete, one", w.verb(has("deleted 1 "), "dlq", "delete", "orders", "--field", last))
	w.once("dlq delete --all", w.verb(has("deleted"), "dlq", "delete", "orders", "--all"))
}

func (w *stopwatch) untimed(f func() error) {
	if w.err == nil {
		w.err = f()
	}
}

func (w *stopwatch) once(name string, f func() error) { w.time(name, 1, f) }

// often is for a call that changes nothing.
func (w *stopwatch) often(name string, f func() error) { w.time(name, 5, f) }

// time records the median of up to n runs. A slow call is steady enough with fewer.
func (w *stopwatch) time(name string, n int, f func() error) {
	const enough = 500 * time.Millisecond
	var runs []float64
	for first := time.Now(); w.err == nil && len(runs) < n && time.Since(first) < enough; {
		started := time.Now()
		if err := f(); err != nil {
			w.err = fmt.Errorf("%s: %w", name, err)
		}
		runs = append(runs, milliseconds(time.Since(started)))
	}
	if w.err == nil {
		w.t.result.timings = append(w.t.result.timings, timing{name, median(runs)})
	}
}

// during keeps messages coming to the service bench while f runs.
func (w *stopwatch) during(f func()) {
	w.untimed(func() error {
		sender, err := w.t.sender(amqp.SenderSettleModeSettled)
		if err != nil {
			return err
		}
		done := make(chan struct{})
		go func() {
			defer close(done)
			f()
		}()
		for {
			select {
			case <-done:
				return w.err
			case <-time.After(2 * time.Millisecond):
				if err := sender.Send(w.t.ctx, w.t.load.message(0), nil); err != nil {
					w.t.fail(err)
				}
			}
		}
	})
}

// verb runs the command line in the trial's directory, and checks what it printed.
func (w *stopwatch) verb(good func(out string) bool, args ...string) func() error {
	return func() error {
		program, err := besideUs("sluice")
		if err != nil {
			return err
		}
		dog := time.AfterFunc(patience, func() { w.t.fail(fmt.Errorf("sluice %s is stuck", args[0])) })
		defer dog.Stop()
		var out, errs bytes.Buffer
		cmd := exec.CommandContext(w.t.ctx, program, args...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = w.t.dir, &out, &errs
		cmd.Env = append(os.Environ(), "SLUICE_URL="+w.url, "SLUICE_TOKEN="+token, "SLUICE_DATA_DIR="+filepath.Join(w.t.dir, "data"))
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%w: %s%.500s", err, &errs, &out)
		}
		if !good(out.String()) {
			return fmt.Errorf("unexpected output of %d bytes: %.500s", out.Len(), &out)
		}
		return nil
	}
}

func succeeds(string) bool { return true }

func has(text string) func(string) bool {
	return func(out string) bool { return strings.Contains(out, text) }
}

func repeats(text string, n int) func(string) bool {
	return func(out string) bool { return strings.Count(out, text) == n }
}
