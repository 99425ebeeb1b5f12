package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/nats-io/nats.go"
)

// reach joins an external cluster, and waits for one that is away.
func (n *Node) reach(ctx context.Context) error {
	n.hostTable, n.leaseTable = n.table("hosts", heartbeatLife), n.table("leases", 0)
	return n.Insist(ctx, func() error { return n.enter(ctx) })
}

// Insist repeats a step of starting up for as long as an external cluster is away or leaderless.
func (n *Node) Insist(ctx context.Context, step func() error) error {
	for told := ""; ; {
		err := step()
		if err == nil || errors.Is(err, errUnfit) || n.OwnsStore() {
			return err
		}
		if err.Error() != told && ctx.Err() == nil {
			told = err.Error()
			n.log.Warn("waiting for NATS", "error", err)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("reach NATS at host.nats.url: %w", err)
		case <-time.After(500 * time.Millisecond):
		}
	}
}

func (n *Node) enter(ctx context.Context) error {
	if n.conn == nil {
		if err := n.dial(); err != nil {
			return err
		}
	}
	if !n.conn.IsConnected() {
		return errDown
	}
	if err := checkServer(n.conn.ConnectedServerVersion(), n.conn.MaxPayload(), n.config.MaxPayload); err != nil {
		return err
	}
	if err := n.ping(ctx); err != nil {
		return Explain(err)
	}
	for _, t := range []*table{n.state.table, n.leaseTable, n.hostTable} {
		if _, err := t.open(ctx); err != nil {
			return err
		}
	}
	// Two heartbeats, because a server refuses for lack of room only once it is past its limit.
	if err := n.beat(ctx); err != nil {
		return err
	}
	if err := n.Refresh(ctx); err != nil {
		return err
	}
	_, err := n.conn.Subscribe(n.Subject("nudge"), func(m *nats.Msg) {
		if string(m.Data) != n.ID() {
			signal(n.nudges)
		}
	})
	return err
}

func (n *Node) dial() error {
	c := n.config
	options := []nats.Option{
		nats.UserInfo(c.Username, c.Password), nats.Token(c.Token), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(500 * time.Millisecond), nats.PingInterval(2 * time.Second), nats.FlusherTimeout(2 * RequestTimeout),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { n.log.Warn("lost the connection to NATS", "error", err) }),
		nats.ReconnectHandler(func(conn *nats.Conn) {
			n.log.Info("connected to NATS again", "server", conn.ConnectedAddr())
			signal(n.nudges)
		}),
	}
	if c.TLS != nil {
		options = append(options, nats.Secure(c.TLS))
	}
	if c.CredentialsFile != "" {
		options = append(options, nats.UserCredentials(c.CredentialsFile))
	}
	err := n.connect(c.URL, options...)
	if _, malformed := errors.AsType[*url.Error](err); malformed {
		// The library's error quotes the URL, which may hold a password.
		return fmt.Errorf("%w: host.nats.url is not a list of URLs like nats://HOST:4222", errUnfit)
	}
	if errors.Is(err, nats.ErrAuthorization) || errors.Is(err, os.ErrNotExist) || errors.Is(err, nats.ErrSecureConnWanted) {
		return fmt.Errorf("%w: check the credentials and TLS settings in host.nats (%w)", errUnfit, err)
	}
	return err
}

func checkServer(version string, maxPayload int64, needed int) error {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil || major < 2 || major == 2 && minor < 12 {
		return fmt.Errorf("%w: it is version %s, too old for atomic batches; upgrade it to 2.12 or later", errUnfit, version)
	}
	if maxPayload < int64(needed) {
		return fmt.Errorf("%w: its max_payload is %d bytes and a value may have %d; raise max_payload, or lower the message size in host.limits",
			errUnfit, maxPayload, needed)
	}
	return nil
}
