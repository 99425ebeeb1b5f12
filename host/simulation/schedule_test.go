package simulation

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-gateway/sluice/host/lifecycle"
)

var (
	schedules = flag.Uint64("schedules", 250, "how many schedules each kind of service goes through")
	firstSeed = flag.Uint64("seed", 1, "that of the first schedule")
)

// kind is a service type with its parameters, and what is expected of it.
type kind struct {
	serviceType, parameters     string
	ordered, envelopes, results bool
	end                         string // where its results go
}

var kinds = map[string]kind{
	"listener":        {serviceType: "QUEUE_LISTENER", parameters: `{"sourceName":"q"}`, ordered: true},
	"lazy listener":   {serviceType: "QUEUE_LISTENER", parameters: `{"sourceName":"q","acknowledgeMode":"DUPS_OK_ACKNOWLEDGE"}`, ordered: true},
	"three consumers": {serviceType: "QUEUE_LISTENER", parameters: `{"sourceName":"q","consumerCount":3,"acknowledgeMode":"CLIENT_ACKNOWLEDGE"}`},
	"poller":          {serviceType: "QUEUE_POLLER", parameters: `{"sourceName":"q","maxBatchSize":7}`, ordered: true},
	"documents":       {serviceType: "DOCUMENT_LISTEN", parameters: `{"sourceName":"q","redeliveryDelaysMs":[100,200]}`, envelopes: true, ordered: true},
	"five executions": {serviceType: "DOCUMENT_LISTEN", parameters: `{"sourceName":"q","redeliveryDelaysMs":[100],"maxConcurrentExecutions":5}`, envelopes: true},
	"trigger":         {serviceType: "QUEUE_TRIGGER", parameters: `{"sourceName":"q","reply":true,"replyTo":"r"}`, results: true, end: "replies"},
	"get":             {serviceType: "DOCUMENT_GET", parameters: `{"sourceName":"q"}`, envelopes: true, results: true, end: "client"},
}

// A seed fixes the setup, the messages and the faults. Goroutines that are ready at the same moment still run in any order.
func TestThePromisesHoldThroughAnyFaults(t *testing.T) {
	for name, k := range kinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := *firstSeed; seed < *firstSeed+*schedules && !t.Failed(); seed++ {
				synctest.Test(t, func(t *testing.T) {
					w := newWorld(t, k, seed)
					if w.play(); t.Failed() {
						t.Logf("-schedules 1 -seed %d shows every step of %+v", seed, w.setup)
					}
				})
			}
		})
	}
}

// faults are what can happen next. Each outage ends by itself.
var faults = []struct {
	name string
	do   func(*world)
}{
	{"publish", (*world).publish},
	{"publish", (*world).publish},
	{"outage", (*world).outage},
	{"outage", (*world).outage},
	{"outage", (*world).outage},
	{"cut", func(w *world) { w.mu.Change(w.cutLinks) }},
	{"pause", func(w *world) { w.control(func(c *lifecycle.Control) { c.Paused = true }) }},
	{"resume", (*world).resume},
	{"restart", func(w *world) { w.control(func(c *lifecycle.Control) { c.Resumed += "."; c.Restarted = c.Resumed }) }},
	{"swap", func(w *world) { w.host.machine.Send(lifecycle.Swapped{ServiceType: w.draw(2) == 0}) }},
	{"move aside", (*world).moveAside},
	{"move aside", (*world).moveAside},
	{"plugin crash", (*world).killPlugin},
	{"stop", func(w *world) { w.stopHost(); w.startHost() }},
	{"kill", (*world).killHost},
}

func (w *world) play() {
	w.startHost()
	defer func() {
		w.stopHost()
		time.Sleep(time.Hour) // for the last timers
	}()
	w.publish()
	for range w.draw(16) {
		w.pass(time.Duration(w.draw(1 + int(locked(w, func() time.Duration { return oneOf(w.random, 5*w.longestDelay, time.Second, 10*time.Second) })))))
		fault := faults[w.draw(len(faults))]
		w.trace(fault.name)
		fault.do(w)
	}
	if w.drain() {
		w.mu.Change(func() {
			w.checkCounts()
			w.mended, w.resending, w.queue = true, true, slices.Clone(w.letters)
			w.dispatch()
		})
	}
	if !w.t.Failed() && w.drain() {
		w.mu.Change(w.checkComplete)
	}
}

