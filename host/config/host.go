package config

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/host/topic"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// Host is the "host" block.
type Host struct {
	// Listen and DataDir are empty if the file does not set them.
	Listen, DataDir       string
	PluginDirs, PluginEnv []string
	TLS                   *tls.Config
	// NATS lacks ID, DataDir and MaxPayload, which depend on flags and limits.
	NATS        NATS
	Subscribers []Subscriber
	Clients     []Client
	Limits      Limits
	Log         Log
	API         API

	fingerprint string
}

// Fingerprint changes when anything in the block does, which only a restart applies.
func (h Host) Fingerprint() string { return h.fingerprint }

// NATS is the external cluster that holds the store. Without a URL the store is embedded, and the last three apply.
type NATS struct {
	URL, Username, Password, Token, CredentialsFile string
	TLS                                             *tls.Config
	Replicas                                        int
	Republish                                       bool

	Listen, ListenPassword string
	MaxStoreBytes          int64
}

// Subscriber may read the topics that its selector matches.
type Subscriber struct {
	// Token is empty for anonymous access.
	Token          string
	Selector       *topic.Selector
	AllowedOrigins []string
}

// Client may call the operations of its services.
type Client struct {
	Token    string   `json:"token" jsonschema:"required,minLength=1,writeOnly=true"`
	Services []string `json:"services" jsonschema:"required,minItems=1,format=public"`
}

// Log says how the host logs.
type Log struct {
	Level string
	JSON  bool
}

// API says what services and shared configurations that were added through the API may use.
type API struct {
	AllowMachineAccess    bool `json:"allowMachineAccess"`
	AllowSecretReferences bool `json:"allowSecretReferences"`
}

type milliseconds int64

func (ms milliseconds) duration() time.Duration { return pb.Milliseconds(int64(ms)) }

type hostKeys struct {
	Listen      string           `json:"listen" jsonschema:"format=public"`
	DataDir     string           `json:"dataDir" jsonschema:"format=path"`
	PluginDirs  []string         `json:"pluginDirs" jsonschema:"format=path"`
	PluginEnv   []string         `json:"pluginEnv" jsonschema:"format=verbatim"`
	TLS         *serverTLSKeys   `json:"tls"`
	NATS        natsKeys         `json:"nats"`
	Subscribers []subscriberKeys `json:"subscribers"`
	Clients     []Client         `json:"clients"`
	API         API              `json:"api"`
	Limits      struct {
		MessageBytes      int64        `json:"messageBytes" jsonschema:"default=16777216,minimum=1"`
		DecompressedBytes int64        `json:"decompressedBytes" jsonschema:"default=67108864,minimum=1"`
		InFlightBytes     int64        `json:"inFlightBytes" jsonschema:"default=268435456,minimum=1"`
		PluginMemoryBytes int64        `json:"pluginMemoryBytes" jsonschema:"minimum=67108864"`
		Topics            int          `json:"topics" jsonschema:"default=1000000,minimum=1"`
		PathBytes         int          `json:"pathBytes" jsonschema:"default=1024,minimum=1"`
		Depth             int          `json:"nestingDepth" jsonschema:"default=200,minimum=1"`
		ConverterTimeout  milliseconds `json:"converterTimeoutMs" jsonschema:"default=30000,minimum=1"`
		SinkTimeout       milliseconds `json:"sinkTimeoutMs" jsonschema:"default=300000,minimum=1"`
	} `json:"limits"`
	Log struct {
		Level  string `json:"level" jsonschema:"enum=trace,enum=debug,enum=info,enum=warn,enum=error,default=info"`
		Format string `json:"format" jsonschema:"enum=text,enum=json,default=text"`
	} `json:"log"`
}

type subscriberKeys struct {
	// An empty token is refused, or a variable that is set but empty would open the topics to anyone.
	Token          string   `json:"token" jsonschema:"minLength=1,writeOnly=true"`
	Selector       string   `json:"selector" jsonschema:"required,minLength=1,format=public"`
	AllowedOrigins []string `json:"allowedOrigins" jsonschema:"format=public"`
}

type natsKeys struct {
	URL             string         `json:"url"`
	Username        string         `json:"username" jsonschema:"format=public"`
	Password        string         `json:"password" jsonschema:"writeOnly=true"`
	Token           string         `json:"token" jsonschema:"writeOnly=true"`
	CredentialsFile string         `json:"credentialsFile" jsonschema:"format=file"`
	TLS             *clientTLSKeys `json:"tls"`
	Replicas        int            `json:"replicas" jsonschema:"minimum=1,maximum=5"`
	Republish       bool           `json:"republish"`
	Listen          string         `json:"listen" jsonschema:"format=public"`
	MaxStoreBytes   int64          `json:"maxStoreBytes" jsonschema:"minimum=1"`
}

