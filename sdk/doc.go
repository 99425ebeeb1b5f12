// Package sdk is all that a Sluice plugin imports. A plugin is a program named sluice-plugin-* whose main calls
// [Serve] with its components: converters, sinks and service types.
//
//	func main() { sdk.Serve(sdk.Convert("trim", trim)) }
//
//	func trim(_ context.Context, m *sdk.Message) error {
//		m.Body = bytes.TrimSpace(m.Body)
//		return nil
//	}
//
// # Parameters
//
// A component with parameters has a constructor that takes a struct; see [NewConverter]. The struct's tags make the
// JSON Schema that validates the configuration: `json` names a field, `jsonschema` takes required, default=, enum=,
// minimum= and the like, and `jsonschema_description` explains it. Fields of type [Secret], [File] and [Path] get
// special care from the host.
//
// The constructor runs once for each use in the configuration, and again in each new process. `sluice check` runs it
// too, so it must leave connecting and creating files for later. If what it returns has a Close() error method, that
// is called when the use ends.
//
// # Concurrency
//
// Messages of one consumer arrive in order, one call at a time. A service with several consumers or executions calls
// the same component from several goroutines, so state that it shares between calls needs a lock.
//
// # Errors
//
// An error or a panic fails that one message, and the service's error policy decides its fate. Wrap an error in
// [Passing] when the message is not to blame, in [RetryAfter] when the destination also asks for a wait, and in
// [Uncertain] when there is no telling.
package sdk
