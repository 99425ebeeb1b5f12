package api

import (
	"fmt"
	"net/http"

	"github.com/sluice-gateway/sluice/host/topic"
)

const (
	defaultPage = 1000
	maxPage     = 100_000
	everyTopic  = "?.*//"
)

// selection is what the request's selector leaves of the caller's scope.
func (c call) selection() (topic.Scope, error) {
	text := c.param("selector")
	if text == "" {
		text = everyTopic
	}
	selector, err := topic.ParseSelector(text)
	if err != nil {
		return nil, blame(http.StatusBadRequest, err)
	}
	return append(topic.Scope{selector}, c.scope...), nil
}

func (s *Server) listTopics(c call) error {
	scope, err := c.selection()
	if err != nil {
		return err
	}
	pathsOnly, err := c.flag("pathsOnly")
	if err != nil {
		return err
	}
	list, encode := s.Topics.List, (*topic.Event).JSON
	if pathsOnly {
		list = s.Topics.Paths
		encode = func(e *topic.Event) []byte { return fmt.Appendf(nil, `{"path":%s}`, quote(e.Path)) }
	}
	return c.page("topics", encode, func(cursor string, limit int) ([]*topic.Event, string, error) {
		return list(c.Context(), scope, cursor, limit)
	})
}

func (s *Server) removeTopics(c call) error {
	if c.param("selector") == "" {
		return refuse(http.StatusBadRequest, "name the topics to remove with ?selector=; %s is all", everyTopic)
	}
	scope, err := c.selection()
	if err != nil {
		return err
	}
	if err := s.Topics.Remove(c.Context(), scope); err != nil {
		return blame(http.StatusServiceUnavailable, err)
	}
	return c.json(map[string]string{"removed": c.param("selector")})
}

func (s *Server) history(c call) error {
	if c.param("path") == "" {
		return refuse(http.StatusBadRequest, "name the topic with ?path=")
	}
	// The scope is held against the path that the store will read, not against the way it was spelled.
	path, err := topic.CleanPath(c.param("path"))
	if err != nil {
		return blame(http.StatusBadRequest, err)
	}
	for _, selector := range c.scope {
		if !selector.Matches(path) {
			return refuse(http.StatusForbidden, "the topic %q is outside this subscriber's selector", path)
		}
	}
	return c.page("events", (*topic.Event).JSON, func(cursor string, limit int) ([]*topic.Event, string, error) {
		return s.Topics.History(c.Context(), path, cursor, limit)
	})
}

// page answers {"key":[…],"next":CURSOR}. The last page has an empty cursor.
func (c call) page(key string, encode func(*topic.Event) []byte, read func(cursor string, limit int) ([]*topic.Event, string, error)) error {
	limit, err := c.count("limit", defaultPage)
	if err != nil {
		return err
	}
	events, next, err := read(c.param("cursor"), min(limit, maxPage))
	if err != nil {
		return blame(http.StatusServiceUnavailable, err)
	}
	c.w.Header().Set("Content-Type", "application/json")
	out := borrowBuffer(c.w)
	fmt.Fprintf(out, `{"%s":[`, key)
	for i, e := range events {
		if i > 0 {
			_ = out.WriteByte(',')
		}
		_, _ = out.Write(encode(e))
	}
	fmt.Fprintf(out, `],"next":%s}`+"\n", quote(next))
	_ = returnBuffer(out) // there is nobody left to tell
	return nil
}
