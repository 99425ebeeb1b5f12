package sinks

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/sluice-gateway/sluice/sdk"
)

type tlsParameters struct {
	CAFile     sdk.File `json:"caFile" jsonschema_description:"The certificates (PEM) to trust, in place of the system's."`
	CertFile   sdk.File `json:"certFile" jsonschema_description:"The client's certificate (PEM), for mutual TLS."`
	KeyFile    sdk.File `json:"keyFile" jsonschema_description:"That certificate's private key (PEM)."`
	ServerName string   `json:"serverName" jsonschema_description:"The name to expect in the server's certificate, if not the URL's host."`
}

// config refuses settings for a URL that would not use them, as their author expects encryption.
func (p tlsParameters) config(secure bool) (*tls.Config, error) {
	if !secure && p != (tlsParameters{}) {
		return nil, errors.New("tls is set, but the url's scheme is one without TLS: change the scheme or remove tls")
	}
	config := &tls.Config{ServerName: p.ServerName, MinVersion: tls.VersionTLS12}
	if p.CAFile != "" {
		pem, err := os.ReadFile(string(p.CAFile))
		if err != nil {
			return nil, fmt.Errorf("tls.caFile: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("tls.caFile: %s holds no PEM certificate", p.CAFile)
		}
	}
	if p.CertFile != "" || p.KeyFile != "" {
		certificate, err := tls.LoadX509KeyPair(string(p.CertFile), string(p.KeyFile))
		if err != nil {
			return nil, fmt.Errorf("tls.certFile and tls.keyFile must name a certificate and its key: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}
