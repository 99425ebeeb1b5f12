package sinks

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice-gateway/sluice/sdk"
)

// isOutage tells whether a status is about the server or the credentials, and not about the message.
func (s *httpSink) isOutage(status int) bool {
	if s.OutageStatuses != nil {
		return slices.Contains(s.OutageStatuses, status)
	}
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired, http.StatusRequestTimeout,
		http.StatusTooEarly, http.StatusTooManyRequests:
		return true
	}
	return status > http.StatusInternalServerError
}

// isUncertain tells whether a status that is no outage still proves nothing about the message. One that is about the
// address counts against the message only if the message had a part in the address.
func (s *httpSink) isUncertain(status int) bool {
	aboutAddress := status/100 == 3 || status == http.StatusNotFound || status == http.StatusMethodNotAllowed || status == http.StatusGone
	return status == http.StatusInternalServerError || aboutAddress && !strings.Contains(string(s.URL), "${")
}

// longestWait caps Retry-After, so that a wrong one does not stop a service for days.
const longestWait = time.Hour

// requestedWait is the time for which a server has asked to be left alone. It holds for every caller of the sink.
type requestedWait struct {
	mu    sync.Mutex
	until time.Time
	cause error
}

// begin gives cause as an outage, with the wait that a response's header asks for.
func (w *requestedWait) begin(header http.Header, cause error) error {
	wait := retryAfter(header)
	if wait <= 0 {
		return sdk.Passing(cause)
	}
	cause = fmt.Errorf("%w, and asked for a wait of %v", cause, wait.Round(time.Second))
	w.mu.Lock()
	defer w.mu.Unlock()
	if until := time.Now().Add(wait); until.After(w.until) {
		w.until, w.cause = until, cause
	}
	return sdk.RetryAfter(cause, time.Until(w.until))
}

// remaining gives an outage for as long as the wait lasts.
func (w *requestedWait) remaining() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if left := time.Until(w.until); left > 0 {
		return sdk.RetryAfter(w.cause, left)
	}
	return nil
}

// retryAfter reads seconds or a date. A date is measured from the server's own, as the two clocks may differ.
func retryAfter(header http.Header) time.Duration {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, longestWait)
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(until.Sub(now), longestWait)
}
