package topic

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	houseInterval = 2 * time.Second
	// trimTime is how much of each interval may go into trimming time series.
	trimTime = houseInterval / 10
)

// keepHouse does what nobody waits for. With nothing to do, a host that owns its store sends its server nothing.
func (s *Store) keepHouse() {
	changed := s.node.Changed()
	for tick := time.Tick(houseInterval); ; {
		s.noticeLiveness()
		select {
		case <-s.life.Done():
			return
		case <-changed:
			changed = s.node.Changed()
		case <-tick:
			if s.forgetMarkers() {
				s.inOrder("", "") // lets go of them
			}
			// Synchronizing finds a lost message that no later one has given away.
			if err := errors.Join(s.synchronize(s.life), s.sweep(s.life), s.trim(s.life)); err != nil {
				s.log.Debug("housekeeping of topics will be tried again", "error", err)
			}
		}
	}
}

// forgetMarkers reports whether any entries, these or others, have left the index.
func (s *Store) forgetMarkers() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.markers) > 0 && time.Since(time.UnixMilli(s.markers[0].millis)) > markerLife {
		if m := s.markers[0]; !m.entry.exists() && len(m.entry.events) == 1 && m.entry.events[0] == m.stamp {
			s.drop(m.entry)
		}
		s.markers[0], s.markers = marker{}, s.markers[1:]
	}
	return s.dropped
}

// trim deletes the events that a "last" range has passed. Readers never see them, so this only frees space. JetStream's
// own MaxAge would count from now, not from the newest event.
func (s *Store) trim(ctx context.Context) error {
	for began := time.Now(); time.Since(began) < trimTime; {
		oldest, found := s.nextOvergrown()
		if !found {
			break
		}
		handle, err := s.js.Stream(ctx, oldest.stream.name)
		if err == nil {
			err = handle.Purge(ctx, jetstream.WithPurgeSubject(oldest.stream.subject(oldest.entry.path)), jetstream.WithPurgeSequence(oldest.sequence))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// nextOvergrown gives the oldest event to keep of some series that needs trimming.
func (s *Store) nextOvergrown() (pick, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for e := range s.overgrown {
		if delete(s.overgrown, e); len(e.events) > 0 {
			return e.pick(e.events[0]), true
		}
	}
	return pick{}, false
}
