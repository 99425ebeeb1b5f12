package e2e

import (
	"net/http"
	"slices"
	"strings"
)

// outage is trouble with something that the hosts depend on. It lasts while a fault is done to them.
type outage struct {
	name  string
	begin func(r *rig) (end func())
}

var noOutage = outage{name: "no outage", begin: func(*rig) func() { return func() {} }}

// sinkOutages leave the broker alone.
var sinkOutages = []outage{
	{name: "HTTP sinks hang", begin: func(r *rig) func() { return r.answerWith(hang) }},
	{name: "HTTP sinks answer 429", begin: func(r *rig) func() { return r.answerWith(http.StatusTooManyRequests) }},
	{name: "HTTP sinks answer 500", begin: func(r *rig) func() { return r.answerWith(http.StatusInternalServerError) }},
	{name: "HTTP sinks answer 502 to 504", begin: func(r *rig) func() { return r.answerWith(http.StatusBadGateway + r.random.IntN(3)) }},
	{name: "target queue is full", begin: (*rig).stopDrains},
}

// answerWith has every HTTP sink answer with a status until end is called. It returns once a request has met that.
func (r *rig) answerWith(status int) (end func()) {
	var sinks []*httpSink
	for _, l := range r.lanes {
		// A document listener's own retry settings say how many failures count against a document.
		if l.http != nil && (status != http.StatusInternalServerError || l.kind != "DOCUMENT_LISTEN") {
			l.http.answerWith(status)
			sinks = append(sinks, l.http)
		}
	}
	r.await("a sink has been asked", func() bool { return slices.ContainsFunc(sinks, (*httpSink).asked) })
	return func() {
		for _, sink := range sinks {
			sink.answerWith(http.StatusOK)
		}
	}
}

// stopDrains returns once a service says that its target is full.
func (r *rig) stopDrains() (end func()) {
	set := func(stopped bool) {
		for _, l := range r.lanes {
			if l.drain != nil {
				l.drain.stopped.Store(stopped)
			}
		}
	}
	set(true)
	r.await("the target queue is full", func() bool {
		return r.anyService(func(s status) bool { return strings.Contains(s.Error, "the queue is full") })
	})
	return func() { set(false) }
}
