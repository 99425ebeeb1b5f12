package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-gateway/sluice/host/broker"
)

// Shared is a connection that services use by name.
type Shared struct {
	Name       string
	Connection broker.Config
	// Fingerprint changes when the connection's expanded values or its certificates do.
	Fingerprint string
	// Document is the entry as written, with its references unexpanded.
	Document json.RawMessage
	Secrets  []string
}

type sharedKeys struct {
	Name   string `json:"sharedConfigName" jsonschema:"required,minLength=1,format=public"`
	Type   string `json:"sharedConfigType" jsonschema:"required,enum=AMQP_SERVER"`
	Config struct {
		Application struct {
			Connection *connectionKeys `json:"amqpServerConnection" jsonschema:"required"`
		} `json:"application" jsonschema:"required"`
	} `json:"config" jsonschema:"required"`
	Description skipped `json:"description"`
}

type connectionKeys struct {
	URL          string         `json:"connectionUrl" jsonschema:"required,minLength=1"`
	Username     string         `json:"username" jsonschema:"format=public"`
	Password     string         `json:"password" jsonschema:"writeOnly=true"`
	VHost        string         `json:"vhost" jsonschema:"format=public"`
	TLS          *clientTLSKeys `json:"tls"`
	MaxRetries   *int           `json:"maximumNumberOfRetries" jsonschema:"minimum=0"`
	InitialRetry milliseconds   `json:"initialRetryIntervalMs" jsonschema:"default=5,minimum=1"`
	MaxRetry     milliseconds   `json:"maxRetryIntervalMs" jsonschema:"default=5000,minimum=1"`
}

func (r *reader) shared(n *node) *Shared {
	known := len(r.secrets)
	keys := section[sharedKeys](r, n)
	r.checkName(n.near("sharedConfigName"), keys.Name)
	shared := &Shared{Name: keys.Name, Document: n.written()}
	if connection := keys.Config.Application.Connection; connection != nil {
		shared.Connection = r.connection(n.near("config", "application", "amqpServerConnection"), connection)
		shared.Fingerprint = fingerprint(connection, connection.TLS.contents())
	}
	shared.Secrets = distinct(r.secrets[known:])
	return shared
}

// checkShared holds a name to the shared configurations of the file that uses it.
func (r *reader) checkShared(n *node, name string) {
	known := n.origin.shared
	if name == "" || known == nil || known[name] != nil {
		return
	}
	remedy := `add it under "sharedConfigs"`
	if len(known) > 0 {
		remedy = choose(name, slices.Sorted(maps.Keys(known)))
	}
	r.fault(n, fmt.Sprintf("there is no shared configuration %q", n.text), remedy)
}

func (r *reader) connection(n *node, keys *connectionKeys) broker.Config {
	connection := broker.Config{
		URL:          keys.URL,
		Username:     keys.Username,
		Password:     keys.Password,
		VHost:        keys.VHost,
		TLS:          r.clientTLS(n.objectAt("tls"), keys.TLS),
		MaxRetries:   keys.MaxRetries,
		InitialRetry: keys.InitialRetry.duration(),
		MaxRetry:     keys.MaxRetry.duration(),
	}
	if keys.URL != "" {
		r.check(n.near("connectionUrl"), connection.Check(), "see Connecting in docs/brokers.md")
		r.hide(connection.Secrets()...)
	}
	return connection
}
