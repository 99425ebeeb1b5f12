// Package failure is the host's one classification of errors. Blame needs evidence: whoever knows that an error is
// about a message, or about the configuration, marks it so, and every error without a mark is an outage.
package failure

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Kind says whose fault an error is.
type Kind int

const (
	// Outage is nobody's fault here. Messages are held and tried again until it is over.
	Outage Kind = iota
	// Uncertain may be the message's fault. It is tried a few times before it counts as bad.
	Uncertain
	// BadMessage is the fault of one message, which goes to the error policy.
	BadMessage
	// Refusal lasts until somebody changes the configuration or the broker. For a message it is an outage.
	Refusal
)

type marked struct {
	error
	kind       Kind
	retryAfter time.Duration
}

func (m marked) Unwrap() error { return m.error }

// Mark gives err as an error of this kind, whatever it was marked as before. It gives nil for nil.
func (k Kind) Mark(err error) error {
	if err == nil {
		return nil
	}
	return marked{error: err, kind: k}
}

// Errorf makes an error of this kind.
func (k Kind) Errorf(format string, args ...any) error { return k.Mark(fmt.Errorf(format, args...)) }

// KindOf gives the outermost mark on err.
func KindOf(err error) Kind {
	m, _ := errors.AsType[marked](err)
	return m.kind
}

// RetryAfter gives how long a destination has asked to be left alone, or 0.
func RetryAfter(err error) time.Duration {
	m, _ := errors.AsType[marked](err)
	return m.retryAfter
}

// FromProtocol gives the error that a plugin has reported. It gives nil for nil.
func FromProtocol(f *pb.Failure) error {
	if f == nil {
		return nil
	}
	m := marked{error: errors.New(f.Reason), kind: BadMessage}
	if f.Passing {
		m.kind, m.retryAfter = Outage, pb.Milliseconds(f.RetryAfterMs)
	} else if f.Uncertain {
		m.kind = Uncertain
	}
	return m
}

// ToProtocol gives an error as a plugin is told of it, with redact applied to its text. It gives nil for nil.
func ToProtocol(err error, redact func(string) string) *pb.Failure {
	if err == nil {
		return nil
	}
	kind := KindOf(err)
	return &pb.Failure{
		Reason:  strings.ToValidUTF8(redact(err.Error()), "\uFFFD"),
		Passing: kind == Outage || kind == Refusal, Uncertain: kind == Uncertain, RetryAfterMs: RetryAfter(err).Milliseconds(),
	}
}
