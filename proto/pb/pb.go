// Package pb is the plugin protocol in Go: the code generated from proto/, and the few facts that both ends share.
package pb

import (
	"strconv"
	"strings"
)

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
	MemoryBytesEnv       = "SLUICE_MAX_MEMORY_BYTES"
)

// GoMemoryLimitEnv is the size at which Go's runtime collects garbage, however little has come since it last did.
const GoMemoryLimitEnv = "GOMEMLIMIT"

// GoMemoryLimit gives GoMemoryLimitEnv for a plugin with this limit. It leaves room for what is allocated during a
// collection.
func GoMemoryLimit(memoryBytes int64) string { return strconv.FormatInt(memoryBytes/4*3, 10) }

// Name is the type as users write it, such as "JSON".
func (x Type) Name() string { return strings.TrimPrefix(x.String(), "TYPE_") }

// Name is the kind as users write it, such as "converter".
func (x Kind) Name() string { return strings.ToLower(strings.TrimPrefix(x.String(), "KIND_")) }
