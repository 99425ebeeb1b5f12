package broker

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/failure"
)

var (
	errClosed = errors.New("closed by Sluice")
	// ErrBlocked is the outage of a broker that delivers messages and takes none, management requests included.
	ErrBlocked = errors.New("the broker blocks publishers, as it does in a memory or disk alarm")
	// ErrQueueDown is the outage of a queue that exists and cannot be used.
	ErrQueueDown = errors.New(queueDown)
)

func refuse(format string, args ...any) error { return failure.Refusal.Errorf(format, args...) }

// symptom matches an error from a broker by its condition and, if mentions is set, by a part of its description.
type symptom struct {
	condition amqp.ErrCond
	mentions  string
}

func (s symptom) matches(e amqp.Error) bool {
	return e.Condition == s.condition && strings.Contains(e.Description, s.mentions)
}

// meaning is what a symptom tells an operator. An error that has none is an outage.
type meaning struct {
	symptom
	kind   failure.Kind
	advice string
}

const checkTheName = "check the name and the selector against what this broker supports"

// These hold for every broker, after what its profile says.
var (
	standardMeanings = []meaning{
		{symptom{condition: amqp.ErrCondUnauthorizedAccess}, failure.Refusal, "grant the account that permission on the broker"},
		{symptom{condition: amqp.ErrCondInvalidField}, failure.Refusal, checkTheName},
		{symptom{condition: amqp.ErrCondNotImplemented}, failure.Refusal, checkTheName},
		{symptom{condition: amqp.ErrCondNotAllowed}, failure.Refusal, checkTheName},
	}
	standardMessageFaults = []symptom{
		{condition: amqp.ErrCondDecodeError},
		{condition: amqp.ErrCondInvalidField},
		{condition: amqp.ErrCondMessageSizeExceeded},
	}
)

// explain words an error from go-amqp, and marks it with its kind.
func (p *profile) explain(err error) error {
	if err = worded(err); failure.KindOf(err) != failure.Outage || connectionLost(err) {
		return err
	}
	for _, m := range slices.Concat(p.meanings, standardMeanings) {
		if m.matches(remote(err)) {
			return m.kind.Errorf("%w; %s", err, m.advice)
		}
	}
	return err
}

// blamesMessage reports whether the broker's answer to a transfer is evidence against that message.
func (p *profile) blamesMessage(answer error) bool {
	matches := func(s symptom) bool { return s.matches(remote(answer)) }
	return !connectionLost(answer) && (slices.ContainsFunc(standardMessageFaults, matches) || slices.ContainsFunc(p.messageFaults, matches))
}

// remoteError is an error from the broker, in words for an operator.
type remoteError struct {
	cause  error
	remote *amqp.Error
}

func (e remoteError) Unwrap() error { return e.cause }

func (e remoteError) Error() string {
	if e.remote.Description == "" {
		return string(e.remote.Condition)
	}
	// RabbitMQ's description can be a stack trace.
	return fmt.Sprintf("%.300s (%s)", strings.Join(strings.Fields(e.remote.Description), " "), e.remote.Condition)
}

// remote gives the broker's part in an error; it is empty if there is none.
func remote(err error) amqp.Error {
	if e, ok := errors.AsType[*amqp.Error](err); ok && e != nil {
		return *e
	}
	return amqp.Error{}
}

func worded(err error) error {
	if r := remote(err); r.Condition != "" && !errors.As(err, new(remoteError)) {
		return remoteError{err, &r}
	}
	return err
}

func connectionLost(err error) bool { return errors.As(err, new(*amqp.ConnError)) }

// linkEnded reports whether the broker has ended a link or its session, and kept the connection.
func linkEnded(err error) bool {
	return errors.As(err, new(*amqp.LinkError)) || errors.As(err, new(*amqp.SessionError))
}
