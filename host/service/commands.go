package service

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/plugin"
)

// settleLimit is how long a command waits to show its effect. The work goes on after that.
const settleLimit = 10 * time.Second

// Pause stops a service on every host, until it is resumed.
func (s *Set) Pause(ctx context.Context, name string) (Status, error) {
	return s.command(ctx, name, func(_ *service, c *control) error {
		c.Paused = true
		return nil
	})
}

// Resume clears every pause reason that does not clear itself. With deadLetter, the bad message that paused the
// service is moved aside when it comes again.
func (s *Set) Resume(ctx context.Context, name string, deadLetter bool) (Status, error) {
	return s.command(ctx, name, func(service *service, c *control) error {
		c.Paused, c.Resumed, c.MoveAside = false, uuid.NewString(), ""
		if !deadLetter {
			return nil
		}
		if c.MoveAside = service.culprit(); c.MoveAside == "" {
			return errorf(ErrConflict, "no bad message has paused %q, so there is none to dead-letter", name)
		}
		return nil
	})
}

// Restart drains a service, configures its components anew and starts it again. One that an operator has paused stays so.
func (s *Set) Restart(ctx context.Context, name string) (Status, error) {
	return s.command(ctx, name, func(_ *service, c *control) error {
		c.Resumed, c.MoveAside = uuid.NewString(), ""
		c.Restarted = c.Resumed
		return nil
	})
}

func (s *Set) command(ctx context.Context, name string, edit func(*service, *control) error) (Status, error) {
	err := s.change(ctx, func() error {
		service, err := s.find(name)
		if err != nil {
			return err
		}
		if err := s.dynamic(); err != nil {
			return err
		}
		c := service.currentControl()
		if err := edit(service, &c); err != nil {
			return err
		}
		return controls.put(ctx, s.node.State(), name, c)
	})
	if err != nil {
		return Status{}, err
	}
	return s.settled(ctx, name)
}

// settled gives a service's status once it has acted on the latest change.
func (s *Set) settled(ctx context.Context, name string) (Status, error) {
	service, err := s.find(name)
	if err != nil {
		return Status{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, settleLimit)
	defer cancel()
	service.await(ctx, func() bool { return !service.busy })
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
	err := s.change(ctx, func() error {
		if err := s.mayEdit(name); err != nil {
			return err
		}
		c := s.file()
		service, faults := c.ParseService(document)
		switch {
		case len(faults) > 0:
			return faults
		case service.Name != name:
			return errorf(ErrInvalid, "the service is named %q in the document and %q in the request", service.Name, name)
		case service.Connection == nil && s.shared[service.SharedConfig] == nil:
			return errorf(ErrInvalid, "there is no shared configuration %q; add it first", service.SharedConfig)
		}
		trial, err := s.assembler(c).AssembleAll(ctx, []*config.Service{service})
		if err != nil {
			return err
		}
		trial.Close()
		return addedServices.put(ctx, s.node.State(), name, service.Document)
	})
	if err != nil {
		return Status{}, err
	}
	return s.settled(ctx, name)
}

func (s *Set) mayEdit(name string) error {
	if existing := s.services[name]; existing != nil && !existing.config.FromAPI {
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
		if !service.config.FromAPI && !service.currentControl().Paused {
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
		return addedServices.remove(ctx, s.node.State(), name)
	})
	if err != nil {
		return err
	}
	select {
	case <-service.done:
	case <-ctx.Done():
	case <-time.After(settleLimit):
	}
	return nil
}

// HasShared tells whether a shared configuration of that name has been added through the API.
func (s *Set) HasShared(ctx context.Context, name string) (bool, error) {
	stored, err := s.node.State().Get(ctx, string(addedShared)+name)
	return stored != nil, unavailable(err)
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
		return addedShared.put(ctx, s.node.State(), name, shared.Document)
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
		return addedShared.remove(ctx, s.node.State(), name)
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
	r := service.currentRun()
	if r == nil {
		return nil, errorf(ErrUnavailable, "the service %q is not running on this host: %s", name, current.why())
	}
	output, err := r.assembly.steerer.Operate(ctx, r.id, operation, input)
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
