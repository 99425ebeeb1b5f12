package config

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"path/filepath"
	"strings"
	"testing"
)

func writeKeyPair(t *testing.T, dir string) {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	write(t, filepath.Join(dir, "cert.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	write(t, filepath.Join(dir, "key.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

func TestTLS(t *testing.T) {
	dir := t.TempDir()
	writeKeyPair(t, dir)
	from := &origin{name: "c.yaml", dir: dir}
	with := func(keys string) (*Config, Faults) {
		return load([]byte(strings.Replace(bare("", ""), "'amqp://localhost'", "'amqps://localhost', tls: {"+keys+"}", 1)), from)
	}
	const mutual = "caFile: cert.pem, certFile: cert.pem, keyFile: key.pem, serverName: broker"
	c, faults := with(mutual)
	wantFaults(t, faults)
	client := c.Services[0].Connection.TLS
	equal(t, []any{client.ServerName, len(client.Certificates), client.RootCAs != nil}, []any{"broker", 1, true})

	writeKeyPair(t, dir)
	renewed, _ := with(mutual)
	equal(t, renewed.Services[0].Fingerprint == c.Services[0].Fingerprint, false)

	_, faults = with("caFile: key.pem, certFile: cert.pem")
	wantFaults(t, faults, "needs both", "holds no certificate")
	_, faults = with("certFile: absent.pem, keyFile: key.pem")
	wantFaults(t, faults, `tls.certFile: cannot read "absent.pem"`)

	c, faults = load([]byte("host: {tls: {certFile: cert.pem, keyFile: key.pem}}"), from)
	wantFaults(t, faults)
	equal(t, len(c.Host.TLS.Certificates), 1)
}
