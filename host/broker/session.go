package broker

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/Azure/go-amqp"
)

// session is an AMQP session that holds one of its socket's places until it has ended.
type session struct {
	*amqp.Session
	client *Client
	socket *socket
	ending sync.Once
	ended  chan struct{}
	err    error
}

// begin opens a session. Giving up half way would leave a socket unused or confuse go-amqp, so ctx ends only the wait.
func (c *Client) begin(ctx context.Context, at place) (*session, error) {
	s := &session{client: c, ended: make(chan struct{})}
	begun := make(chan error)
	c.spawn(func() {
		err := s.open(at)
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
			return nil, worded(err)
		}
		return s, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *session) open(at place) (err error) {
	if s.socket, err = s.client.reserve(at); err != nil {
		return err
	}
	err = s.socket.finishOrAbort("open a session", answerTimeout, func(ctx context.Context) (err error) {
		s.Session, err = s.socket.amqp.NewSession(ctx, nil)
		return err
	})
	if err != nil {
		s.client.vacate(s.socket)
	}
	return err
}

// finishOrAbort runs a step that cannot be given up. Dropping the connection is the only way to free what it holds.
func (s *socket) finishOrAbort(what string, timeout time.Duration, step func(context.Context) error) error {
	defer time.AfterFunc(timeout, func() {
		s.wire.Abort(fmt.Errorf("the broker did not %s within %v", what, timeout))
	}).Stop()
	return step(context.Background())
}

// end starts to end the session. It stands in for closing links: a closing detach unsubscribes on some brokers, and is
// never answered on others.
func (s *session) end() {
	s.ending.Do(func() {
		s.client.spawn(func() {
			s.err = s.socket.finishOrAbort("end a session", endTimeout, s.Close)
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
		return worded(s.err)
	case <-time.After(closeTimeout):
		return fmt.Errorf("the broker did not end the session within %v", closeTimeout)
	case <-ctx.Done():
		return ctx.Err()
	}
}
