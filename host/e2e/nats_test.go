package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/broker/brokertest"
)

// natsBinary builds the server that the host embeds as a program of its own.
var natsBinary = sync.OnceValues(func() (string, error) {
	path := filepath.Join(bin, "nats-server")
	return path, goBuild(path, "github.com/nats-io/nats-server/v2")
})

// natsServer is a nats-server process on loopback. Its ports and its store outlive its restarts.
type natsServer struct {
	t                  testing.TB
	name, dir          string
	url, monitor, peer string // for clients, for HTTP, and for the other servers

	process *os.Process
	exited  chan struct{}
}

// natsSettings is a server's configuration in the form that docs/cluster.md asks for. edit may change it, or be nil.
func natsSettings(edit func(obj)) obj {
	settings := obj{"max_payload": 17 << 20, "jetstream": obj{"store_dir": "store", "sync_interval": "always"}}
	if edit != nil {
		edit(settings)
	}
	return settings
}

// newNATS prepares a server and does not start it.
func newNATS(t testing.TB, name string) *natsServer {
	s := &natsServer{t: t, name: name, dir: t.TempDir(), url: "nats://" + lastingAddress(), monitor: lastingAddress(), peer: lastingAddress()}
	t.Cleanup(func() {
		s.kill()
		if log, _ := os.ReadFile(filepath.Join(s.dir, "log")); t.Failed() {
			t.Logf("the log of the NATS server %s:\n%s", name, log[max(len(log)-2000, 0):])
		}
	})
	return s
}

// startNATS runs a server that is not clustered. edit is as for natsSettings.
func startNATS(t testing.TB, edit func(obj)) *natsServer {
	s := newNATS(t, "single")
	s.configure(natsSettings(edit))
	s.start()
	return s
}

// configure takes effect at the next start.
func (s *natsServer) configure(settings obj) {
	settings["server_name"], settings["listen"], settings["http"] = s.name, strings.TrimPrefix(s.url, "nats://"), s.monitor
	if err := os.WriteFile(filepath.Join(s.dir, "nats.conf"), must(json.MarshalIndent(settings, "", "  ")), 0o644); err != nil {
		s.t.Fatal(err)
	}
}

// start returns once the server takes clients. In a cluster, JetStream may not work yet.
func (s *natsServer) start() {
	s.t.Helper()
	command := exec.Command(must(natsBinary()), "-c", "nats.conf", "-l", "log")
	command.Dir = s.dir
	if err := command.Start(); err != nil {
		s.t.Fatal(err)
	}
	exited := make(chan struct{})
	s.process, s.exited = command.Process, exited
	go func() {
		_ = command.Wait()
		close(exited)
	}()
	brokertest.Eventually(s.t, "the NATS server "+s.name+" takes clients", func() bool {
		if !s.running() {
			s.t.Fatalf("the NATS server %s has ended: %v", s.name, command.ProcessState)
		}
		return s.report("/healthz?js-server-only=true", &struct{}{})
	})
}

func (s *natsServer) running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.process != nil
	}
}

// kill does nothing to a server that is down.
func (s *natsServer) kill() {
	if s.running() {
		_ = s.process.Signal(syscall.SIGKILL)
		<-s.exited
	}
}

// report reads a page of the server's monitoring.
func (s *natsServer) report(path string, into any) bool {
	code, text := do(must(http.NewRequest(http.MethodGet, "http://"+s.monitor+path, nil)))
	return code == http.StatusOK && json.Unmarshal(text, into) == nil
}

// natsCluster is three servers that replicate JetStream.
type natsCluster struct {
	t       testing.TB
	servers []*natsServer
	url     string // of all three
}

// startNATSCluster returns once the cluster can place a stream on all its servers. edit is as for natsSettings.
func startNATSCluster(t testing.TB, edit func(obj)) *natsCluster {
	c := &natsCluster{t: t}
	var urls, routes []string
	for i := range 3 {
		s := newNATS(t, fmt.Sprint("n", i+1))
		c.servers, urls, routes = append(c.servers, s), append(urls, s.url), append(routes, "nats://"+s.peer)
	}
	c.url = strings.Join(urls, ",")
	for _, s := range c.servers {
		settings := natsSettings(edit)
		// Without advertising, a host that is given a proxy learns of no way around it.
		settings["cluster"] = obj{"name": "e2e", "listen": s.peer, "routes": routes, "no_advertise": true}
		s.configure(settings)
		s.start()
	}
	brokertest.Eventually(t, "the NATS cluster forms", func() bool { _, followers := c.meta(); return followers == 2 })
	return c
}

// hostBlock is the `host` key of a gateway on this cluster.
func (c *natsCluster) hostBlock() obj { return obj{"nats": obj{"url": c.url, "replicas": 3}} }

// meta gives the server that leads the cluster, or nil, and how many others are up to date.
func (c *natsCluster) meta() (leader *natsServer, followers int) {
	for _, s := range c.servers {
		var page struct {
			Cluster jetstream.ClusterInfo `json:"meta_cluster"`
		}
		if s.running() && s.report("/jsz", &page) && page.Cluster.Leader == s.name {
			return s, len(slices.DeleteFunc(page.Cluster.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current }))
		}
	}
	return nil, 0
}

// leader waits for a server to lead the cluster as a whole.
func (c *natsCluster) leader() (leader *natsServer) {
	c.t.Helper()
	brokertest.Eventually(c.t, "the NATS cluster has a leader", func() bool { leader, _ = c.meta(); return leader != nil })
	return leader
}

// streamLeader waits for a server to lead a stream, such as sluice_ID_file1.
func (c *natsCluster) streamLeader(stream string) (leader *natsServer) {
	c.t.Helper()
	conn := must(nats.Connect(c.url))
	defer conn.Close()
	brokertest.Eventually(c.t, stream+" has a leader", func() bool {
		ctx, cancel := context.WithTimeout(c.t.Context(), nats.DefaultTimeout)
		defer cancel()
		found, err := must(jetstream.New(conn)).Stream(ctx, stream)
		for _, s := range c.servers {
			if err == nil && s.running() && s.name == found.CachedInfo().Cluster.Leader {
				leader = s
			}
		}
		return leader != nil
	})
	return leader
}

var (
	firstPort  = rand.Int32N(10_000)
	portsTaken atomic.Int32
)

// lastingAddress gives a free port below those that the system hands out, so that it is still free after a restart.
func lastingAddress() string {
	for {
		address := fmt.Sprint("127.0.0.1:", 10_000+(firstPort+portsTaken.Add(1))%10_000)
		if listener, err := net.Listen("tcp", address); err == nil {
			_ = listener.Close()
			return address
		}
	}
}
