package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/lifecycle"
	"github.com/sluice-gateway/sluice/host/plugin"
)

// effectLimit is how long a command waits to show its effect. The work goes on after that.
const effectLimit = 10 * time.Second

// Pause stops a service on every host, until it is resumed.
func (s *Set) Pause(ctx context.Context, name string) (Status, error) {
	return s.command(ctx, name, func(_ *service, c *lifecycle.Control) error {
		c.Paused = true
		return s.dynamic()
	})
}

// Resume clears every pause reason that does not clear itself. A bad message that paused the service is tried again.
func (s *Set) Resume(ctx context.Context, name string) (Status, error) {
	return s.command(ctx, name, func(service *service, c *lifecycle.Control) error {
		c.Paused, c.Resumed = false, uuid.NewString()
		if err := s.dynamic(); err != nil || service.machine.State().Fault == nil {
			return err
		}
		return service.notes.SetAside(ctx, "", "") // in case a MoveAside has failed half way
	})
}

// Restart drains a service, configures its components anew and starts it again. One that an operator has paused stays so.
func (s *Set) Restart(ctx context.Context, name string) (Status, error) {
	return s.command(ctx, name, func(_ *service, c *lifecycle.Control) error {
		c.Resumed = uuid.NewString()
		c.Restarted = c.Resumed
		return s.dynamic()
	})
}

// MoveAside dead-letters the message that a service is paused or held on, with no further attempt, and lets the service
// go on. Unless id is empty, it has to be that message's. It changes no configuration, so STATIC mode allows it.
func (s *Set) MoveAside(ctx context.Context, name, id string) (Status, error) {
	running, err := s.find(name)
	if err != nil {
		return Status{}, err
	}
	if held, _, _ := running.monitor.Holding(); held != nil && running.machine.State().Fault == nil {
		// This needs no store, which may be what is away.
		switch err := running.monitor.MoveAside(ctx, cmp.Or(id, held.ID)); {
		case errors.Is(err, consume.ErrNotHeld):
			return Status{}, running.notHeld(id)
		case err != nil:
			return Status{}, errorf(ErrConflict, "%v", err)
		}
		return running.status(), nil
	}
	return s.command(ctx, name, func(service *service, c *lifecycle.Control) error {
		f := service.machine.State().Fault
		if f == nil || f.Held == nil || id != "" && id != f.Held.ID {
			return service.notHeld(id)
		}
		c.Paused, c.Resumed = c.Paused && s.file().Static, uuid.NewString()
		return service.notes.SetAside(ctx, f.Held.ID, f.Held.Error)
	})
}

func (s *service) notHeld(id string) error {
	switch status := s.status(); {
	case status.Held != nil:
		return errorf(ErrConflict, "%q is held on the message %s now, and not on %q; nothing was moved", s.config.Name, status.Held.ID, id)
	case status.Standby:
		return errorf(ErrConflict, "no bad message has paused %q, and another host runs it; ask that host about one that it holds", s.config.Name)
	}
	return errorf(ErrConflict, "no bad message has paused %q, and none is held, so there is none to dead-letter", s.config.Name)
}

// command edits what operators have asked of a service, unless edit gives an error.
func (s *Set) command(ctx context.Context, name string, edit func(*service, *lifecycle.Control) error) (Status, error) {
	err := s.change(ctx, func() error {
		service, err := s.find(name)
		if err != nil {
			return err
		}
		state := service.machine.State()
		c := state.Control
		c.Paused = state.Requested()
		if err := edit(service, &c); err != nil {
			return err
		}
		return controls.put(ctx, s.store, name, c)
	})
	if err != nil {
		return Status{}, err
	}
	return s.effect(ctx, name)
}