func (r *reader) host(n *node, keys hostKeys) Host {
	limits := keys.Limits
	h := Host{
		Listen:     keys.Listen,
		DataDir:    keys.DataDir,
		PluginDirs: keys.PluginDirs,
		PluginEnv:  keys.PluginEnv,
		TLS:        r.serverTLS(n.objectAt("tls"), keys.TLS),
		NATS:       r.nats(n.objectAt("nats"), keys.NATS),
		Clients:    keys.Clients,
		Limits: Limits{
			MessageBytes:      limits.MessageBytes,
			DecompressedBytes: limits.DecompressedBytes,
			InFlightBytes:     limits.InFlightBytes,
			Topics:            limits.Topics,
			PathBytes:         limits.PathBytes,
			Depth:             limits.Depth,
			ConverterTimeout:  limits.ConverterTimeout.duration(),
			SinkTimeout:       limits.SinkTimeout.duration(),
		},
		Log:         Log{Level: keys.Log.Level, JSON: keys.Log.Format == "json"},
		API:         keys.API,
		fingerprint: fingerprint(keys),
	}
	h.Limits.PluginMemoryBytes = cmp.Or(limits.PluginMemoryBytes, h.Limits.defaultPluginMemory())
	r.checkAddress(n.near("listen"), keys.Listen)
	for i, name := range keys.PluginEnv {
		if strings.ContainsAny(name, "=$ ") {
			r.fault(n.near("pluginEnv", strconv.Itoa(i)), "this is not the name of an environment variable", "list bare names, like HTTPS_PROXY")
		}
	}
	for i, subscriber := range keys.Subscribers {
		h.Subscribers = append(h.Subscribers, r.subscriber(n.near("subscribers", strconv.Itoa(i)), subscriber))
	}
	return h
}

func (r *reader) subscriber(n *node, keys subscriberKeys) Subscriber {
	selector, err := topic.ParseSelector(keys.Selector)
	r.check(n.near("selector"), err, "write a topic selector, like ?prices//")
	subscriber := Subscriber{Token: keys.Token, Selector: selector}
	for i, allowed := range keys.AllowedOrigins {
		// Browsers send an origin in lower case and without a slash.
		allowed = strings.ToLower(strings.TrimSuffix(allowed, "/"))
		at := n.near("allowedOrigins", strconv.Itoa(i))
		if u, err := url.Parse(allowed); allowed != "*" && !r.faulty[at] && (err != nil || u.Host == "" || allowed != u.Scheme+"://"+u.Host) {
			r.fault(at, "this is not an origin", `write it like https://example.com:8443, without a path, or "*" for any`)
		}
		subscriber.AllowedOrigins = append(subscriber.AllowedOrigins, allowed)
	}
	return subscriber
}

func (r *reader) nats(n *node, keys natsKeys) NATS {
	c := NATS{
		URL:             keys.URL,
		Username:        keys.Username,
		Token:           keys.Token,
		CredentialsFile: keys.CredentialsFile,
		Replicas:        keys.Replicas,
		Republish:       keys.Republish,
		Listen:          keys.Listen,
		MaxStoreBytes:   keys.MaxStoreBytes,
	}
	if r.faulty[n.get("url")] || r.faulty[n.get("listen")] {
		return c
	}
	if keys.URL != "" {
		c.Password, c.TLS = keys.Password, r.clientTLS(n.objectAt("tls"), keys.TLS)
		if keys.Listen != "" {
			r.fault(n.near("listen"), `"listen" is for the embedded store, and "url" replaces that`, "remove one of the two")
		}
		if keys.MaxStoreBytes != 0 {
			r.fault(n.near("maxStoreBytes"), "this applies only to the embedded store", "remove it, and set the limit on the external server")
		}
		return c
	}
	c.ListenPassword = keys.Password
	r.checkAddress(n.near("listen"), keys.Listen)
	if keys.Listen != "" && keys.Password == "" && !r.faulty[n.fields["password"]] {
		r.fault(n.near("listen"), "NATS clients need a password", `add "password" beside "listen"`)
	}
	external := func(key string, used bool) {
		if used {
			r.fault(n.near(key), "this applies only to an external NATS server", `add "url", or remove it`)
		}
	}
	external("username", keys.Username != "")
	external("password", keys.Password != "" && keys.Listen == "")
	external("token", keys.Token != "")
	external("credentialsFile", keys.CredentialsFile != "")
	external("tls", keys.TLS != nil)
	external("replicas", keys.Replicas > 1)
	external("republish", keys.Republish)
	return c
}

func (r *reader) checkAddress(n *node, address string) {
	if address == "" {
		return
	}
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		r.fault(n, "this is not an address to listen on", "write HOST:PORT, like 127.0.0.1:8085")
	}
}
