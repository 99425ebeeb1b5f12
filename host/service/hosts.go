package service

import (
	"cmp"
	"context"
	"errors"
)

// filedFlag is up while any host has a service in its configuration file.
func filedFlag(service string) string { return "filed " + service }

// takeLease waits, on standby, until this host may run the service.
func (s *service) takeLease(ctx context.Context) (err error) {
	if s.lease != nil && !closed(s.lease.Lost()) {
		return nil
	}
	name := "service/" + s.config.Name
	if s.lease, err = s.set.node.TryAcquire(ctx, name); s.lease != nil || err != nil {
		return err
	}
	s.log.Info("on standby while another host runs it")
	s.idle.closeAll(s) // a subscription kept here would only collect copies of what the other host gets
	s.set.topics.StandBy(s.config.Name)
	s.settle(ctx, func() { s.standby, s.outage = true, nil })
	defer s.update(func() { s.standby = false })
	if s.lease, err = s.set.node.Acquire(ctx, name); err != nil {
		return err
	}
	// The last holder may have let go for a pause that this host has yet to hear of, which ends ctx.
	err = s.set.catchUp(ctx)
	return cmp.Or(ctx.Err(), err)
}

// abdicate cuts a run short if it loses its lease. Its messages return to the broker without waiting for a write that
// NATS may never answer, so that they are ahead of the rest when the next holder starts.
func (r *run) abdicate(lost <-chan struct{}) {
	select {
	case <-lost:
	case <-r.ctx.Done():
		return
	}
	r.fail(errors.New("this host has lost the service's lease"))
	r.cut()
	r.mu.Lock()
	sources := r.sources
	r.mu.Unlock()
	for _, source := range sources {
		if !source.consumer.worthKeeping() {
			r.service.tidy("closing a consumer", source.consumer.Close)
		}
	}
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
	node, name, last := s.set.node, s.config.Name, false
	s.tidy("asking the other hosts", func(ctx context.Context) error {
		err := node.Refresh(ctx)
		last = err == nil && !node.Flagged(filedFlag(name))
		return err
	})
	if !last {
		return
	}
	if source, err := s.subscription(); err == nil && !source.Durable {
		s.tidy("ending the subscription", s.unsubscribe)
	}
	s.tidy("forgetting the pause", func(ctx context.Context) error {
		return cmp.Or(controls.remove(ctx, node.State(), name), faults.remove(ctx, node.State(), name))
	})
}
