package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/host/service"
	"github.com/sluice-gateway/sluice/host/topic"
)

// statusError is an error with the status to give if its cause implies none.
type statusError struct {
	status int
	error
}

func (e statusError) Unwrap() error { return e.error }

func refuse(status int, format string, args ...any) error {
	return statusError{status, fmt.Errorf(format, args...)}
}

// blame attaches a status to err, which may be nil.
func blame(status int, err error) error {
	if err == nil {
		return nil
	}
	return statusError{status, err}
}

func statusOf(err error) int {
	_, isFaults := errors.AsType[config.Faults](err)
	given, isGiven := errors.AsType[statusError](err)
	switch {
	case errors.Is(err, service.ErrNotFound), errors.Is(err, topic.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, service.ErrInvalid), errors.Is(err, topic.ErrBadCursor), isFaults:
		return http.StatusBadRequest
	case errors.Is(err, service.ErrConflict), errors.Is(err, deadletter.ErrRefused):
		return http.StatusConflict
	case errors.Is(err, service.ErrUnavailable), errors.Is(err, context.Canceled):
		return http.StatusServiceUnavailable
	case isGiven:
		return given.status
	case errors.Is(err, context.DeadlineExceeded):
		return http.StatusGatewayTimeout
	}
	return http.StatusInternalServerError
}

// explain is the only way by which an error's text reaches a client.
func (s *Server) explain(err error) string { return s.Services.Redact(err.Error()) }

func (s *Server) fail(c call, err error) {
	status, text := statusOf(err), s.explain(err)
	switch status {
	case http.StatusUnauthorized:
		c.w.Header().Set("WWW-Authenticate", `Bearer realm="sluice"`)
	case http.StatusInternalServerError:
		s.Log.Error("an API call failed", "method", c.Method, "route", c.Pattern, "error", text)
	}
	_ = c.raw(status, fmt.Appendf(nil, `{"error":%s}`+"\n", quote(text)))
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // a string always encodes
	return quoted
}

// raw answers with JSON that is already encoded. It gives nil, for a handler to return: when the write fails there
// is nobody left to tell.
func (c call) raw(status int, body []byte) error {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	_, _ = c.w.Write(body)
	return nil
}

func (c call) json(value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.raw(http.StatusOK, append(body, '\n'))
}

// jsonList answers {"key":[…]}, never with null.
func jsonList[T any](c call, key string, items []T) error {
	if items == nil {
		items = []T{}
	}
	return c.json(map[string][]T{key: items})
}

// streamList answers {"key":[…]} as produce finds the items, so that a list of any length takes no memory. An error
// after the first item is too late for a status, and becomes the member "error".
func (s *Server) streamList(c call, key string, produce func(emit func(item []byte) error) error) error {
	c.w.Header().Set("Content-Type", "application/json")
	out := borrowBuffer(c.w)
	defer func() { _ = returnBuffer(out) }()
	opening := `{"` + key + `":[`
	before := opening
	err := produce(func(item []byte) error {
		_, err := fmt.Fprintf(out, "%s\n%s", before, item)
		before = ","
		return err
	})
	switch {
	case before == opening && err != nil:
		return err
	case before == opening:
		fmt.Fprint(out, opening, "]}\n")
	case err != nil:
		fmt.Fprintf(out, "\n],\"error\":%s}\n", quote(s.explain(err)))
	default:
		fmt.Fprint(out, "\n]}\n")
	}
	return nil
}
