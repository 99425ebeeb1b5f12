package topic

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/host/store"
)

// takeoverTime is how long the topics of a service that no host runs wait for a host that is just starting it.
const takeoverTime = 3 * time.Second

// Departure is why a host stops running a service.
type Departure int

// The departures.
const (
	ServicePaused Departure = iota
	ServiceRemoved
	HostStopped
)

// Each host raises flags for its services, and they fall when it crashes. While one is up on any host:
func liveFlag(service string) string    { return "live " + service }    // the service's topics are not stale
func runningFlag(service string) string { return "running " + service } // its SERVICE topics stay
func presentFlag(service string) string { return "present " + service } // its SESSION topics stay

// StandBy keeps a service's topics for this host, which waits to take the service over, until Leave.
func (t *Tree) StandBy(service string) {
	t.tenancy.Lock()
	defer t.tenancy.Unlock()
	t.store.SetFlag(presentFlag(service), true)
	t.store.SetFlag(runningFlag(service), true)
}

// Leave removes the topics that the persistence policy ties to a service, unless another host still runs it. Those
// that stay go stale. If it fails, the store removes them later by itself.
func (t *Tree) Leave(ctx context.Context, service string, why Departure) error {
	t.tenancy.Lock()
	defer t.tenancy.Unlock()
	t.SetLive(service, false)
	t.store.SetFlag(runningFlag(service), false)
	t.store.SetFlag(presentFlag(service), why == ServicePaused)
	if err := t.store.Sync(ctx); err != nil || !slices.ContainsFunc(t.store.Origins(), t.unkept(service)) {
		return err
	}
	if why == HostStopped {
		// Another host may be just starting the service. If it is not, it will sweep.
		if hosts, err := t.store.Hosts(ctx); err != nil || len(hosts) > 1 {
			return err
		}
	}
	if err := t.store.Refresh(ctx); err != nil {
		return err
	}
	return t.removeOrigins(ctx, t.unkept(service))
}

// unkept picks the origins of a service's topics that no host's flag keeps.
func (t *Tree) unkept(service string) func(*store.Origin) bool {
	running, present := t.store.Flagged(runningFlag(service)), t.store.Flagged(presentFlag(service))
	return func(o *store.Origin) bool {
		return o.Service == service && (o.Persistence == store.Service && !running || o.Persistence == store.Session && !present)
	}
}

func endsWithService(o *store.Origin) bool { return o.Persistence >= store.Session }

// sweepLastSession removes what a gateway left behind when its last host crashed.
func (t *Tree) sweepLastSession(ctx context.Context) error {
	if !slices.ContainsFunc(t.store.Origins(), endsWithService) {
		return nil
	}
	if alone, err := t.store.Alone(ctx); !alone {
		return err
	}
	return t.removeOrigins(ctx, endsWithService)
}

// sweep removes the topics of services whose last host has crashed.
func (t *Tree) sweep(ctx context.Context) error {
	abandoned := t.abandonedServices()
	if len(abandoned) == 0 {
		return nil
	}
	t.tenancy.Lock()
	defer t.tenancy.Unlock()
	// The flags that this host has heard may be old.
	if err := t.store.Refresh(ctx); err != nil {
		return err
	}
	for _, service := range abandoned {
		if err := t.removeOrigins(ctx, t.unkept(service)); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tree) abandonedServices() (services []string) {
	since := map[string]time.Time{}
	for _, o := range t.store.Origins() {
		if _, seen := since[o.Service]; !seen && endsWithService(o) && t.unkept(o.Service)(o) {
			if since[o.Service] = cmp.Or(t.abandoned[o.Service], time.Now()); time.Since(since[o.Service]) > takeoverTime {
				services = append(services, o.Service)
			}
		}
	}
	t.abandoned = since
	return services
}

// Remove removes the topics in a scope, whatever their persistence policy, and so frees their paths for another type
// or other properties. One that is updated meanwhile stays, as if that update had come afterwards.
func (t *Tree) Remove(ctx context.Context, scope Scope) error {
	_, err := t.remove(ctx, scope, func(store.Entry) bool { return true })
	return err
}

func (t *Tree) removeOrigins(ctx context.Context, doomed func(*store.Origin) bool) error {
	_, err := t.remove(ctx, nil, func(e store.Entry) bool { return doomed(e.Origin) })
	return err
}

// remove replaces topics by markers, which reach every host and subscriber as updates do. It says how long it took to
// find them.
func (t *Tree) remove(ctx context.Context, scope Scope, doomed func(store.Entry) bool) (searched time.Duration, err error) {
	if err := t.store.Sync(ctx); err != nil {
		return 0, err
	}
	began, waiting := time.Now(), map[store.Log][]store.Entry{}
	submit := func(log store.Log) {
		searched += time.Since(began)
		err = cmp.Or(err, t.committer(log).submit(ctx, &request{doomed: waiting[log]}))
		began, waiting[log] = time.Now(), nil
	}
	limit := t.store.Limits().Records
	scanErr := t.scan(ctx, scope, "", func(e store.Entry) bool {
		if log := e.Origin.Log; doomed(e) {
			if waiting[log] = append(waiting[log], e); len(waiting[log]) == limit {
				submit(log)
			}
		}
		return err == nil
	})
	for log := range waiting {
		submit(log)
	}
	if searched += time.Since(began); err != nil || scanErr != nil {
		return searched, fmt.Errorf("remove topics: %w", cmp.Or(err, scanErr))
	}
	return searched, t.store.Sync(ctx)
}
