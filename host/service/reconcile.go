package service

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/lifecycle"
)

// connection is a broker connection with what it was made from.
type connection struct {
	client *broker.Client
	config broker.Config
	// shared is nil for a connection that belongs to one service.
	shared *config.Shared
}

// checkLimit is how long a changed file waits for its plugins to accept their parameters. A service whose plugins take
// longer shows their verdict in its status.
const checkLimit = 5 * time.Second

// Apply makes c the configuration file's content. Only services that changed are restarted, and a file with faults
// changes nothing. With ErrUnavailable, it may be applied later.
func (s *Set) Apply(ctx context.Context, c *config.Config) error {
	s.secrets.Add(c.Secrets...)
	checking, cancel := context.WithTimeout(ctx, checkLimit)
	defer cancel()
	begun, err := s.assembler(c).beginAll(checking, s.changedIn(c))
	if err != nil {
		return err
	}
	defer begun.discard()
	s.changing.Lock()
	defer s.changing.Unlock()
	return s.reconcile(ctx, c, begun)
}

// changedIn gives the services of c that do not run as they are.
func (s *Set) changedIn(c *config.Config) []*config.Service {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.Services), func(wanted *config.Service) bool {
		running := s.services[wanted.Name]
		return running != nil && running.is(wanted) && !s.losesShared(running, c)
	})
}

// losesShared tells whether c lacks a shared configuration that one of a service's sinks names.
func (s *Set) losesShared(service *service, c *config.Config) bool {
	for name := range s.shared {
		if service.sendsVia(name) && !c.HasShared(name) {
			return true
		}
	}
	return false
}

func (s *Set) assembler(c *config.Config) Assembler {
	return Assembler{Plugins: s.plugins, Secrets: s.secrets, API: c.Host.API, OnSwap: s.swapped}
}

// follow reconciles whenever the shared state changes.
func (s *Set) follow(changes <-chan struct{}) {
	var again <-chan time.Time
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-changes:
		case <-again:
		}
		again = nil
		if err := s.catchUp(s.ctx); err != nil {
			s.log.Debug("reading the shared state", "error", err)
			again = time.After(time.Second)
		}
	}
}

// catchUp follows what the shared state says now.
func (s *Set) catchUp(ctx context.Context) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	return s.reconcile(ctx, s.file(), nil)
}

// change makes a change to the shared state, and then follows it.
func (s *Set) change(ctx context.Context, write func() error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	// The change may build on one that another host has only just made.
	if err := s.reconcile(ctx, s.file(), nil); err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	return s.reconcile(ctx, s.file(), nil)
}

// reconcile brings the services in line with the file and the shared state. It is the only place that starts or ends
// one. It takes out of begun what it uses, and waits for no service: a successor waits for its predecessor by itself.
func (s *Set) reconcile(ctx context.Context, c *config.Config, begun pendingAssemblies) error {
	if s.closed {
		return errorf(ErrUnavailable, "the host is shutting down")
	}
	state, err := s.store.List(ctx, "")
	if err != nil {
		return unavailable(err)
	}
	documents, err1 := addedServices.pick(state)
	sharedDocuments, err2 := addedShared.pick(state)
	allControls, err3 := controls.pick(state)
	allFaults, err4 := faults.pick(state)
	if err := cmp.Or(err1, err2, err3, err4); err != nil {
		return err
	}
	shared := s.connections(c, sharedDocuments)

	maps.DeleteFunc(s.removed, func(_ string, old *service) bool { return cond.Closed(old.done) })
	services := map[string]*service{}
	var order, started []*service
	for _, wanted := range s.wanted(c, documents) {
		service := s.services[wanted.Name]
		if service == nil || !service.is(wanted.Service) || wanted.Connection == nil && service.connection != shared[wanted.SharedConfig] {
			service = s.newService(c, wanted, shared[wanted.SharedConfig], cmp.Or(service, s.removed[wanted.Name]))
			service.begun = begun[wanted.Service]
			delete(begun, wanted.Service)
			started = append(started, service)
		}
		service.machine.Send(lifecycle.Stored{Control: allControls[wanted.Name], Fault: allFaults[wanted.Name].of(service.config)})
		services[wanted.Name], order = service, append(order, service)
	}

	s.mu.Lock()
	before, sharedBefore := s.order, s.shared
	s.config, s.services, s.order, s.shared = c, services, order, shared
	s.mu.Unlock()

	for _, old := range before {
		if successor := services[old.config.Name]; successor == nil {
			s.store.SetFlag(filedFlag(old.config.Name), false)
			old.machine.Send(lifecycle.End{Why: errRemoved})
			s.removed[old.config.Name] = old
		} else if successor != old {
			old.machine.Send(lifecycle.End{Why: errReplaced})
		}
	}
	s.retire(before, sharedBefore)
	for _, service := range started {
		s.store.SetFlag(filedFlag(service.config.Name), !service.config.FromAPI)
		go service.live()
	}
	return nil
}

// retire waits in the background for the services that have been ended, and closes the shared connections that are gone.
func (s *Set) retire(before []*service, sharedBefore map[string]*connection) {
	ended := slices.DeleteFunc(slices.Clone(before), func(old *service) bool { return s.services[old.config.Name] == old })
	gone := slices.DeleteFunc(slices.Collect(maps.Values(sharedBefore)), func(c *connection) bool { return s.shared[c.shared.Name] == c })
	s.retiring.Go(func() {
		for _, old := range ended {
			<-old.done
		}
		for _, c := range gone {
			c.client.Close()
		}
	})
}

// connections gives the shared connections by name, keeping those that have not changed.
func (s *Set) connections(c *config.Config, added map[string]json.RawMessage) map[string]*connection {
	wanted := map[string]*config.Shared{}
	for name, document := range added {
		if shared, faults := c.ParseShared(document); len(faults) == 0 {
			wanted[name] = shared
		} else {
			s.log.Warn("a shared configuration added through the API cannot be used", "name", name, "error", faults.Error())
		}
	}
	for _, shared := range c.Shared {
		wanted[shared.Name] = shared
	}
	connections := map[string]*connection{}
	for name, shared := range wanted {
		if connections[name] = s.shared[name]; connections[name] == nil || connections[name].shared.Fingerprint != shared.Fingerprint {
			s.secrets.Add(shared.Secrets...)
			connections[name] = s.connect(c, name, shared.Connection)
			connections[name].shared = shared
		}
	}
	return connections
}

func (s *Set) connect(c *config.Config, name string, to broker.Config) *connection {
	return &connection{client: broker.NewClient(to, c.ID, name, s.log.Named("broker")), config: to}
}

// wanted is a service that should run. One added through the API may have stopped being valid since, and is then
// shown with its faults.
type wanted struct {
	*config.Service
	invalid error
}

func (s *Set) wanted(c *config.Config, added map[string]json.RawMessage) []wanted {
	var all []wanted
	for _, service := range c.Services {
		all = append(all, wanted{Service: service})
		delete(added, service.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(added)) {
		if service, faults := c.ParseService(added[name]); len(faults) == 0 {
			all = append(all, wanted{Service: service})
		} else {
			all = append(all, wanted{&config.Service{Name: name, FromAPI: true, Fingerprint: faults.Error()}, faults})
		}
	}
	return all
}
