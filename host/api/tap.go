package api

import (
	"context"
	"encoding/json"
	"errors"
)

const (
	defaultTapRate = 10
	maxTapRate     = 1000
)

// Sample is one message before and after a service's chain.
type Sample struct {
	Before Message   `json:"before"`
	After  []Message `json:"after"`
	Error  string    `json:"error,omitempty"`
}

func (s *Server) tap(c call) error {
	rate, err := c.count("rate", defaultTapRate)
	if err != nil {
		return err
	}
	samples, err := s.Services.Tap(c.Context(), c.name(), min(rate, maxTapRate))
	if err != nil {
		return err
	}
	s.stream(c.Context(), openSSE(c), func(ctx context.Context, out *stream) error {
		for {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case sample, ok := <-samples:
				if !ok {
					return errors.New("the service has gone")
				}
				data, err := json.Marshal(Sample{show(sample.Before), ShowAll(sample.After), s.Services.Redact(sample.Error)})
				if err != nil {
					return err
				}
				if err := out.send(frame{data: data}); err != nil {
					return err
				}
			}
		}
	})
	return nil
}
