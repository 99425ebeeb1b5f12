package sdk

import (
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// failure is an error with what the protocol says about it.
type failure struct {
	error
	passing    bool
	uncertain  bool
	retryAfter time.Duration
	attempts   uint32
}

func (f *failure) Unwrap() error { return f.error }

// markOf gives the outermost mark on err. Without one, the message is bad.
func markOf(err error) failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return *f
	}
	return failure{}
}

// Passing marks an error as an outage: the message is not to blame, so the host holds it and tries again. It gives
// nil for nil.
func Passing(err error) error { return RetryAfter(err, RetryDelay(err)) }

// RetryAfter is [Passing] for a destination that has asked for a wait: the host tries again no sooner than after d.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return &failure{error: err, passing: true, retryAfter: max(d, 0)}
}

// Uncertain marks an error that may or may not be the message's fault, such as HTTP's 500. The host tries the message
// 6 times over about 12 seconds, or by the service's own retry schedule, before it counts as bad. Once 10 messages in
// a row have failed that way, it is an outage. It gives nil for nil.
func Uncertain(err error) error {
	if err == nil {
		return nil
	}
	return &failure{error: err, uncertain: true}
}

// IsPassing tells whether err is an outage.
func IsPassing(err error) bool { return markOf(err).passing }

// IsUncertain tells whether err is marked by [Uncertain].
func IsUncertain(err error) bool { return markOf(err).uncertain }

// RetryDelay gives the wait that [RetryAfter] has put on err, or 0.
func RetryDelay(err error) time.Duration { return markOf(err).retryAfter }

// willRetry tells whether the host tries a message again after err.
func willRetry(err error) bool { return IsPassing(err) || IsUncertain(err) }

// Invalid makes the error for an operation whose caller asked for something wrong: HTTP 400.
func Invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// NotFound makes the error for an operation whose caller named something unknown: HTTP 404.
func NotFound(format string, args ...any) error {
	return status.Errorf(codes.NotFound, format, args...)
}

// recovered turns a panic into the error of the call that deferred it.
func recovered(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v", cause)
		Log().Error("recovered from a panic", "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
	}
}
