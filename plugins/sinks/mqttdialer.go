package sinks

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"

	"github.com/coder/websocket"
)

var mqttSchemes = map[string]struct {
	port   string // none for WebSocket
	secure bool
}{
	"mqtt": {"1883", false}, "tcp": {"1883", false}, "mqtts": {"8883", true}, "ssl": {"8883", true},
	"ws": {"", false}, "wss": {"", true},
}

// mqttDialer connects to one server, over TCP or WebSocket and with or without TLS.
type mqttDialer struct {
	server *url.URL
	tls    *tls.Config
	// writeFollows is set while a message waits for the server's next answer to make room for it. See promptAcks.
	writeFollows atomic.Bool
}

func newMQTTDialer(address string, settings tlsParameters) (*mqttDialer, error) {
	server, err := url.Parse(address)
	if err != nil || server.Hostname() == "" {
		return nil, errors.New("url: write it as mqtt://HOST:PORT")
	}
	scheme, known := mqttSchemes[server.Scheme]
	if !known {
		return nil, errors.New("url: its scheme must be mqtt, tcp, mqtts, ssl, ws or wss")
	}
	if server.User != nil {
		return nil, errors.New("url: put the credentials in the parameters username and password")
	}
	config, err := settings.config(scheme.secure)
	if err != nil {
		return nil, err
	}
	config.ServerName = cmp.Or(config.ServerName, server.Hostname())
	return &mqttDialer{server: server, tls: config}, nil
}

func (d *mqttDialer) dial(ctx context.Context) (net.Conn, error) {
	scheme := mqttSchemes[d.server.Scheme]
	if scheme.port == "" {
		return d.dialWebSocket(ctx)
	}
	conn, err := d.dialTCP(ctx, "tcp", net.JoinHostPort(d.server.Hostname(), cmp.Or(d.server.Port(), scheme.port)))
	if err != nil || !scheme.secure {
		return conn, err
	}
	secured := tls.Client(conn, d.tls)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secured, nil
}

func (d *mqttDialer) dialTCP(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return promptAcks(conn.(*net.TCPConn), &d.writeFollows)
}

func (d *mqttDialer) dialWebSocket(ctx context.Context) (net.Conn, error) {
	transport := &http.Transport{DialContext: d.dialTCP, TLSClientConfig: d.tls, Proxy: http.ProxyFromEnvironment}
	defer transport.CloseIdleConnections()
	socket, _, err := websocket.Dial(ctx, d.server.String(), &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}, Subprotocols: []string{"mqtt"}})
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		return nil, quoting.Err // without the URL, whose query may hold a token
	} else if err != nil {
		return nil, err
	}
	return abruptWebSocket{websocket.NetConn(context.WithoutCancel(ctx), socket, websocket.MessageBinary), socket}, nil
}

// abruptWebSocket closes without a handshake, which would wait for a server that may be gone.
type abruptWebSocket struct {
	net.Conn
	socket *websocket.Conn
}

func (w abruptWebSocket) Close() error { return errors.Join(w.socket.CloseNow(), w.Conn.Close()) }
