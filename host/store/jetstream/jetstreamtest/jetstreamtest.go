// Package jetstreamtest runs real NATS servers inside a test, as the external cluster of a gateway.
package jetstreamtest

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/sluice-gateway/sluice/host/store/jetstream"
)

const patience = time.Minute

// Server starts a server with JetStream on loopback. adjust may be nil.
func Server(t testing.TB, adjust func(*server.Options)) *server.Server {
	t.Helper()
	o := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true, JetStream: true, StoreDir: t.TempDir()}
	if adjust != nil {
		adjust(o)
	}
	s, err := server.NewServer(o)
	if err != nil {
		t.Fatal(err)
	}
	s.Start()
	t.Cleanup(func() { Stop(s) })
	if !s.ReadyForConnections(patience) {
		t.Fatal("the NATS server did not start")
	}
	return s
}

// Stop stops a server and waits for that.
func Stop(s *server.Server) {
	s.Shutdown()
	s.WaitForShutdown()
}

// Cluster starts three clustered servers, and gives them with their list of URLs.
func Cluster(t testing.TB) (servers []*server.Server, url string) {
	t.Helper()
	var urls []string
	// The first server needs some route to start with. One that hangs up will do, since the others dial in.
	nowhere := NewProxy(t, "")
	nowhere.Cut()
	route := nowhere.URL()
	for i := range 3 {
		s := Server(t, func(o *server.Options) {
			o.ServerName, o.Routes = fmt.Sprint("n", i), server.RoutesFromStr(route)
			o.Cluster = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: server.RANDOM_PORT}
		})
		if i == 0 {
			route = "nats://" + s.ClusterAddr().String()
		}
		servers, urls = append(servers, s), append(urls, s.ClientURL())
	}
	Eventually(t, "the cluster forms", func() bool {
		return len(servers[0].JetStreamClusterPeers())+len(servers[1].JetStreamClusterPeers())+len(servers[2].JetStreamClusterPeers()) == 3
	})
	return servers, strings.Join(urls, ",")
}

// Open adds a host for the length of the test. If c names no server, it gets one of its own.
func Open(t testing.TB, c jetstream.Config) *jetstream.Store {
	t.Helper()
	if c.URL == "" && c.Options == nil {
		c.URL = Server(t, nil).ClientURL()
	}
	s, err := jetstream.Open(Context(t), c, hclog.NewNullLogger())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// Context ends long after anything in a passing test has.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain until " + what)
		}
	}
}

// Proxy stands between a host and its server, so that a test can part them.
type Proxy struct {
	listener net.Listener
	mu       sync.Mutex
	cut      bool
	open     []net.Conn
}

// NewProxy forwards to an address for the length of the test.
func NewProxy(t testing.TB, address string) *Proxy {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{listener: listener}
	t.Cleanup(func() {
		_ = listener.Close()
		p.Cut()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.forward(t.Context(), client, address)
		}
	}()
	return p
}

func (p *Proxy) forward(ctx context.Context, client net.Conn, address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var upstream net.Conn
	if !p.cut {
		upstream, _ = new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	if upstream == nil {
		_ = client.Close()
		return
	}
	p.open = append(p.open, client, upstream)
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go pipe(client, upstream)
	go pipe(upstream, client)
}

// URL is where a host connects.
func (p *Proxy) URL() string { return "nats://" + p.listener.Addr().String() }

// Cut drops every connection, and new ones until Mend.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.open {
		_ = conn.Close()
	}
	p.cut, p.open = true, nil
}

// Mend lets connections through again.
func (p *Proxy) Mend() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = false
}
