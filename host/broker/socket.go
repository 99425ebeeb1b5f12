package broker

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/wire"
)

const (
	connectTimeout = 15 * time.Second
	// answerTimeout is how long a broker may leave a request unanswered.
	answerTimeout = 30 * time.Second
	// closeTimeout is how long anybody waits for something to close.
	closeTimeout = 5 * time.Second
)

// socket is one AMQP connection.
type socket struct {
	amqp             *amqp.Conn
	wire             *wire.Conn
	endpoint         endpoint
	product, version string
	profile          *profile

	// These are guarded by Client.mu.
	place    place
	sessions int
}

func dial(ctx context.Context, e endpoint, config *tls.Config, containerID string) (*socket, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	hostname := e.host
	if vhost := cmp.Or(e.vhost, e.hostname); vhost != "" {
		hostname = "vhost:" + strings.TrimPrefix(vhost, "vhost:")
	}
	s, err := open(ctx, e, config, containerID, hostname)
	// Only RabbitMQ wants the prefix, and a broker says what it is only after it has been told the name.
	if err == nil && e.vhost == "" && e.hostname != "" && e.hostname != hostname && s.product != rabbitProduct {
		s.close()
		s, err = open(ctx, e, config, containerID, e.hostname)
	}
	switch {
	case err == nil:
		return s, nil
	case strings.Contains(err.Error(), "auth failed"), strings.Contains(err.Error(), "no supported auth mechanism"):
		return nil, fmt.Errorf("%v refused the login; check username and password: %w", e, err)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return nil, fmt.Errorf("%v hung up; check the virtual host, the account's access to it, and whether the port needs TLS: %w", e, err)
	default:
		return nil, fmt.Errorf("connecting to %v: %w", e, explain(err))
	}
}

func open(ctx context.Context, e endpoint, config *tls.Config, containerID, hostname string) (*socket, error) {
	connect := new(net.Dialer).DialContext
	if e.secure {
		connect = (&tls.Dialer{Config: config}).DialContext
	}
	conn, err := connect(ctx, "tcp", net.JoinHostPort(e.host, e.port))
	if err != nil {
		return nil, err
	}
	options := &amqp.ConnOptions{
		ContainerID:  containerID,
		HostName:     hostname,
		IdleTimeout:  cmp.Or(e.idle, -1),
		MaxFrameSize: wire.MaxFrameSize,
		Properties:   map[string]any{"product": "Sluice"},
		SASLType:     amqp.SASLTypeAnonymous(),
	}
	if e.username != "" {
		options.SASLType = amqp.SASLTypePlain(e.username, e.password)
	}
	s := &socket{wire: wire.New(conn, e.idle), endpoint: e}
	if s.amqp, err = amqp.NewConn(ctx, s.wire, options); err != nil {
		s.wire.Abort(err)
		if cause := s.wire.Err(); connectionLost(cause) {
			err = cause
		}
		return nil, err
	}
	properties := s.amqp.Properties()
	s.product, _ = properties["product"].(string)
	s.version, _ = properties["version"].(string)
	s.profile = profileOf(s.product, s.version, e.serviceBus)
	// ActiveMQ refuses a connection by opening it and then closing it.
	if failed, _ := properties["amqp:connection-establishment-failed"].(bool); failed {
		select {
		case <-s.amqp.Done():
		case <-ctx.Done():
		}
		s.close()
		return nil, s.wire.Err()
	}
	return s, nil
}

func (s *socket) alive() bool { return s.wire.Err() == nil }

func (s *socket) hasRoom() bool { return s.sessions < min(s.wire.Sessions(), s.profile.sessions) }

func (s *socket) close() {
	defer time.AfterFunc(closeTimeout, func() { s.wire.Abort(errClosed) }).Stop()
	_ = s.amqp.Close() // Its error is why the connection had ended before, which its users have been told.
}

// session is an AMQP session that holds one of its socket's places until it has ended.
type session struct {
	*amqp.Session
	client *Client
	socket *socket
	ending sync.Once
	ended  chan struct{}
	err    error
}

// begin opens a session. go-amqp mishandles one that is abandoned half way, so ctx ends only the wait for it.
func (c *Client) begin(ctx context.Context, at place) (*session, error) {
	sock, err := c.reserve(ctx, at)
	if err != nil {
		return nil, err
	}
	s := &session{client: c, socket: sock, ended: make(chan struct{})}
	begun := make(chan error)
	c.spawn(func() {
		err := sock.insist("open a session", func(ctx context.Context) (err error) {
			s.Session, err = sock.amqp.NewSession(ctx, nil)
			return err
		})
		if err != nil {
			c.vacate(sock)
		}
		select {
		case begun <- err:
		case <-ctx.Done():
			if err == nil {
				s.end()
			}
		}
	})
	select {
	case err := <-begun:
		if err != nil {
			return nil, explain(err)
		}
		return s, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// insist runs a step that cannot be given up. Dropping the connection is the only way to free what it holds.
func (s *socket) insist(what string, step func(context.Context) error) error {
	defer time.AfterFunc(answerTimeout, func() {
		s.wire.Abort(fmt.Errorf("the broker did not %s within %v", what, answerTimeout))
	}).Stop()
	return step(context.Background())
}

// end starts to end the session. It stands in for closing links: a closing detach unsubscribes on some brokers, and is
// never answered on others.
func (s *session) end() {
	s.ending.Do(func() {
		s.client.spawn(func() {
			s.err = s.socket.insist("end a session", s.Close)
			s.client.vacate(s.socket)
			close(s.ended)
		})
	})
}

// endAndWait returns nil once the broker has seen all that was written to the session.
func (s *session) endAndWait(ctx context.Context) error {
	s.end()
	select {
	case <-s.ended:
		return explain(s.err)
	case <-time.After(closeTimeout):
		return fmt.Errorf("the broker did not end the session within %v", closeTimeout)
	case <-ctx.Done():
		return ctx.Err()
	}
}
