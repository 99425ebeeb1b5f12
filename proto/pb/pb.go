// Package pb is the plugin protocol in Go: the code generated from proto/, and the few facts that both ends share.
package pb

import "strings"

// The go-plugin handshake.
const (
	ProtocolVersion = 1
	CookieKey       = "SLUICE_PLUGIN"
	CookieValue     = "sluice"
)

// HostSocketEnv names the variable that tells a plugin where the host's services are.
const HostSocketEnv = "SLUICE_HOST_SOCKET"

// MessageKey is the header that stays the same on every attempt at a message.
const MessageKey = "messageKey"

// Name is the type as users write it, such as "JSON".
func (x Type) Name() string { return strings.TrimPrefix(x.String(), "TYPE_") }

// Name is the kind as users write it, such as "converter".
func (x Kind) Name() string { return strings.ToLower(strings.TrimPrefix(x.String(), "KIND_")) }

// Lookup finds a name as templates and selectors do: among the headers, then the properties, then the annotations.
// It gives nil for a name that is in none.
func (x *Metadata) Lookup(name string) *Value {
	if v, ok := x.GetHeaders()[name]; ok {
		return v
	}
	if v, ok := x.GetProperties()[name]; ok {
		return v
	}
	return x.GetAnnotations()[name]
}
