package brokertest

import (
	"context"
	"net"
	"net/url"
	"sync"
	"testing"
)

// Proxy forwards TCP on loopback, and breaks it on demand.
type Proxy struct {
	// URL is the target's, with the proxy's address in it.
	URL string

	mu      sync.Mutex
	resumed sync.Cond
	stalled bool
	cut     bool
	conns   []net.Conn
}

// NewProxy forwards to the host and port of a URL for the length of a test.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	u, err := url.Parse(target)
	check(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	address := u.Host
	u.Host = listener.Addr().String()
	p := &Proxy{URL: u.String()}
	p.resumed.L = &p.mu
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := new(net.Dialer).DialContext(context.Background(), "tcp", address)
			if err != nil {
				_ = client.Close()
				continue
			}
			p.admit(client, server)
			running.Go(func() { p.forward(client, server) })
			running.Go(func() { p.forward(server, client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.Cut()
		running.Wait()
	})
	return p
}

func (p *Proxy) admit(client, server net.Conn) {
	p.change(func() {
		p.conns = append(p.conns, client, server)
	})
}

func (p *Proxy) forward(from, to net.Conn) {
	defer func() { _, _ = from.Close(), to.Close() }()
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		p.mu.Lock()
		for p.stalled {
			p.resumed.Wait()
		}
		p.mu.Unlock()
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}

func (p *Proxy) change(step func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	step()
	if p.cut {
		for _, c := range p.conns {
			_ = c.Close()
		}
		p.conns = nil
	}
	p.resumed.Broadcast()
}

// Cut closes every connection, and each new one until Restore.
func (p *Proxy) Cut() { p.change(func() { p.cut, p.stalled = true, false }) }

// Stall forwards nothing until Restore, and closes nothing.
func (p *Proxy) Stall() { p.change(func() { p.stalled = true }) }

// Restore forwards again.
func (p *Proxy) Restore() { p.change(func() { p.cut, p.stalled = false, false }) }
