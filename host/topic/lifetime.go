package topic

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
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
func (s *Store) StandBy(service string) {
	s.tenancy.Lock()
	defer s.tenancy.Unlock()
	s.node.SetFlag(presentFlag(service), true)
	s.node.SetFlag(runningFlag(service), true)
}

// SetLive says whether this host is feeding a service's topics. They are stale while no host is.
func (s *Store) SetLive(service string, live bool) {
	s.node.SetFlag(liveFlag(service), live)
	s.noticeLiveness()
}

// noticeLiveness tells subscribers of the services that have gone stale or live.
func (s *Store) noticeLiveness() {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := map[string]Kind{}
	for service, o := range s.owners {
		if stale := !s.node.Flagged(liveFlag(service)); stale != o.stale {
			if o.stale, changed[service] = stale, Live; stale {
				changed[service] = Stale
			}
		}
	}
	if len(changed) == 0 || len(s.audiences) == 0 {
		return
	}
	for _, e := range s.topics {
		if !e.exists() || !e.stored {
			continue
		}
		if kind, ok := changed[e.origin.service]; ok {
			s.offer(e.path, func() *Event { return &Event{Kind: kind, Path: e.path} })
		}
	}
	s.deliver()
}

// Leave removes the topics that the persistence policy ties to a service, unless another host still runs it. Those
// that stay go stale. If it fails, the store removes them later by itself.
func (s *Store) Leave(ctx context.Context, service string, why Departure) error {
	s.tenancy.Lock()
	defer s.tenancy.Unlock()
	defer s.noticeLiveness()
	s.node.SetFlag(liveFlag(service), false)
	s.node.SetFlag(runningFlag(service), false)
	s.node.SetFlag(presentFlag(service), why == ServicePaused)
	if err := s.synchronize(ctx); err != nil || !slices.Contains(s.fleetingServices(), service) {
		return err
	}
	if why == HostStopped {
		// Another host may be just starting the service. If it is not, it will sweep.
		if hosts, err := s.node.Hosts(ctx); err != nil || len(hosts) > 1 {
			return err
		}
	}
	if err := s.node.Refresh(ctx); err != nil {
		return err
	}
	return s.remove(ctx, nil, s.unkept(service))
}

// unkept picks the topics of a service that no host's flag keeps.
func (s *Store) unkept(service string) func(*entry) bool {
	running, present := s.node.Flagged(runningFlag(service)), s.node.Flagged(presentFlag(service))
	return func(e *entry) bool {
		o := e.origin
		return o.service == service && (o.Persistence == Service && !running || o.Persistence == Session && !present)
	}
}

func (s *Store) fleetingServices() (services []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for service, o := range s.owners {
		if o.bySession+o.byService > 0 {
			services = append(services, service)
		}
	}
	return services
}

// sweepLastSession removes what a gateway left behind when its last host crashed.
func (s *Store) sweepLastSession(ctx context.Context) error {
	if len(s.fleetingServices()) == 0 {
		return nil
	}
	if alone, err := s.node.Alone(ctx); !alone {
		return err
	}
	return s.remove(ctx, nil, func(e *entry) bool { return e.origin.Persistence >= Session })
}

// sweep removes the topics of services whose last host has crashed.
func (s *Store) sweep(ctx context.Context) error {
	abandoned := s.abandonedServices()
	if len(abandoned) == 0 {
		return nil
	}
	s.tenancy.Lock()
	defer s.tenancy.Unlock()
	// The flags that this host has heard may be old.
	if err := s.node.Refresh(ctx); err != nil {
		return err
	}
	for _, service := range abandoned {
		if err := s.remove(ctx, nil, s.unkept(service)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) abandonedServices() (services []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for service, o := range s.owners {
		switch {
		case (o.byService == 0 || s.node.Flagged(runningFlag(service))) && (o.bySession == 0 || s.node.Flagged(presentFlag(service))):
			o.abandoned = time.Time{}
		case o.abandoned.IsZero():
			o.abandoned = time.Now()
		case time.Since(o.abandoned) > takeoverTime:
			services = append(services, service)
		}
	}
	return services
}

// Remove removes the topics in a scope, whatever their persistence policy, and so frees their paths for another type
// or other properties. It fails if one of them is updated meanwhile.
func (s *Store) Remove(ctx context.Context, scope Scope) error {
	return s.remove(ctx, scope, func(*entry) bool { return true })
}

// remove replaces topics by markers, which reach every host and subscriber as updates do. A marker is refused if its
// topic has had an update since it was chosen.
func (s *Store) remove(ctx context.Context, scope Scope, doomed func(*entry) bool) error {
	if err := s.synchronize(ctx); err != nil {
		return err
	}
	markers, origins := map[*stream][]record{}, map[*origin]*origin{}
	s.scan(scope, "", func(e *entry) bool {
		if !e.exists() || !e.stored || !doomed(e) {
			return true
		}
		if origins[e.origin] == nil {
			origins[e.origin] = newOrigin(e.origin.service, pb.Type_TYPE_UNSPECIFIED, e.origin.Properties)
		}
		r := record{path: e.path, origin: origins[e.origin]}
		if len(e.events) > 0 {
			r.replaces, r.conditional = e.events[len(e.events)-1].sequence, true
		}
		markers[e.stream] = append(markers[e.stream], r)
		return true
	})
	for st, records := range markers {
		for batch := range slices.Chunk(records, s.node.MaxBatch()) {
			if err := st.submit(ctx, &request{records: batch}); err != nil {
				return fmt.Errorf("remove topics: %w", err)
			}
		}
	}
	return s.synchronize(ctx)
}
