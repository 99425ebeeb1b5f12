package sdk

import (
	"errors"
	"fmt"
	"runtime/debug"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// failure is an error with what the protocol says about it.
type failure struct {
	error
	passing  bool
	attempts uint32
}

func (f *failure) Unwrap() error { return f.error }

// Passing marks an error as an outage: the message is not to blame, so the host holds it and tries again. It gives
// nil for nil.
func Passing(err error) error {
	if err == nil {
		return nil
	}
	return &failure{error: err, passing: true}
}

// IsPassing tells whether err is an outage.
func IsPassing(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.passing
}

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
