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
	"syscall"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/broker/wire"
)

const (
	connectTimeout = 15 * time.Second
	// answerTimeout is how long a broker may leave a request unanswered.
	answerTimeout = 30 * time.Second
	// endTimeout is how long it may take to end a session. RabbitMQ first finishes an attach, which takes a minute if the
	// queue's node has crashed.
	endTimeout = 90 * time.Second
	// closeTimeout is how long anybody waits for something to close.
	closeTimeout = 5 * time.Second
)

// go-amqp's SASL errors have no type.
const (
	loginFailed = "auth failed"
	noMechanism = "no supported auth mechanism"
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
	switch s, err := openVirtualHost(ctx, e, config, containerID); {
	case err == nil:
		return s, nil
	case loginRefused(err):
		return nil, fmt.Errorf("%v refused the login; check username and password: %w", e, err)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return nil, fmt.Errorf("%v hung up; check the virtual host, the account's access to it, and whether the port needs TLS: %w", e, err)
	default:
		return nil, fmt.Errorf("connecting to %v: %w", e, worded(err))
	}
}

func loginRefused(err error) bool {
	return err != nil && (strings.Contains(err.Error(), loginFailed) || strings.Contains(err.Error(), noMechanism))
}

// openVirtualHost sends amqp.vhost to RabbitMQ with the prefix "vhost:", and to other brokers as written. A broker says
// what it is only after it has been told the name, and may hang up on one that it does not know, so both are tried.
func openVirtualHost(ctx context.Context, e endpoint, config *tls.Config, containerID string) (*socket, error) {
	hostname := e.host
	if vhost := cmp.Or(e.vhost, e.hostname); vhost != "" {
		hostname = "vhost:" + strings.TrimPrefix(vhost, "vhost:")
	}
	s, err := open(ctx, e, config, containerID, hostname)
	switch {
	case e.vhost != "" || e.hostname == "" || e.hostname == hostname, loginRefused(err), err == nil && s.product == rabbitProduct:
		return s, err
	case err == nil:
		s.close()
	}
	s, asWritten := open(ctx, e, config, containerID, e.hostname)
	if asWritten == nil && s.product == rabbitProduct && err != nil {
		s.close() // Without the prefix, RabbitMQ has opened its default virtual host.
		return nil, err
	}
	return s, asWritten
}

func open(ctx context.Context, e endpoint, config *tls.Config, containerID, hostname string) (*socket, error) {
	if e.username == "" && config != nil && len(config.Certificates) > 0 {
		// The certificate is the login where the broker offers that. Given both, go-amqp would follow the broker's order.
		s, err := handshake(ctx, e, config, amqp.ConnOptions{ContainerID: containerID, HostName: hostname, SASLType: amqp.SASLTypeExternal("")})
		if err == nil || !strings.Contains(err.Error(), noMechanism) {
			return s, err
		}
	}
	sasl := amqp.SASLTypeAnonymous()
	if e.username != "" {
		sasl = amqp.SASLTypePlain(e.username, e.password)
	}
	return handshake(ctx, e, config, amqp.ConnOptions{ContainerID: containerID, HostName: hostname, SASLType: sasl})
}

func handshake(ctx context.Context, e endpoint, config *tls.Config, options amqp.ConnOptions) (*socket, error) {
	connect := new(net.Dialer).DialContext
	if e.secure {
		connect = (&tls.Dialer{Config: config}).DialContext
	}
	conn, err := connect(ctx, "tcp", net.JoinHostPort(e.host, e.port))
	if err != nil {
		return nil, err
	}
	options.IdleTimeout, options.MaxFrameSize, options.Properties = cmp.Or(e.idle, -1), wire.MaxFrameSize, table{"product": "Sluice"}
	s := &socket{wire: wire.New(conn, e.idle), endpoint: e}
	if s.amqp, err = amqp.NewConn(ctx, s.wire, &options); err != nil {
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
