package api

import (
	"io"
	"net/http"
	"slices"
	"time"
)

// pieceBytes is how much a client must take within the stall limit, and how much a stream gathers for one write.
const pieceBytes = 64 << 10

// limitStalls cuts a client that stops reading. Unlike http.Server.WriteTimeout it counts only the time spent in a
// write, so an answer may take any time to come.
func limitStalls(next http.Handler, limit time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		next.ServeHTTP(stallResponse{w, control, limit}, r)
		_ = control.SetWriteDeadline(time.Now().Add(limit)) // for what net/http still has in its buffer
	})
}

type deadliner interface {
	SetWriteDeadline(time.Time) error
}

// writeWithin leaves no deadline behind, because under HTTP/2 it would end a stream that is merely quiet.
func writeWithin(limit time.Duration, d deadliner, w io.Writer, p []byte) (written int, err error) {
	defer func() { _ = d.SetWriteDeadline(time.Time{}) }()
	for piece := range slices.Chunk(p, pieceBytes) {
		_ = d.SetWriteDeadline(time.Now().Add(limit))
		n, err := w.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

type stallResponse struct {
	http.ResponseWriter
	control *http.ResponseController
	limit   time.Duration
}

func (w stallResponse) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w stallResponse) Write(p []byte) (int, error) {
	return writeWithin(w.limit, w.control, w.ResponseWriter, p)
}

// FlushError is what http.ResponseController.Flush calls.
func (w stallResponse) FlushError() error {
	defer func() { _ = w.control.SetWriteDeadline(time.Time{}) }()
	_ = w.control.SetWriteDeadline(time.Now().Add(w.limit))
	return w.control.Flush()
}