// effect gives a service's status once it has acted on the latest change.
func (s *Set) effect(ctx context.Context, name string) (Status, error) {
	service, err := s.find(name)
	if err != nil {
		return Status{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, effectLimit)
	defer cancel()
	service.machine.Await(ctx)
	return service.status(), nil
}

func (s *Set) dynamic() error {
	if s.file().Static {
		return errorf(ErrConflict, "the gateway is in STATIC mode; change its file, or set global.framework.mode to DYNAMIC")
	}
	return nil
}

// Put adds or replaces a service.
func (s *Set) Put(ctx context.Context, name string, document []byte) (Status, error) {
	if err := s.mayEdit(name); err != nil {
		return Status{}, err
	}
	c := s.file()
	service, faults := c.ParseService(document)
	if len(faults) > 0 {
		return Status{}, faults
	} else if service.Name != name {
		return Status{}, errorf(ErrInvalid, "the service is named %q in the document and %q in the request", service.Name, name)
	}
	trial, err := s.assembler(c).AssembleAll(ctx, []*config.Service{service}) // outside the lock, since a plugin may be slow
	if err != nil {
		return Status{}, err
	}
	trial.Close()
	err = s.change(ctx, func() error {
		if err := s.mayEdit(name); err != nil {
			return err
		} else if service.Connection == nil && s.shared[service.SharedConfig] == nil {
			return errorf(ErrInvalid, "there is no shared configuration %q; add it first", service.SharedConfig)
		}
		return addedServices.put(ctx, s.store, name, service.Document)
	})
	if err != nil {
		return Status{}, err
	}
	return s.effect(ctx, name)
}

func (s *Set) mayEdit(name string) error {
	if existing, err := s.find(name); err == nil && !existing.config.FromAPI {
		return errorf(ErrConflict, "the service %q belongs to the configuration file; change it there", name)
	}
	return s.dynamic()
}

// Remove ends a service that was added through the API. With unsubscribe, its durable subscription ends too. That is
// allowed for a paused service of the file as well, which then stays until it is taken out of the file.
func (s *Set) Remove(ctx context.Context, name string, unsubscribe bool) error {
	service, err := s.find(name)
	if err != nil {
		return err
	}
	if unsubscribe {
		if _, err := service.subscription(); err != nil {
			return err
		}
		if !service.config.FromAPI && !service.machine.State().Requested() {
			return errorf(ErrConflict, "the service %q belongs to the configuration file; pause it, repeat this, then take it out of the file", name)
		}
		if _, err := s.Pause(ctx, name); err != nil {
			return err
		}
		if err := service.unsubscribe(ctx); err != nil || !service.config.FromAPI {
			return err
		}
	}
	err = s.change(ctx, func() error {
		if err := s.mayEdit(name); err != nil {
			return err
		}
		return addedServices.remove(ctx, s.store, name)
	})
	if err != nil {
		return err
	}
	select {
	case <-service.done:
	case <-ctx.Done():
	case <-time.After(effectLimit):
	}
	return nil
}

// HasShared tells whether a shared configuration of that name has been added through the API.
func (s *Set) HasShared(ctx context.Context, name string) (bool, error) {
	key := string(addedShared) + name
	stored, err := s.store.List(ctx, key)
	return stored[key] != nil, unavailable(err)
}

// PutShared adds or replaces a shared configuration. The services that use it reconnect.
func (s *Set) PutShared(ctx context.Context, name string, document []byte) error {
	return s.change(ctx, func() error {
		if err := s.mayEditShared(name); err != nil {
			return err
		}
		shared, faults := s.file().ParseShared(document)
		if len(faults) > 0 {
			return faults
		}
		if shared.Name != name {
			return errorf(ErrInvalid, "the shared configuration is named %q in the document and %q in the request", shared.Name, name)
		}
		return addedShared.put(ctx, s.store, name, shared.Document)
	})
}

// RemoveShared removes a shared configuration that no service uses.
func (s *Set) RemoveShared(ctx context.Context, name string) error {
	return s.change(ctx, func() error {
		if err := s.mayEditShared(name); err != nil {
			return err
		}
		for _, service := range s.order {
			if service.config.SharedConfig == name || service.sendsVia(name) {
				return errorf(ErrConflict, "the service %q uses the shared configuration %q; remove or change it first", service.config.Name, name)
			}
		}
		if exists, err := s.HasShared(ctx, name); err != nil {
			return err
		} else if !exists {
			return errorf(ErrNotFound, "there is no shared configuration %q", name)
		}
		return addedShared.remove(ctx, s.store, name)
	})
}

func (s *Set) mayEditShared(name string) error {
	if s.file().HasShared(name) {
		return errorf(ErrConflict, "the shared configuration %q belongs to the configuration file; change it there", name)
	}
	return s.dynamic()
}

// Operate calls one of the operations that a service's type declares.
func (s *Set) Operate(ctx context.Context, name, operation string, input []byte) ([]byte, error) {
	service, err := s.find(name)
	if err != nil {
		return nil, err
	}
	current := service.status()
	if current.Operations != nil && !slices.Contains(current.Operations, operation) {
		return nil, errorf(ErrNotFound, "the service %q, a %s, has no operation %q%s", name, current.Type, operation, suggestion(operation, current.Operations))
	}
	r := service.run.Load()
	if r == nil {
		return nil, errorf(ErrUnavailable, "the service %q is not running on this host: %s", name, current.why())
	}
	output, err := r.Operate(ctx, operation, input)
	if err == nil {
		return output, nil
	}
	kind := ErrUnavailable
	switch code := status.Code(err); {
	case code == codes.InvalidArgument:
		kind = ErrInvalid
	case code == codes.NotFound:
		kind = ErrNotFound
	case code == codes.Unknown && !errors.Is(err, plugin.ErrDown):
		kind = err
	}
	return nil, errorf(kind, "%s", status.Convert(err).Message())
}
