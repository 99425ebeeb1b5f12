package api

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// frame is one event of a stream. Only a notice has a name. The data is a JSON object on one line, and is shared
// among subscribers.
type frame struct {
	name, id string
	data     []byte
}

var heartbeat = frame{name: "heartbeat", data: []byte(`{"event":"heartbeat"}`)}

// transport is SSE or WebSocket. It writes the frames of one call together.
type transport interface {
	write(frames []frame) error
}

// stream lets a relay and the heartbeat share a transport.
type stream struct {
	mu        sync.Mutex
	transport transport
}

func (s *stream) send(frames ...frame) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.transport.write(frames)
}

// relay feeds a stream until it has a reason to stop, which it returns.
type relay func(context.Context, *stream) error

// stream runs a relay with heartbeats. Its last frame tells the client why it ends.
func (s *Server) stream(ctx context.Context, t transport, run relay) {
	ctx, cancel := context.WithCancel(ctx)
	defer context.AfterFunc(s.closing, cancel)()
	out := &stream{transport: t}
	var beating sync.WaitGroup
	beating.Go(func() {
		defer cancel()
		ticker := time.NewTicker(s.timing.heartbeat)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				if out.send(heartbeat) != nil {
					return
				}
			}
		}
	})
	err := run(ctx, out)
	cancel()
	beating.Wait()
	if s.closing.Err() != nil {
		err = errClosing
	}
	_ = out.send(frame{name: "closed", data: fmt.Appendf(nil, `{"event":"closed","error":%s}`, quote(s.explain(err)))})
}
