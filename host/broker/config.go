package broker

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const defaultIdleTimeout = time.Minute

// Config is an amqpServerConnection. Username, Password and VHost win over what URL says.
type Config struct {
	URL, Username, Password, VHost string
	TLS                            *tls.Config
	// The retry settings are for the caller of Connect.
	MaxRetries             *int
	InitialRetry, MaxRetry time.Duration
}

// endpoint is one broker of a failover list.
type endpoint struct {
	host, port         string
	secure             bool
	username, password string
	vhost              string
	hostname           string // amqp.vhost, which only RabbitMQ needs a prefix on
	clientID           string
	idle               time.Duration
	serviceBus         bool
}

func (e endpoint) String() string {
	if e.secure {
		return "amqps://" + net.JoinHostPort(e.host, e.port)
	}
	return "amqp://" + net.JoinHostPort(e.host, e.port)
}

// Check parses the URL. Its errors never quote credentials.
func (c Config) Check() error {
	_, _, err := c.endpoints()
	return err
}

// secretPattern reads a URL in which each authority starts a line.
var secretPattern = regexp.MustCompile(`(?im)^[^:/@\n]*:(.+)@|password=([^&,)]+)|SharedAccess(?:Key|Signature)=([^;]+)`)

// Secrets gives the passwords and keys, as written and as decoded, even if the URL is faulty.
func (c Config) Secrets() []string {
	secrets := []string{c.Password}
	for _, match := range secretPattern.FindAllStringSubmatch(strings.ReplaceAll(c.URL, "://", "\n"), -1) {
		secrets = append(secrets, match[1:]...)
	}
	c.Password = ""
	endpoints, _, _ := c.endpoints()
	for _, e := range endpoints {
		secrets = append(secrets, e.password)
	}
	slices.Sort(secrets)
	return slices.DeleteFunc(slices.Compact(secrets), func(s string) bool { return s == "" })
}

// endpoints also names the options of the URL that have no effect.
func (c Config) endpoints() (endpoints []endpoint, ignored []string, err error) {
	text := strings.TrimSpace(c.URL)
	if strings.Contains(strings.ToLower(text), "endpoint=sb://") {
		var e endpoint
		e, ignored, err = parseAzure(text)
		endpoints = []endpoint{e}
	} else {
		endpoints, ignored, err = parseList(text)
	}
	if err != nil {
		return nil, nil, err
	}
	for i := range endpoints {
		e := &endpoints[i]
		e.username, e.password = cmp.Or(c.Username, e.username), cmp.Or(c.Password, e.password)
		e.vhost = cmp.Or(c.VHost, e.vhost)
		e.serviceBus = e.serviceBus || strings.Contains(e.host, ".servicebus.")
		if e.secure {
			e.port = cmp.Or(e.port, "5671")
		}
		e.port = cmp.Or(e.port, "5672")
		if c.TLS != nil && !e.secure {
			return nil, nil, errors.New("tls is set, but the URL would connect in the clear; use amqps://")
		}
	}
	slices.Sort(ignored)
	return endpoints, slices.Compact(ignored), nil
}

var failoverPattern = regexp.MustCompile(`^failover:(?://)?\((.*?)\)(?:\?(.*))?$`)

func parseList(text string) (endpoints []endpoint, ignored []string, err error) {
	urls, shared := []string{text}, ""
	if match := failoverPattern.FindStringSubmatch(text); match != nil {
		urls, shared = strings.Split(match[1], ","), match[2]
	}
	for _, one := range urls {
		e, unused, err := parseURL(strings.TrimSpace(one), shared)
		if err != nil {
			return nil, nil, err
		}
		endpoints, ignored = append(endpoints, e), append(ignored, unused...)
	}
	return endpoints, ignored, nil
}

var errURL = errors.New("the URL must be amqp[s]://[user:password@]host[:port][/vhost], failover:(url,url) or an Azure " +
	"connection string, with characters such as / ? # , % in a password percent-encoded")

