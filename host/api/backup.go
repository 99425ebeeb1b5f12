package api

import (
	"errors"

	"github.com/sluice-gateway/sluice/host/backup"
	"github.com/sluice-gateway/sluice/host/store"
)

// backup streams all that the store keeps. A failure is too late for a status, and stands in the place of the end mark.
func (s *Server) backup(c call) error {
	c.w.Header().Set("Content-Type", "application/octet-stream")
	err := backup.Write(c.w, func(yield func(store.Item, error) bool) {
		for item, err := range s.Store.Export(c.Context()) {
			if s.closing.Err() != nil {
				err = errClosing
			}
			if err != nil {
				err = errors.New(s.explain(err))
			}
			if !yield(item, err) {
				return
			}
		}
	})
	if err != nil {
		s.Log.Warn("a backup was not finished", "error", err)
	}
	return nil
}
