package api

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
)

const (
	// maxDocumentBytes bounds the body of every request but an operation.
	maxDocumentBytes = 1 << 20
	// MinOperationBytes is the input that an operation may have whatever the host's limits are.
	MinOperationBytes = 16 << 20
)

func (c call) name() string { return c.PathValue("name") }

func (c call) param(key string) string { return c.URL.Query().Get(key) }

func (c call) body(limit int64) ([]byte, error) {
	tooLarge := refuse(http.StatusRequestEntityTooLarge, "the request is larger than the limit of %d bytes", limit)
	if c.ContentLength > limit {
		return nil, tooLarge
	}
	body, err := io.ReadAll(io.LimitReader(c.Body, limit+1))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, refuse(http.StatusRequestTimeout, "the request took too long to arrive")
	case err != nil:
		return nil, refuse(http.StatusBadRequest, "reading the request: %w", err)
	case int64(len(body)) > limit:
		return nil, tooLarge
	}
	return body, nil
}

// flag reads a parameter that is false unless given.
func (c call) flag(key string) (bool, error) {
	text := c.param(key)
	if text == "" {
		return false, nil
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, refuse(http.StatusBadRequest, "%s must be true or false", key)
	}
	return value, nil
}

// count reads a positive whole number.
func (c call) count(key string, fallback int) (int, error) {
	text := c.param(key)
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, refuse(http.StatusBadRequest, "%s must be a whole number, 1 or more", key)
	}
	return n, nil
}

// precondition holds a PUT to "If-None-Match: *", which only adds, or to "If-Match: *", which only changes.
func (c call) precondition(kind string, exists bool) error {
	switch {
	case exists && c.Header.Get("If-None-Match") == "*":
		return refuse(http.StatusPreconditionFailed, "the %s %q exists already; update it instead", kind, c.name())
	case !exists && c.Header.Get("If-Match") == "*":
		return refuse(http.StatusPreconditionFailed,
			"no %s %q has been added; add it instead, or change it in the configuration file if it is there", kind, c.name())
	}
	return nil
}

// fields reads the repeated parameter field=LABEL=VALUE.
func (c call) fields() (map[string]string, error) {
	fields, err := ParseFields(c.URL.Query()["field"])
	return fields, blame(http.StatusBadRequest, err)
}

// ParseFields reads tracked fields written as LABEL=VALUE.
func ParseFields(pairs []string) (map[string]string, error) {
	fields := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		label, value, ok := strings.Cut(pair, "=")
		if !ok || label == "" {
			return nil, errors.New("the field " + strconv.Quote(pair) + " is not of the form LABEL=VALUE")
		}
		if _, twice := fields[label]; twice {
			return nil, errors.New("the field " + strconv.Quote(label) + " is given twice, but a message has one value for it")
		}
		fields[label] = value
	}
	return fields, nil
}
