package natsread

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"github.com/sluice-gateway/sluice/host/store"
)

// recordBytes is about what a waiting update takes beside its path and value.
const recordBytes = 256

// backlog holds updates between their commit, which never waits for it, and the server.
type backlog struct {
	ready chan struct{}

	mu      sync.Mutex
	records []store.Record
	bytes   int
}

// add drops what finds no room. Clients see that by the sequences, as they do when NATS drops an update.
func (b *backlog) add(records []store.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, r := range records {
		if r.Origin != nil && b.bytes < backlogBytes {
			r.Value = bytes.Clone(r.Value)
			b.records, b.bytes = append(b.records, r), b.bytes+recordBytes+len(r.Path)+len(r.Value)
		}
	}
	select {
	case b.ready <- struct{}{}:
	default:
	}
}

func (b *backlog) take() (records []store.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	records, b.records, b.bytes = b.records, nil, 0
	return records
}

type listener struct{ *Server }

func (l listener) Skipped(store.Position) {}

func (l listener) Heard(_ store.Log, records []store.Record) {
	if l.nats.NumClients() > hostConnections {
		l.live.add(records)
	}
}

// publish sends updates until ctx ends, and then those that are left.
func (s *Server) publish(ctx context.Context) {
	var header []byte
	for ended := false; !ended; {
		select {
		case <-s.live.ready:
		case <-ctx.Done():
			ended = true
		}
		for _, r := range s.live.take() {
			header = fmt.Appendf(s.appendHeader(header[:0], &r), "Nats-Last-Sequence: %d\r\n\r\n", r.Replaces)
			if err := s.sender.add(s.names.Live(r.Path), header, r.Value); err != nil {
				s.log.Debug("an update was not sent to NATS clients", "error", err)
			}
		}
		_ = s.sender.flush() // the next update meets the same error
	}
}
