package api

import (
	"bufio"
	"bytes"
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
)

func (s *Server) streamWebSocket(c call, run relay) error {
	s.running.Add(1)
	defer s.running.Done()

	handshake := &handshake{ResponseWriter: c.w, cork: cork{stall: s.timing.stall}}
	// The guard has applied the origin rules.
	conn, err := websocket.Accept(handshake, c.Request, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		return blame(http.StatusBadRequest, err)
	}
	ctx := conn.CloseRead(c.Context())
	s.stream(ctx, &socket{conn: conn, cork: &handshake.cork}, run)
	if s.closing.Err() != nil {
		_ = conn.Close(websocket.StatusGoingAway, errClosing.Error())
	} else {
		_ = conn.Close(websocket.StatusTryAgainLater, "the last message gives the reason")
	}
	return nil
}

// handshake is the response as the WebSocket library sees it. It drops the library's plain-text errors, which the
// caller answers in JSON, and puts a cork under the connection.
type handshake struct {
	http.ResponseWriter
	cork cork
}

func (h *handshake) WriteHeader(status int) {
	if status == http.StatusSwitchingProtocols {
		h.ResponseWriter.WriteHeader(status)
	}
}

func (h *handshake) Write(p []byte) (int, error) { return len(p), nil }

func (h *handshake) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	h.cork.conn = conn
	return conn, bufio.NewReadWriter(rw.Reader, bufio.NewWriter(&h.cork)), nil
}

// cork gathers a batch of messages into one write, where the library would make a system call for each.
type cork struct {
	conn  net.Conn
	stall time.Duration

	mu   sync.Mutex // the library answers pings from its own goroutine
	held *bufio.Writer
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (c *cork) writeThrough(p []byte) (int, error) { return writeWithin(c.stall, c.conn, c.conn, p) }

func (c *cork) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held != nil {
		return c.held.Write(p)
	}
	return c.writeThrough(p)
}

func (c *cork) hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = borrowBuffer(writerFunc(c.writeThrough))
}

func (c *cork) release() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	held := c.held
	c.held = nil
	return returnBuffer(held)
}

// socket sends each frame as one text message, with the id as its last member.
type socket struct {
	conn    *websocket.Conn
	cork    *cork
	scratch []byte
}

func (s *socket) write(frames []frame) error {
	s.cork.hold()
	var err error
	for i := 0; i < len(frames) && err == nil; i++ {
		// The cork bounds the time, and a context that could end would cost a timer for each message.
		err = s.conn.Write(context.Background(), websocket.MessageText, s.message(frames[i]))
	}
	if cap(s.scratch) > pieceBytes {
		s.scratch = nil
	}
	if flushed := s.cork.release(); err == nil {
		err = flushed
	}
	return err
}

// message relies on a cursor having no character that JSON would escape.
func (s *socket) message(f frame) []byte {
	if f.id == "" {
		return f.data
	}
	s.scratch = append(s.scratch[:0], bytes.TrimSuffix(f.data, []byte("}"))...)
	s.scratch = append(append(append(s.scratch, `,"id":"`...), f.id...), `"}`...)
	return s.scratch
}
