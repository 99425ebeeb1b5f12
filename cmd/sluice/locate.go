package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host"
	"github.com/sluice-gateway/sluice/host/api"
	"github.com/sluice-gateway/sluice/host/config"
)

const (
	urlEnv = "SLUICE_URL"
	caEnv  = "SLUICE_CA"
)

// connect finds the host. It makes no call, so a host that is down shows in the first one.
func (a *app) connect() (*client, error) {
	var configured config.Host
	if a.host.ConfigFile != "" {
		// Faults do not matter here: this shell need not have the variables that the host's has.
		loaded, faults := config.Load(a.host.ConfigFile)
		if loaded == nil {
			return nil, faults
		}
		configured = loaded.Host
	}
	c := &client{dataDir: cmp.Or(a.host.DataDir, os.Getenv(dataDirEnv), configured.DataDir, host.DefaultDataDir)}
	var err error
	if c.url, err = setting(urlEnv, c.dataDir, api.URLFile); err != nil {
		return nil, err
	}
	if c.token, err = setting(api.TokenEnv, c.dataDir, api.TokenFile); err != nil {
		return nil, err
	}
	c.url = strings.TrimRight(cmp.Or(c.url, api.LocalURL(cmp.Or(configured.Listen, host.DefaultListen), configured.TLS != nil)), "/")
	if u, err := url.Parse(c.url); err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("%s must look like http://%s", urlEnv, host.DefaultListen)
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	if transport.TLSClientConfig, err = trusting(cmp.Or(a.caFile, os.Getenv(caEnv))); err != nil {
		return nil, err
	}
	c.http = &http.Client{Transport: transport}
	return c, nil
}

// setting reads a variable, or else the file that the host left in its data directory.
func setting(variable, dataDir, file string) (string, error) {
	if value := strings.TrimSpace(os.Getenv(variable)); value != "" {
		return value, nil
	}
	value, err := api.ReadNote(dataDir, file)
	if err != nil {
		return "", fmt.Errorf("%w; run as the host's user, or set %s and %s", err, urlEnv, api.TokenEnv)
	}
	return value, nil
}

// trusting uses the system's roots if there is no CA file.
func trusting(caFile string) (*tls.Config, error) {
	trust := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile == "" {
		return trust, nil
	}
	certificates, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fmt.Errorf("reading the CA: %w", err)
	}
	trust.RootCAs = x509.NewCertPool()
	if !trust.RootCAs.AppendCertsFromPEM(certificates) {
		return nil, fmt.Errorf("%s holds no certificate in PEM form", caFile)
	}
	return trust, nil
}

// withHost makes the body of a verb that talks to a running host.
func (a *app) withHost(body func(ctx context.Context, c *client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		defer c.http.CloseIdleConnections()
		ctx, stop := interruptible(cmd)
		defer stop()
		// A second signal is not caught, for a verb that is stuck on one of the standard streams.
		context.AfterFunc(ctx, stop)
		return body(ctx, c, args)
	}
}
