package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// format is the version of everything stored. It is stamped on the data directory and on each stream.
const (
	format    = "1"
	formatKey = "sluice.format"
)

// The JetStream error codes that the client library has no names for.
const (
	codeNoPeers       jetstream.ErrorCode = 10005
	codeAccountFull   jetstream.ErrorCode = 10002
	codeServerFull    jetstream.ErrorCode = 10023
	codeMemoryFull    jetstream.ErrorCode = 10028
	codeDiskFull      jetstream.ErrorCode = 10047
	codeNotClustered  jetstream.ErrorCode = 10074
	codeWriteUnderWay jetstream.ErrorCode = 10164
)

// errUnfit marks what waiting will not cure.
var errUnfit = errors.New("this NATS server cannot serve Sluice")

var errDown = errors.New("the connection to NATS is down")

// Token turns any text into one token of a subject or stream name. Different texts give different tokens.
func Token(text string) string {
	var out strings.Builder
	for _, c := range []byte(text) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' {
			out.WriteByte(c)
		} else {
			fmt.Fprintf(&out, "=%02X", c)
		}
	}
	return out.String()
}

// Subject gives a subject of this gateway.
func (n *Node) Subject(tokens ...string) string {
	return "sluice." + n.gateway + "." + strings.Join(tokens, ".")
}

// StreamName gives the name of a stream of this gateway.
func (n *Node) StreamName(name string) string { return "sluice_" + n.gateway + "_" + name }

// EnsureStream opens a stream, and creates it with the gateway's replica count if it is missing. What an operator has
// changed on an existing stream stays.
func (n *Node) EnsureStream(ctx context.Context, c jetstream.StreamConfig) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	if !n.OwnsStore() {
		// A cluster drops requests for a stream that someone else is just creating.
		brief, cancel := context.WithTimeout(ctx, RequestTimeout/5)
		defer cancel()
		if stream, err := n.ensureStream(brief, c); !errors.Is(err, context.DeadlineExceeded) {
			return stream, err
		}
	}
	return n.ensureStream(ctx, c)
}

func (n *Node) ensureStream(ctx context.Context, c jetstream.StreamConfig) (jetstream.Stream, error) {
	stream, err := n.js.Stream(ctx, c.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		c.Metadata = map[string]string{formatKey: format}
		if !n.OwnsStore() {
			c.Replicas = n.config.Replicas
		}
		if c.Replicas > 1 {
			// Once most servers of a stream in memory have restarted, it elects no leader until all of them are back.
			c.Storage = jetstream.FileStorage
		}
		if stream, err = n.js.CreateStream(ctx, c); errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			stream, err = n.js.Stream(ctx, c.Name)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open the stream %s: %w", c.Name, Explain(err))
	}
	return stream, CheckFormat(stream.CachedInfo())
}

// CheckFormat refuses a stream that this release cannot read.
func CheckFormat(info *jetstream.StreamInfo) error {
	if found := info.Config.Metadata[formatKey]; found != format {
		return fmt.Errorf("%w: its stream %s has format %q and this release reads format %s; run the release that wrote it, or choose another id",
			errUnfit, info.Config.Name, found, format)
	}
	return nil
}

// Explain adds the remedy to an error from JetStream.
func Explain(err error) error {
	if errors.Is(err, nats.ErrReconnectBufExceeded) { // nothing is buffered while it is down
		return errDown
	}
	switch code(err) {
	case codeAccountFull, codeServerFull, codeMemoryFull, codeDiskFull:
		return fmt.Errorf("%w: it has no room left; raise its JetStream storage limits or free some space (%w)", errUnfit, err)
	case codeNotClustered:
		return fmt.Errorf("%w: it is not clustered; set host.nats.replicas to 1 (%w)", errUnfit, err)
	case codeNoPeers:
		return fmt.Errorf("too few NATS servers are up and have room; add some or lower host.nats.replicas (%w)", err)
	case jetstream.JSErrCodeJetStreamNotEnabled, jetstream.JSErrCodeJetStreamNotEnabledForAccount:
		return fmt.Errorf("%w: JetStream is off; enable it on the server and for this account (%w)", errUnfit, err)
	default:
		return err
	}
}

// IsConflict reports whether a write was refused because its subject was not at the expected sequence.
func IsConflict(err error) bool {
	c := code(err)
	return c == jetstream.JSErrCodeStreamWrongLastSequence || c == codeWriteUnderWay
}

func code(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}
