package api

import (
	"net/http"

	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/service"
)

// Service is the status of one service, with the content of the message that it holds. A list leaves that out.
type Service struct {
	service.Status
	Held *Held `json:"held,omitempty"`
}

// Held is the message that a service is paused on, or is waiting to try again.
type Held struct {
	consume.Held
	Message *Message `json:"message,omitempty"`
}

func (s *Server) listServices(c call) error {
	list := s.Services.List()
	for i := range list {
		list[i].Error = s.Services.Redact(list[i].Error)
	}
	return jsonList(c, "services", list)
}

// withStatus gives the function that answers c with a service's status.
func (s *Server) withStatus(c call) func(service.Status, error) error {
	return func(status service.Status, err error) error {
		if err != nil {
			return err
		}
		status.Error = s.Services.Redact(status.Error)
		shown := Service{Status: status}
		if held := status.Held; held != nil {
			if shown.Held = (&Held{Held: *held}); held.Message != nil {
				shown.Held.Message = new(show(held.Message))
			}
		}
		return c.json(shown)
	}
}

func (s *Server) getService(c call) error {
	return s.withStatus(c)(s.Services.Get(c.name()))
}

func (s *Server) pause(c call) error {
	return s.withStatus(c)(s.Services.Pause(c.Context(), c.name()))
}

func (s *Server) resume(c call) error {
	deadLetter, err := c.flag("deadLetter")
	id := c.URL.Query().Get("message")
	switch {
	case err != nil:
		return err
	case deadLetter:
		return s.withStatus(c)(s.Services.MoveAside(c.Context(), c.name(), id))
	case id != "":
		return refuse(http.StatusBadRequest, "message names the one to dead-letter, so it needs deadLetter=true")
	}
	return s.withStatus(c)(s.Services.Resume(c.Context(), c.name()))
}

func (s *Server) restart(c call) error {
	return s.withStatus(c)(s.Services.Restart(c.Context(), c.name()))
}

func (s *Server) putService(c call) error {
	document, err := c.body(maxDocumentBytes)
	if err != nil {
		return err
	}
	_, err = s.Services.Get(c.name())
	if err := c.precondition("service", err == nil); err != nil {
		return err
	}
	return s.withStatus(c)(s.Services.Put(c.Context(), c.name(), document))
}

func (s *Server) removeService(c call) error {
	unsubscribe, err := c.flag("unsubscribe")
	if err != nil {
		return err
	}
	if err := s.Services.Remove(c.Context(), c.name(), unsubscribe); err != nil {
		return err
	}
	return c.json(map[string]string{"removed": c.name()})
}

func (s *Server) putShared(c call) error {
	document, err := c.body(maxDocumentBytes)
	if err != nil {
		return err
	}
	exists, err := s.Services.HasShared(c.Context(), c.name())
	if err != nil {
		return err
	}
	if err := c.precondition("shared configuration", exists); err != nil {
		return err
	}
	if err := s.Services.PutShared(c.Context(), c.name(), document); err != nil {
		return err
	}
	return c.json(map[string]string{"name": c.name()})
}

func (s *Server) removeShared(c call) error {
	if err := s.Services.RemoveShared(c.Context(), c.name()); err != nil {
		return err
	}
	return c.json(map[string]string{"removed": c.name()})
}
