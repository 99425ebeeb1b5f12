// Package wire is the frame filter under go-amqp.
//
// go-amqp opens connections, sessions and links, and sends. The filter takes over the data plane of consumers: their
// transfers go straight from the socket to a [Link], which writes its own flows and dispositions. The library thus
// never decodes a delivery, which it cannot do for every valid message, and never sees a reason to close a consumer's
// link, which some brokers take for unsubscribing.
package wire

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/go-amqp"
)

const (
	// MaxFrameSize is the frame size to advertise. A session's window counts frames, so it is also the step in which a
	// Link's budget is spent.
	MaxFrameSize = 32 << 10

	// A read starts small, because most connections are idle, and grows while the socket fills it.
	minRead = 4 << 10
	maxRead = 256 << 10
)

// Conn is the net.Conn to hand to go-amqp. It keeps its own deadlines: the library's would expire while frames are
// diverted, or let one caller's context end a shared connection.
type Conn struct {
	net.Conn
	idle time.Duration

	// These belong to the goroutine that reads.
	in       []byte // from the socket, and not yet a whole frame
	passed   []byte // for go-amqp
	remote   map[uint16]*session
	touched  []*Link
	sessions int

	mu       sync.Mutex // taken after a Link's, never before
	local    map[uint16]*session
	expected map[string]*Link
	answered map[uint16]int // ends that go-amqp has yet to write, and that the filter has written for it
	out      []byte
	room     sync.Cond
	linger   *time.Timer
	closing  bool // go-amqp has written its close
	err      error

	flush   chan struct{}
	flushed chan struct{} // closed when the writer has ended
	hungUp  chan struct{} // closed when nothing more will be read
	hangUp  func()
}

type session struct {
	channel  uint16
	firstID  uint32 // of the broker's transfer frames
	ended    bool   // our end is written; guarded by Conn.mu
	linkName string // of the last link attached; guarded by Conn.mu
	window   *Window
	link     atomic.Pointer[Link]
}

// New filters a socket, which fails once the broker has been silent for idle. Zero waits for ever.
func New(socket net.Conn, idle time.Duration) *Conn {
	c := &Conn{
		Conn:     socket,
		idle:     idle,
		in:       make([]byte, 0, minRead),
		remote:   map[uint16]*session{},
		local:    map[uint16]*session{},
		expected: map[string]*Link{},
		answered: map[uint16]int{},
		flush:    make(chan struct{}, 1),
		flushed:  make(chan struct{}),
		hungUp:   make(chan struct{}),
	}
	c.hangUp = sync.OnceFunc(func() { close(c.hungUp) })
	c.room.L = &c.mu
	c.linger = time.AfterFunc(lingerTime, c.Flush)
	go c.writeLoop()
	return c
}

// SetDeadline does nothing; see [Conn].
func (*Conn) SetDeadline(time.Time) error { return nil }

// SetReadDeadline does nothing; see [Conn].
func (*Conn) SetReadDeadline(time.Time) error { return nil }

// SetWriteDeadline does nothing; see [Conn].
func (*Conn) SetWriteDeadline(time.Time) error { return nil }

// Sessions is how many sessions the broker allows at once. It is known once the connection is open.
func (c *Conn) Sessions() int { return c.sessions }

// Err says why the connection ended, if it has.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Close gives the broker a moment to answer go-amqp's close, which the library does not wait for. Closing a socket with
// unread data resets it, and the last settlements could be lost.
func (c *Conn) Close() error {
	c.fail(net.ErrClosed)
	defer time.AfterFunc(closeTimeout, func() { c.Abort(net.ErrClosed) }).Stop()
	<-c.flushed
	c.mu.Lock()
	closing := c.closing
	c.mu.Unlock()
	if closing {
		<-c.hungUp
	}
	c.Abort(net.ErrClosed)
	return nil
}

// Abort ends the connection at once.
func (c *Conn) Abort(cause error) {
	c.fail(cause)
	c.hangUp()
	_ = c.Conn.Close() // The cause is what matters, and it is recorded.
}

