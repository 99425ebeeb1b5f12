package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/store"
)

const (
	// requestTimeout bounds one request to NATS, so that an answer that was lost is not awaited for ever.
	requestTimeout = 5 * time.Second
	// maxBatch is NATS's default for the most messages in an atomic batch.
	maxBatch = 1000
	// maxMessageBytes is the most that JetStream stores in one message.
	maxMessageBytes = 32 << 20
	// messageOverhead covers the headers and, on disk, the subject.
	messageOverhead = 8 << 10
)

// transferTime is what a request may take beyond the usual for its size, or a slow link would never carry a large value.
func transferTime(bytes int) time.Duration { return time.Duration(bytes>>20) * time.Second }

// client is a connection to the streams of one gateway.
type client struct {
	Names
	config Config
	log    hclog.Logger
	conn   *nats.Conn // nil until dial has succeeded
	js     jetstream.JetStream
}

func newClient(c Config, log hclog.Logger) *client {
	return &client{Names: NamesOf(c.ID), config: c, log: log}
}

// connect makes a client that takes no part in the gateway, and does not wait for a cluster that is away.
func connect(ctx context.Context, config Config, name string) (*client, error) {
	c := newClient(config, hclog.NewNullLogger())
	err := c.dial(name, func() {})
	if err == nil {
		err = c.checkServer(ctx)
	}
	if err != nil {
		c.close()
		return nil, fmt.Errorf("reach NATS: %w", err)
	}
	return c, nil
}

func (c *client) dial(name string, reconnected func()) error {
	options := []nats.Option{
		nats.Name(name), nats.UserInfo(c.config.Username, c.config.Password), nats.Token(c.config.Token), nats.IgnoreAuthErrorAbort(),
		nats.MaxReconnects(-1), nats.ReconnectWait(500 * time.Millisecond), nats.PingInterval(2 * time.Second),
		nats.FlusherTimeout(2 * requestTimeout), nats.NoCallbacksAfterClientClose(),
		// A write that was held back during an outage must not land long after its caller gave up.
		nats.ReconnectBufSize(-1),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { c.log.Warn("NATS reports a fault", "error", err) }),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { c.log.Warn("lost the connection to NATS", "error", err) }),
		nats.ReconnectHandler(func(conn *nats.Conn) {
			c.log.Info("connected to NATS again", "server", conn.ConnectedAddr())
			reconnected()
		}),
	}
	if c.config.TLS != nil {
		options = append(options, nats.Secure(c.config.TLS))
	}
	if c.config.CredentialsFile != "" {
		options = append(options, nats.UserCredentials(c.config.CredentialsFile))
	}
	conn, err := nats.Connect(c.config.URL, append(options, c.config.Options...)...)
	if _, malformed := errors.AsType[*url.Error](err); malformed {
		// The library's error quotes the URL, which may hold a password.
		return unfit("host.nats.url is not a list of URLs like nats://HOST:4222")
	}
	if errors.Is(err, nats.ErrAuthorization) || errors.Is(err, os.ErrNotExist) || errors.Is(err, nats.ErrSecureConnWanted) {
		return unfit("check the credentials and TLS settings in host.nats (%w)", err)
	}
	if err != nil {
		return err
	}
	c.conn = conn
	c.js, err = jetstream.New(conn, jetstream.WithDefaultTimeout(requestTimeout))
	return err
}

func (c *client) close() {
	if c.conn != nil {
		c.conn.Close()
	}
}

func (c *client) checkServer(ctx context.Context) error {
	version := c.conn.ConnectedServerVersion()
	if !c.conn.IsConnected() {
		return errDown
	}
	if err := checkVersion(version); err != nil {
		return err
	}
	if most := c.conn.MaxPayload(); most < int64(c.config.MaxPayload) {
		return unfit("its max_payload is %d bytes and a value may have %d; raise max_payload, or lower the message size in host.limits",
			most, c.config.MaxPayload)
	}
	return explain(c.ping(ctx))
}

func checkVersion(version string) error {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil || major < 2 || major == 2 && minor < 12 {
		return unfit("it is version %s, too old for atomic batches; upgrade it to 2.12 or later", version)
	}
	return nil
}

func (c *client) limits() store.Limits {
	return store.Limits{Records: maxBatch, ValueBytes: min(int(c.conn.MaxPayload()), maxMessageBytes) - messageOverhead}
}

func (c *client) ping(ctx context.Context) error {
	if !c.conn.IsConnected() {
		return errDown
	}
	ctx, cancel := context.WithTimeout(ctx, beatTimeout)
	defer cancel()
	if _, err := c.js.AccountInfo(ctx); err != nil {
		return fmt.Errorf("JetStream does not answer: %w", err)
	}
	return nil
}

// call makes a request of JetStream's API that the client library makes only after another, or of the wrong server.
func (c *client) call(ctx context.Context, api string, request, result any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	reply, err := c.conn.RequestWithContext(ctx, "$JS.API."+api, body)
	if err != nil {
		return err
	}
	return readAnswer(reply, result)
}

// readAnswer gives the error in an answer from JetStream, or reads it into result.
func readAnswer(reply *nats.Msg, result any) error {
	switch status := reply.Header.Get("Status"); {
	case status == "503":
		return nats.ErrNoResponders
	case status != "":
		return fmt.Errorf("the server answers %s %s", status, reply.Header.Get("Description"))
	}
	var answer struct {
		Error *jetstream.APIError `json:"error"`
	}
	if err := errors.Join(json.Unmarshal(reply.Data, &answer), json.Unmarshal(reply.Data, result)); err != nil {
		return fmt.Errorf("read the server's answer: %w", err)
	}
	if answer.Error != nil {
		return answer.Error
	}
	return nil
}

// lookup picks a message by its sequence, or the last of a subject, or the next of a subject from a sequence on.
type lookup struct {
	Sequence uint64 `json:"seq,omitempty"`
	LastFor  string `json:"last_by_subj,omitempty"`
	NextFor  string `json:"next_by_subj,omitempty"`
}

// message is a stored message. Its sequence is 0 if there is none.
type message struct {
	sequence uint64
	subject  string
	header   nats.Header
	data     []byte
}

// askLeader reads a message with an answer that is never out of date. The client library would ask any replica of a
// stream that allows direct reads.
func (c *client) askLeader(ctx context.Context, stream string, l lookup) (m message, err error) {
	var answer struct {
		Message struct {
			Sequence uint64 `json:"seq"`
			Subject  string `json:"subject"`
			Header   []byte `json:"hdrs"`
			Data     []byte `json:"data"`
		} `json:"message"`
	}
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	if err = c.call(ctx, "STREAM.MSG.GET."+stream, l, &answer); code(err) == jetstream.JSErrCodeMessageNotFound {
		return m, nil
	}
	found := answer.Message
	if m = (message{sequence: found.Sequence, subject: found.Subject, data: found.Data}); len(found.Header) > 0 {
		m.header, err = nats.DecodeHeadersMsg(found.Header)
	}
	return m, err
}
