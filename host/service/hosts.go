package service

import (
	"cmp"
	"context"

	"github.com/sluice-gateway/sluice/host/cond"
	"github.com/sluice-gateway/sluice/host/lifecycle"
	"github.com/sluice-gateway/sluice/host/store"
)

// filedFlag is up while any host has a service in its configuration file.
func filedFlag(service string) string { return "filed " + service }

func (s *service) leaseName() string { return "service/" + s.config.Name }

// takeLease gives lifecycle.ErrStandby if another host has it.
func (s *service) takeLease(ctx context.Context) (err error) {
	if s.lease != nil && !cond.Closed(s.lease.Lost()) {
		return nil
	}
	if s.lease, err = s.set.store.TryAcquire(ctx, s.leaseName()); s.lease != nil || err != nil {
		return err
	}
	s.log.Info("on standby while another host runs it")
	s.trouble = noTrouble
	s.idle.closeAll(s) // a subscription kept here would only collect copies of what the other host gets
	s.set.topics.StandBy(s.config.Name)
	return lifecycle.ErrStandby
}

func (s *service) AwaitLease(ctx context.Context) (err error) {
	if s.lease, err = store.Acquire(ctx, s.set.store, s.leaseName()); err != nil {
		return err
	}
	// The last holder may have let go for a pause that this host has yet to hear of.
	err = s.set.catchUp(ctx)
	return cmp.Or(ctx.Err(), err)
}

// yieldLease lets another host run the service, unless its backlog exists only on this host's connection.
func (s *service) yieldLease() {
	if s.lease != nil && !s.idle.keepBacklog() {
		s.lease.Release()
		s.lease = nil
	}
}

// forget ends the pause and the passing subscription of a removed service, unless another host's file still has it.
func (s *service) forget() {
	kept, name, last := s.set.store, s.config.Name, false
	s.tidy("asking the other hosts", func(ctx context.Context) error {
		err := kept.Refresh(ctx)
		last = err == nil && !kept.Flagged(filedFlag(name))
		return err
	})
	if !last {
		return
	}
	if source, err := s.subscription(); err == nil && !source.Durable {
		s.tidy("ending the subscription", s.unsubscribe)
	}
	s.tidy("forgetting the pause", func(ctx context.Context) error {
		return cmp.Or(controls.remove(ctx, kept, name), faults.remove(ctx, kept, name), notes.remove(ctx, kept, name))
	})
}
