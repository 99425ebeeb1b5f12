package natsread

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"sync"
)

// sender is a connection that only publishes. It speaks the protocol itself, because the client library cannot write a
// header with a status, and without one a client would take "not found" for an empty value.
type sender struct {
	conn       net.Conn
	maxPayload int

	mu  sync.Mutex
	out *bufio.Writer
}

func newSender(conn net.Conn, password string, maxPayload int) *sender {
	s := &sender{conn: conn, maxPayload: maxPayload, out: bufio.NewWriterSize(conn, 256<<10)}
	fmt.Fprintf(s.out, `CONNECT {"verbose":false,"headers":true,"user":%q,"pass":%q}`+"\r\n", hostUser, password)
	return s
}

// answerPings returns when the connection ends.
func (s *sender) answerPings() {
	for lines := bufio.NewScanner(s.conn); lines.Scan(); {
		if lines.Text() == "PING" {
			s.mu.Lock()
			_, _ = io.WriteString(s.out, "PONG\r\n")
			s.mu.Unlock()
			_ = s.flush()
		}
	}
}

// add queues a message until flush. It refuses one for which the server would end the connection.
func (s *sender) add(subject string, header, value []byte) error {
	if len(subject) > maxSubjectBytes || len(header)+len(value) > s.maxPayload {
		return fmt.Errorf("a message of %d bytes to %.80q is too large for NATS", len(value), subject)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprintf(s.out, "HPUB %s %d %d\r\n", subject, len(header), len(header)+len(value))
	_, _ = s.out.Write(header) // an error comes again below
	_, _ = s.out.Write(value)
	_, err := s.out.WriteString("\r\n")
	return err
}

func (s *sender) flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.out.Flush()
}
