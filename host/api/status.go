package api

import "net/http"

func (s *Server) health(c call) error {
	return c.json(map[string]string{"status": "ok"})
}

// readiness needs no token, so its refusals give no detail.
func (s *Server) readiness(c call) error {
	if !s.Services.Ready() {
		return refuse(http.StatusServiceUnavailable, "the services are starting or stopping")
	}
	if s.Store.Healthy(c.Context()) != nil {
		return refuse(http.StatusServiceUnavailable, "the topic store does not answer")
	}
	return c.json(map[string]string{"status": "ready"})
}

func (s *Server) hosts(c call) error {
	hosts, err := s.Store.Hosts(c.Context())
	if err != nil {
		return blame(http.StatusServiceUnavailable, err)
	}
	return jsonList(c, "hosts", hosts)
}

func (s *Server) connections(c call) error {
	return jsonList(c, "connections", s.Services.Connections())
}

func (s *Server) plugins(c call) error {
	binaries := s.Plugins.Binaries()
	for i := range binaries {
		binaries[i].Error = s.Services.Redact(binaries[i].Error)
	}
	return jsonList(c, "plugins", binaries)
}
