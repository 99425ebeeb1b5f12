// Package pb is the plugin protocol in Go: the code generated from proto/, and the few facts that both ends share.
package pb

import "strings"

// The go-plugin handshake.
const (
	ProtocolVersion = 1
	CookieKey       = "SLUICE_PLUGIN"
	CookieValue     = "sluice"
)

// The variables that tell a plugin where the host's services are, and what its limits are.
const (
	HostSocketEnv        = "SLUICE_HOST_SOCKET"
	MessageBytesEnv      = "SLUICE_MAX_MESSAGE_BYTES"
	DecompressedBytesEnv = "SLUICE_MAX_DECOMPRESSED_BYTES"
	DepthEnv             = "SLUICE_MAX_DEPTH"
)

// Name is the type as users write it, such as "JSON".
func (x Type) Name() string { return strings.TrimPrefix(x.String(), "TYPE_") }

// Name is the kind as users write it, such as "converter".
func (x Kind) Name() string { return strings.ToLower(strings.TrimPrefix(x.String(), "KIND_")) }