func (c *Conn) fail(cause error) {
	c.mu.Lock()
	var links []*Link
	if c.err == nil {
		c.err = cause
		for _, s := range c.local {
			s.window.set(true)
			if l := s.link.Load(); l != nil {
				links = append(links, l)
			}
		}
	}
	c.room.Broadcast()
	c.mu.Unlock()
	c.Flush()
	for _, l := range links {
		l.Fail(cause)
	}
}

// Read gives go-amqp the frames that are its business, and deals with the others on the way.
func (c *Conn) Read(p []byte) (int, error) {
	for len(c.passed) == 0 {
		if err := c.fill(); err != nil {
			c.Abort(err)
			return 0, c.Err()
		}
	}
	n := copy(p, c.passed)
	c.passed = c.passed[n:]
	return n, nil
}

func (c *Conn) fill() error {
	if c.idle > 0 {
		if err := c.Conn.SetReadDeadline(time.Now().Add(c.idle)); err != nil {
			return err
		}
	}
	n, err := c.Conn.Read(c.in[len(c.in):cap(c.in)])
	switch {
	case n > 0:
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("the broker sent nothing for %v", c.idle)
	default:
		return err
	}
	c.in = c.in[:len(c.in)+n]
	filled := len(c.in) == cap(c.in)
	rest, err := c.route(c.in)
	c.in = c.in[:copy(c.in, rest)]
	if filled && cap(c.in) < maxRead {
		c.in = slices.Grow(c.in, 2*cap(c.in))
	}
	// Receivers wake once a read rather than once a frame, so they find whole batches.
	for _, l := range c.touched {
		l.announce()
	}
	clear(c.touched)
	c.touched = c.touched[:0]
	return err
}

// route deals with every whole frame in b.
func (c *Conn) route(b []byte) (rest []byte, err error) {
	var f frame
	now := time.Now()
	for len(b) >= headerSize {
		size := frameSize(b)
		if size < headerSize || size > maxRead {
			return nil, errors.New("the peer does not speak AMQP 1.0 here; check the port, and amqp:// against amqps://")
		}
		if len(b) < int(size) {
			break
		}
		if !f.parse(b[:size]) {
			return nil, errMalformed
		}
		if !c.divert(&f, now) {
			c.passed = append(c.passed, b[:size]...)
		}
		b = b[size:]
	}
	return b, nil
}

// divert reports whether the frame was a Link's alone.
func (c *Conn) divert(f *frame, now time.Time) bool {
	s := c.remote[f.channel]
	switch {
	case f.code == codeOpen:
		c.sessions = 1 << 16
		if channelMax := f.fields[3]; !channelMax.null() {
			c.sessions = int(channelMax.uint()) + 1
		}
	case f.code == codeClose:
		c.fail(&amqp.ConnError{RemoteErr: reason(f.fields[0], "closed the connection")})
		c.hangUp()
	case f.code == codeBegin:
		c.mu.Lock()
		if s = c.local[uint16(f.fields[0].uint())]; s != nil {
			s.firstID = f.fields[1].uint()
			s.window.set(f.fields[2].uint() > 0)
			c.remote[f.channel] = s
		}
		c.mu.Unlock()
	case f.code == 0 || s == nil:
	case f.code == codeEnd:
		delete(c.remote, f.channel)
		s.window.set(true)
		if l := s.link.Load(); l != nil {
			l.Fail(&amqp.SessionError{RemoteErr: reason(f.fields[0], "ended the session")})
		}
		c.answerEnd(s)
	default:
		l := s.link.Load()
		if l == nil {
			if f.code == codeFlow {
				s.window.set(f.fields[1].uint() > 0)
			}
			return false
		}
		if n := len(c.touched); n == 0 || c.touched[n-1] != l {
			c.touched = append(c.touched, l)
		}
		return l.take(f, now)
	}
	return false
}

func reason(field value, deed string) *amqp.Error {
	if err := field.error(); err != nil {
		return err
	}
	return &amqp.Error{Condition: amqp.ErrCondDetachForced, Description: "the broker " + deed + " and gave no reason"}
}
