package topic

import (
	"slices"
	"time"
)

// A subscriber is too slow once maxBacklog bytes wait for it, or stalledBacklog when it has taken nothing for stallTime.
// Subscribers share their events, so many slow ones take little more memory than one.
const (
	maxBacklog     = 128 << 20
	stalledBacklog = 8 << 20
	stallTime      = 30 * time.Second
)

// audience is the subscriptions with one scope, for which an event is matched once. All here needs Tree.mu.
type audience struct {
	scope   Scope
	members []*Subscription
	offered parcel
}

// parcel is events that travel together. Once delivered, it is shared and never changed.
type parcel struct {
	events []*Event
	weight int
}

func (t *Tree) join(sub *Subscription, scope Scope) {
	i := slices.IndexFunc(t.audiences, func(a *audience) bool {
		return slices.EqualFunc(a.scope, scope, func(a, b *Selector) bool { return a.text == b.text })
	})
	if i < 0 {
		i, t.audiences = len(t.audiences), append(t.audiences, &audience{scope: scope})
	}
	sub.audience = t.audiences[i]
	sub.audience.members = append(sub.audience.members, sub)
}

func (t *Tree) part(sub *Subscription) {
	a := sub.audience
	if a.members = slices.DeleteFunc(a.members, func(other *Subscription) bool { return other == sub }); len(a.members) == 0 {
		t.audiences = slices.DeleteFunc(t.audiences, func(other *audience) bool { return other == a })
	}
}

// offer sets an event aside for each audience of a path. It is made only if there is one.
func (t *Tree) offer(path string, create func() *Event) {
	var e *Event
	for _, a := range t.audiences {
		if !inScope(a.scope, path) {
			continue
		}
		if e == nil {
			e = create()
		}
		a.offered.events = append(a.offered.events, e)
		a.offered.weight += e.weight()
	}
}

// deliver hands over what was offered. It never waits for a subscriber.
func (t *Tree) deliver() {
	var slow []*Subscription
	for _, a := range t.audiences {
		if len(a.offered.events) == 0 {
			continue
		}
		for _, sub := range a.members {
			if !sub.push(a.offered) {
				slow = append(slow, sub)
			}
		}
		a.offered = parcel{}
	}
	for _, sub := range slow {
		sub.end(ErrTooSlow)
		t.part(sub)
	}
}

func (t *Tree) endSubscriptions(why error) {
	for _, a := range t.audiences {
		for _, sub := range a.members {
			sub.end(why)
		}
		a.members = nil
	}
	t.audiences = nil
}
