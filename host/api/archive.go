package api

import (
	"encoding/json"

	"github.com/sluice-gateway/sluice/host/archive"
)

func (s *Server) findInArchive(c call) error {
	fields, err := c.fields()
	if err != nil {
		return err
	}
	dir, err := s.Services.ArchiveDir(c.name())
	if err != nil {
		return err
	}
	return s.streamList(c, "records", func(emit func([]byte) error) error {
		return archive.Find(c.Context(), dir, c.name(), fields, func(line json.RawMessage) error { return emit(line) })
	})
}
