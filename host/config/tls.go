package config

import (
	"crypto/tls"
	"crypto/x509"
)

type serverTLSKeys struct {
	CertFile string `json:"certFile" jsonschema:"required,minLength=1,format=file"`
	KeyFile  string `json:"keyFile" jsonschema:"required,minLength=1,format=file"`
}

type clientTLSKeys struct {
	CAFile     string `json:"caFile" jsonschema:"format=file"`
	CertFile   string `json:"certFile" jsonschema:"format=file"`
	KeyFile    string `json:"keyFile" jsonschema:"format=file"`
	ServerName string `json:"serverName" jsonschema:"format=public"`
}

func (r *reader) serverTLS(n *node, keys *serverTLSKeys) *tls.Config {
	if keys == nil || r.faulty[n] {
		return nil
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, Certificates: r.keyPair(n, keys.CertFile, keys.KeyFile)}
}

func (r *reader) clientTLS(n *node, keys *clientTLSKeys) *tls.Config {
	if keys == nil {
		return nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: keys.ServerName}
	switch {
	case r.faulty[n.get("certFile")] || r.faulty[n.get("keyFile")]:
	case (keys.CertFile == "") != (keys.KeyFile == ""):
		r.fault(n, `a client certificate needs both "certFile" and "keyFile"`, "add the other one")
	case keys.CertFile != "":
		config.Certificates = r.keyPair(n, keys.CertFile, keys.KeyFile)
	}
	if keys.CAFile != "" {
		config.RootCAs = x509.NewCertPool()
		if pem, ok := r.pem(n.near("caFile"), keys.CAFile); ok && !config.RootCAs.AppendCertsFromPEM(pem) {
			r.fault(n.near("caFile"), "the file holds no certificate", "give the certificate authority's certificate in PEM form")
		}
	}
	return config
}

func (r *reader) keyPair(n *node, certFile, keyFile string) []tls.Certificate {
	certificate, haveCertificate := r.pem(n.near("certFile"), certFile)
	key, haveKey := r.pem(n.near("keyFile"), keyFile)
	if !haveCertificate || !haveKey {
		return nil
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		r.fault(n, err.Error(), "give a certificate and its unencrypted key, both in PEM form")
		return nil
	}
	return []tls.Certificate{pair}
}

func (r *reader) pem(n *node, path string) ([]byte, bool) {
	data, err := readText(path)
	if err != nil {
		r.fault(n, "cannot read the file: "+err.Error(), checkPath)
	}
	return data, err == nil
}

// contents goes into fingerprints, so that a reload takes up renewed certificates.
func (keys *clientTLSKeys) contents() [][]byte {
	if keys == nil {
		return nil
	}
	ca, _ := readFile(keys.CAFile)
	certificate, _ := readFile(keys.CertFile)
	return [][]byte{ca, certificate}
}
