package broker_test

import (
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/host/broker"
	"github.com/sluice-gateway/sluice/host/broker/brokertest"
	"github.com/sluice-gateway/sluice/host/failure"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func withUser(t *testing.T, address string, user *url.Userinfo) string {
	u, err := url.Parse(address)
	if err != nil {
		t.Fatal(err)
	}
	u.User = user
	return u.String()
}

func TestFailoverAndReconnection(t *testing.T) {
	_, rabbit := onRabbit(t)
	first, second := brokertest.NewProxy(t, brokertest.URL(t)), brokertest.NewProxy(t, brokertest.URL(t))
	f := connect(t, "failover:("+first.URL+","+second.URL+")")
	queue := rabbit.Queue("classic")
	source, target := &pb.Source{Name: queue}, &pb.Target{Name: queue}
	first.Cut()
	lost, err := f.Connect(f.ctx)
	f.ok(err)
	equal(t, "the address", f.Status().Address, withUser(t, second.URL, nil))
	c := f.open(source)
	f.ok(f.send(target, "held")...)
	f.expect(c, "held")

	second.Cut()
	<-lost
	equal(t, "connected", f.Status().Connected, false)
	_, err = f.Connect(f.ctx)
	for _, err := range []error{err, f.ended(c), f.send(target, "lost")[0]} {
		f.says(err, failure.KindOf(err) == failure.Outage, "")
	}

	first.Restore()
	rabbit.AwaitCount(source.Name, 1)
	f.ok(f.send(target, "new")...)
	f.expect(f.open(source), "held", "new")
	equal(t, "connects", f.Status().Connects, 2)
}

func TestASilentConnectionEndsWithTheIdleTimeout(t *testing.T) {
	_, rabbit := onRabbit(t)
	proxy := brokertest.NewProxy(t, brokertest.URL(t))
	f := connect(t, proxy.URL+"?amqp.idleTimeout=2000")
	source := &pb.Source{Name: rabbit.Queue("classic")}
	c := f.open(source)
	proxy.Stall()
	rabbit.Publish(source.Name, "waiting")
	f.says(f.ended(c), !f.Status().Connected, "sent nothing for 2s")
	proxy.Restore()
	f.expect(f.open(source), "waiting")
}

func TestClosingDoesNotWaitForAStalledBroker(t *testing.T) {
	_, rabbit := onRabbit(t)
	proxy := brokertest.NewProxy(t, brokertest.URL(t))
	f := connect(t, proxy.URL)
	c := f.open(&pb.Source{Name: rabbit.Queue("classic")})
	proxy.Stall()
	f.says(c.Close(f.ctx), true, "did not end the session")
	f.Close()
	f.ok(f.ctx.Err())
}

func TestAWrongPasswordIsNamedAndNotShown(t *testing.T) {
	t.Parallel()
	f := configure(t, broker.Config{URL: brokertest.URL(t), Password: "hunter2"})
	_, err := f.Connect(f.ctx)
	f.says(err, err != nil && !strings.Contains(err.Error(), "hunter2"), "check username and password")
}

func TestTLSWithAVirtualHost(t *testing.T) {
	f, rabbit := onRabbit(t)
	address, certs := brokertest.Env(t, "SLUICE_AMQPS_URL"), brokertest.Env(t, "SLUICE_AMQP_CERTS")
	ca, err := os.ReadFile(filepath.Join(certs, "ca.pem"))
	f.ok(err)
	identity, err := tls.LoadX509KeyPair(filepath.Join(certs, "client.pem"), filepath.Join(certs, "client.key"))
	f.ok(err)
	notForClients, err := tls.LoadX509KeyPair(filepath.Join(certs, "server.pem"), filepath.Join(certs, "server.key"))
	f.ok(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	vhost, queue := brokertest.Name("v"), rabbit.Name()
	brokertest.Ctl(t, "add_vhost", vhost)
	t.Cleanup(func() { brokertest.Ctl(t, "delete_vhost", vhost) })
	brokertest.Ctl(t, "set_permissions", "-p", vhost, "guest", ".*", ".*", ".*")

	for _, config := range []broker.Config{
		{URL: address, VHost: vhost, TLS: &tls.Config{RootCAs: roots}},
		{URL: address + "?amqp.vhost=" + vhost, TLS: &tls.Config{RootCAs: roots}},
		{URL: withUser(t, address, nil) + "/" + vhost, TLS: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{identity}}},
	} {
		f := configure(t, config)
		c := f.open(&pb.Source{Name: queue})
		f.ok(f.send(&pb.Target{Name: queue}, "secret")...)
		f.ok(c.Accept(f.expect(c, "secret")...), c.Close(f.ctx))
	}
	equal(t, "the queue in the default virtual host", rabbit.Count(queue), -1)

	for words, config := range map[string]broker.Config{
		"certificate":  {URL: address},
		"localhost:":   {URL: address, TLS: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{notForClients}}},
		"not other":    {URL: address, TLS: &tls.Config{RootCAs: roots, ServerName: "other"}},
		"virtual host": {URL: brokertest.URL(t), VHost: "missing"},
		"hung up":      {URL: brokertest.URL(t) + "?amqp.vhost=missing"},
	} {
		f := configure(t, config)
		_, err := f.Connect(f.ctx)
		f.says(err, true, words)
	}
}

func TestAnAccountThatMayOnlyReadItsQueue(t *testing.T) {
	_, rabbit := onRabbit(t)
	user, queue, forbidden := brokertest.Name("reader"), rabbit.Queue("quorum"), rabbit.Queue("classic")
	brokertest.Ctl(t, "add_user", user, "pw")
	t.Cleanup(func() { brokertest.Ctl(t, "delete_user", user) })
	brokertest.Ctl(t, "set_permissions", user, "^$", "^$", "^"+queue+"$")

	f := configure(t, broker.Config{URL: brokertest.URL(t), Username: user, Password: "pw"})
	c := f.open(&pb.Source{Name: queue})
	f.refused(&pb.Source{Name: rabbit.Name()}, "creating the missing queue")
	f.refused(&pb.Source{Name: forbidden}, "permission")
	_, inspectErr := f.Inspect(f.ctx, &pb.Source{Name: forbidden})
	for _, err := range []error{inspectErr, f.send(&pb.Target{Name: queue, Create: true}, "x")[0], f.send(&pb.Target{Name: queue}, "x")[0]} {
		f.says(err, failure.KindOf(err) == failure.Refusal, "permission")
	}
	rabbit.Publish(queue, "readable")
	f.expect(c, "readable")
}
