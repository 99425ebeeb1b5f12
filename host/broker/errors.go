package broker

import (
	"errors"
	"fmt"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/sluice-gateway/sluice/host/failure"
)

var errClosed = errors.New("closed by Sluice")

func refuse(format string, args ...any) error { return failure.Refusal.Errorf(format, args...) }

// remoteError is an error from the broker, in words for an operator.
type remoteError struct {
	cause  error
	remote *amqp.Error
}

func (e remoteError) Unwrap() error { return e.cause }

func (e remoteError) Error() string {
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

func connectionLost(err error) bool { return errors.As(err, new(*amqp.ConnError)) }

func worded(err error) error {
	if r := remote(err); r.Condition != "" && !errors.As(err, new(remoteError)) {
		return remoteError{err, &r}
	}
	return err
}

// explain words an error from go-amqp, and marks it if it is a refusal.
func explain(err error) error {
	if err = worded(err); failure.KindOf(err) == failure.Refusal || connectionLost(err) {
		return err
	}
	switch remote(err).Condition {
	case amqp.ErrCondUnauthorizedAccess:
		return refuse("%w; grant the account that permission on the broker", err)
	case amqp.ErrCondPreconditionFailed:
		return refuse("%w; it exists with other settings, so match them or use another name", err)
	case amqp.ErrCondInvalidField, amqp.ErrCondNotImplemented, amqp.ErrCondNotAllowed:
		return refuse("%w; check the name and the selector against what this broker supports", err)
	default:
		return err
	}
}