// drain has an operator deal only with pauses, and tells whether the queue became empty: every outage that ends is
// followed by progress.
func (w *world) drain() bool {
	for deadline := time.Now().Add(10 * time.Minute); time.Now().Before(deadline); w.pass(time.Second) {
		if locked(w, func() bool { return len(w.queue) == 0 }) {
			synctest.Wait()
			return true
		}
		if state := w.host.machine.State(); state.Fault != nil {
			w.moveAside()
		} else if state.Requested() {
			w.resume()
		}
	}
	_, _, holding := w.host.monitor.Holding()
	w.fail("no progress at %v, in %+v, holding for %v", locked(w, func() []string { return w.queue[0].documents }), w.host.machine.State(), holding)
	return false
}

// pass lets time go by, in which a client may get documents.
func (w *world) pass(d time.Duration) {
	if run := w.host.run.Load(); run != nil && w.end == "client" {
		go w.get(run.Operate)
	}
	time.Sleep(d)
}

func (w *world) get(operate func(context.Context, string, []byte) ([]byte, error)) {
	var got struct {
		Documents []struct{ Body string }
		Receipt   string
	}
	answer, err := operate(context.Background(), "get", []byte(`{"timeoutMs":300}`))
	if err != nil || json.Unmarshal(answer, &got) != nil {
		return
	}
	next := "release"
	if w.draw(5) > 0 {
		next = "ack"
		w.mu.Change(func() {
			for _, d := range got.Documents {
				w.taken["client"][d.Body]++ // again if its ack is lost
			}
		})
	}
	_, _ = operate(context.Background(), next, fmt.Appendf(nil, `{"receipt":%s}`, strconv.Quote(got.Receipt)))
}

func (w *world) outage() {
	w.mu.Change(func() {
		peer := oneOf(w.random, append([]string{"broker", "store", "converter", "archive", "dead letters", "replies"}, w.outputs...)...)
		w.trace("of", peer)
		if w.down[peer]++; peer == "broker" {
			w.cutLinks()
		}
		time.AfterFunc(oneOf(w.random, 30*time.Millisecond, 2*time.Second, 40*time.Second), func() { w.mu.Change(func() { w.down[peer]-- }) })
	})
}

func (w *world) cutLinks() {
	links := slices.Clone(w.links)
	for _, l := range links {
		l.credit = 0 // or one would get what another returns
	}
	for _, l := range links {
		l.end(true)
	}
}

func (w *world) control(edit func(*lifecycle.Control)) {
	w.mu.Change(func() { edit(&w.stored.Control) })
	w.announce()
}

func (w *world) resume() {
	w.control(func(c *lifecycle.Control) { c.Paused, c.Resumed = false, c.Resumed+"." })
}

func (w *world) moveAside() {
	h := w.host
	if fault := h.machine.State().Fault; fault != nil {
		if h.notes.SetAside(context.Background(), fault.Held.ID, fault.Held.Error) == nil {
			w.resume()
		}
	} else if held, _, _ := h.monitor.Holding(); held != nil {
		w.mu.Change(func() { w.movedAside = append(w.movedAside, string(held.Message.Body)) })
		_ = h.monitor.MoveAside(context.Background(), held.ID) // it may be held no longer
	}
}

func (w *world) killPlugin() {
	if run := w.host.run.Load(); run != nil {
		run.Plugin.(*process).kill()
	}
}

func (w *world) stopHost() {
	w.mu.Change(func() { w.notesAtRisk = false })
	w.host.machine.Send(lifecycle.End{Why: errors.New("stopped")})
	select {
	case <-w.host.ended:
	case <-time.After(time.Minute):
		w.fail("the host does not stop from %+v", w.host.machine.State())
	}
	w.mu.Change(func() { w.restarted, w.crashed = true, w.crashed || w.notesAtRisk })
}

func (w *world) killHost() {
	w.mu.Change(func() {
		w.crashed = true
		w.host.kill()
		w.cutLinks()
	})
	w.stopHost()
	w.startHost()
}
