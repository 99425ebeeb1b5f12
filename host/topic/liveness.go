package topic

import (
	"slices"

	"github.com/sluice-gateway/sluice/host/store"
)

// noticeCount is how many notices are handed over at a time.
const noticeCount = 1000

// SetLive says whether this host is feeding a service's topics. They are stale while no host is.
func (t *Tree) SetLive(service string, live bool) {
	t.mu.Lock()
	t.isStale(service) // so that the change shows
	t.mu.Unlock()
	t.store.SetFlag(liveFlag(service), live)
	t.noticeLiveness()
}

// isStale gives what subscribers are told of a service until noticeLiveness finds otherwise. It needs t.mu.
func (t *Tree) isStale(service string) bool {
	stale, known := t.stale[service]
	if !known {
		stale = !t.store.Flagged(liveFlag(service))
		t.stale[service] = stale
	}
	return stale
}

// noticeLiveness tells subscribers of the services that have gone stale or live.
func (t *Tree) noticeLiveness() {
	t.noticing.Lock()
	defer t.noticing.Unlock()
	changed, prefix := t.changeLiveness()
	if len(changed) == 0 {
		return
	}
	var notices []*Event
	handOver := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, notice := range notices {
			t.offer(notice.Path, func() *Event { return notice })
		}
		t.deliver()
		notices = nil
	}
	err := t.store.Scan(t.life, prefix, "", func(e store.Entry) bool {
		if kind, ok := changed[e.Origin.Service]; ok {
			if notices = append(notices, &Event{Kind: kind, Path: e.Path}); len(notices) == noticeCount {
				handOver()
			}
		}
		return true
	})
	if handOver(); err != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.endSubscriptions(ErrInterrupted)
	}
}

// changeLiveness gives the services with topics of which subscribers have to be told, and the start of all their paths.
func (t *Tree) changeLiveness() (changed map[string]Kind, prefix string) {
	origins := t.store.Origins()
	t.mu.Lock()
	defer t.mu.Unlock()
	changed = map[string]Kind{}
	for _, o := range origins {
		t.isStale(o.Service) // so that its next change shows
	}
	for service, told := range t.stale {
		stale := !t.store.Flagged(liveFlag(service))
		if t.stale[service] = stale; stale == told || len(t.audiences) == 0 || !slices.ContainsFunc(origins, func(o *store.Origin) bool { return o.Service == service }) {
			continue
		}
		if changed[service] = Live; stale {
			changed[service] = Stale
		}
	}
	for i, a := range t.audiences {
		own := scopePrefix(a.scope)
		if i == 0 {
			prefix = own
		}
		for len(prefix) > len(own) || prefix != own[:len(prefix)] {
			prefix = prefix[:len(prefix)-1]
		}
	}
	return changed, prefix
}
