package jetstream

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-gateway/sluice/host/failure"
)

// The JetStream error codes that the client library has no names for.
const (
	codeNoPeers       jetstream.ErrorCode = 10005
	codeAccountFull   jetstream.ErrorCode = 10002
	codeServerFull    jetstream.ErrorCode = 10023
	codeMemoryFull    jetstream.ErrorCode = 10028
	codeDiskFull      jetstream.ErrorCode = 10047
	codeNotClustered  jetstream.ErrorCode = 10074
	codeStoreFailed   jetstream.ErrorCode = 10077
	codeWriteUnderWay jetstream.ErrorCode = 10164
	codeBatchDropped  jetstream.ErrorCode = 10176
)

var (
	errDown = errors.New("the connection to NATS is down")
	errFull = errors.New("JetStream is full: it has no room left; raise its JetStream storage limits or free some space")
	// A server tells its clients nothing of a write that its disk has refused.
	errDropped = errors.New(`NATS has dropped a write, as it does if its disk is full: free some space, and restart the server if its log says "critical write error"`)
)

// unfit makes the error for a server that waiting will not make fit.
func unfit(format string, args ...any) error {
	return failure.Refusal.Errorf("this NATS server cannot serve Sluice: "+format, args...)
}

// explain adds the remedy to an error from JetStream.
func explain(err error) error {
	if errors.Is(err, nats.ErrReconnectBufExceeded) { // nothing is buffered while it is down
		return errDown
	}
	switch code(err) {
	case codeAccountFull, codeServerFull, codeMemoryFull, codeDiskFull:
		return fmt.Errorf("%w (%w)", errFull, err)
	case codeStoreFailed:
		if text := err.Error(); strings.Contains(text, "no space left") || strings.Contains(text, "maximum bytes") || strings.Contains(text, "maximum messages") {
			return fmt.Errorf("%w (%w)", errFull, err)
		}
	case codeBatchDropped:
		return fmt.Errorf("%w (%w)", errDropped, err)
	case codeNotClustered:
		return unfit("it is not clustered; set host.nats.replicas to 1 (%w)", err)
	case codeNoPeers:
		return fmt.Errorf("too few NATS servers are up and have room; add some or lower host.nats.replicas (%w)", err)
	case jetstream.JSErrCodeJetStreamNotEnabled, jetstream.JSErrCodeJetStreamNotEnabledForAccount:
		return unfit("JetStream is off; enable it on the server and for this account (%w)", err)
	}
	return err
}

// isConflict reports whether a write was refused because a subject was not at the expected sequence.
func isConflict(err error) bool {
	c := code(err)
	return c == jetstream.JSErrCodeStreamWrongLastSequence || c == codeWriteUnderWay
}

func code(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}