func parseURL(text, sharedOptions string) (e endpoint, ignored []string, err error) {
	u, err := url.Parse(text)
	// The parser's own error quotes the URL. An @ after the host is the sign of a password that was cut short.
	if err != nil || u.Hostname() == "" || u.Fragment != "" || strings.Contains(u.EscapedPath(), "@") {
		return e, nil, errURL
	}
	switch u.Scheme {
	case "amqp", "amqps", "amqp+ssl":
	case "amqpws", "amqpwss", "ws", "wss":
		return e, nil, errors.New("AMQP over WebSocket is not supported; use the broker's amqp:// or amqps:// port")
	default:
		return e, nil, errURL
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "1"), 10, 16); err != nil || port == 0 {
		return e, nil, errors.New("the URL's port must be from 1 to 65535")
	}
	e = endpoint{
		host: u.Hostname(), port: u.Port(), secure: u.Scheme != "amqp", username: u.User.Username(),
		vhost: strings.TrimPrefix(u.Path, "/"), idle: defaultIdleTimeout,
	}
	e.password, _ = u.User.Password()
	for _, query := range []string{sharedOptions, u.RawQuery} {
		options, err := url.ParseQuery(query)
		if err != nil {
			return e, nil, errURL
		}
		for _, name := range slices.Sorted(maps.Keys(options)) {
			used, err := e.apply(strings.TrimPrefix(name, "failover.nested."), options.Get(name))
			if err != nil {
				return e, nil, err
			}
			if !used {
				ignored = append(ignored, name)
			}
		}
	}
	return e, ignored, nil
}

var (
	optionName = regexp.MustCompile(`^[\w.-]+$`)
	// These tune Qpid JMS, and change neither what is delivered nor how safely.
	harmlessOption = regexp.MustCompile(`^(failover\..*|jms\.prefetchPolicy\..*|jms\.(connect|close|send|request)Timeout|` +
		`jms\.(forceAsyncSend|forceSyncSend|forceAsyncAcks|validateSelector|validatePropertyNames|clientIDPrefix|connectionIDPrefix|` +
		`receiveLocalOnly|receiveNoWaitLocalOnly|localMessagePriority)|amqp\.(drainTimeout|maxFrameSize|traceFrames)|` +
		`transport\.(connectTimeout|tcpNoDelay|tcpKeepAlive|sendBufferSize|receiveBufferSize|soLinger|soTimeout|trafficClass|` +
		`useEpoll|useKQueue|useOpenSSL|traceBytes))$`)
)

func (e *endpoint) apply(option, value string) (used bool, err error) {
	switch {
	case option == "jms.username":
		e.username = value
	case option == "jms.password":
		e.password = value
	case option == "jms.clientID":
		e.clientID = value
	case option == "amqp.vhost":
		e.hostname = value
	case option == "amqp.idleTimeout":
		ms, err := strconv.ParseUint(value, 10, 31)
		if err != nil {
			return false, errors.New("the URL option amqp.idleTimeout must be a number of milliseconds")
		}
		e.idle = time.Duration(ms) * time.Millisecond
	case harmlessOption.MatchString(option), option+"="+value == "transport.verifyHost=true", option+"="+value == "transport.trustAll=false":
		return false, nil
	case !optionName.MatchString(option):
		return false, errURL
	case strings.HasPrefix(option, "transport."):
		return false, fmt.Errorf("the URL option %s is not supported; remove it, and give certificates as PEM files under tls", option)
	default:
		return false, fmt.Errorf("the URL option %s is not supported; remove it", option)
	}
	return true, nil
}

func parseAzure(text string) (e endpoint, ignored []string, err error) {
	e = endpoint{secure: true, serviceBus: true, idle: defaultIdleTimeout}
	for part := range strings.SplitSeq(text, ";") {
		key, value, _ := strings.Cut(strings.TrimSpace(part), "=")
		switch strings.ToLower(key) {
		case "":
		case "endpoint":
			if u, err := url.Parse(value); err == nil {
				e.host, e.port = u.Hostname(), u.Port()
			}
		case "sharedaccesskeyname":
			e.username = value
		case "sharedaccesskey":
			e.password = value
		case "usedevelopmentemulator":
			e.secure = !strings.EqualFold(value, "true")
		case "entitypath", "operationtimeout":
			ignored = append(ignored, key)
		case "transporttype":
			if !strings.EqualFold(value, "amqp") && !strings.EqualFold(value, "amqptcp") {
				return e, nil, errors.New("AMQP over WebSocket is not supported; remove TransportType")
			}
		default:
			return e, nil, errAzure
		}
	}
	if e.host == "" || e.username == "" || e.password == "" {
		return e, nil, errAzure
	}
	return e, ignored, nil
}

var errAzure = errors.New("an Azure connection string must be Endpoint=sb://HOST/;SharedAccessKeyName=NAME;SharedAccessKey=KEY; " +
	"Entra ID and ready-made signatures are not supported")
