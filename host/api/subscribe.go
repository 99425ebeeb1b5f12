package api

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/sluice-gateway/sluice/host/topic"
)

func (s *Server) subscribe(c call) error {
	scope, err := c.selection()
	if err != nil {
		return err
	}
	deltas, err := c.flag("deltas")
	if err != nil {
		return err
	}
	// The header wins: a browser that reconnects repeats the first URL and adds where it has got to since.
	resumeFrom := cmp.Or(c.Header.Get("Last-Event-ID"), c.param("lastEventId"))
	subscription, err := s.Topics.Subscribe(c.Context(), scope, resumeFrom)
	if err != nil {
		return blame(http.StatusServiceUnavailable, err)
	}
	defer subscription.Close()

	encode := (*topic.Event).JSON
	if deltas {
		encode = newDeltaEncoder(&s.deltas).encode
	}
	relay := func(ctx context.Context, out *stream) error {
		var frames []frame
		for {
			events, err := subscription.Next(ctx)
			if err != nil {
				return err
			}
			for _, e := range events {
				f := frame{id: subscription.Cursor(e), data: encode(e)}
				if e.Kind != topic.Value {
					f.name = e.Kind.String()
				}
				frames = append(frames, f)
			}
			if err := out.send(frames...); err != nil {
				return err
			}
			clear(frames) // a quiet subscriber must not keep old values alive
			frames = frames[:0]
		}
	}
	if strings.EqualFold(c.Header.Get("Upgrade"), "websocket") {
		return s.streamWebSocket(c, relay)
	}
	s.stream(c.Context(), openSSE(c), relay)
	return nil
}
