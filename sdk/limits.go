package sdk

import (
	"os"
	"strconv"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Limits are those of host.limits that a component which unpacks, parses or collects has to keep to.
type Limits struct{ MessageBytes, DecompressedBytes, Depth int }

// HostLimits gives the host's limits, or their defaults where there is no host.
func HostLimits() Limits {
	read := func(name string, fallback int) int {
		if n, _ := strconv.Atoi(os.Getenv(name)); n > 0 {
			return n
		}
		return fallback
	}
	return Limits{read(pb.MessageBytesEnv, 16<<20), read(pb.DecompressedBytesEnv, 64<<20), read(pb.DepthEnv, 200)}
}

// keepMemoryLimitFromCommands removes the GOMEMLIMIT that the host has set. The runtime has read it by now, and it is
// not meant for the commands that a plugin starts. One that the operator has passed on stays.
func keepMemoryLimitFromCommands() {
	limit, _ := strconv.ParseInt(os.Getenv(pb.MemoryBytesEnv), 10, 64) // 0 without a limit
	if os.Getenv(pb.GoMemoryLimitEnv) == pb.GoMemoryLimit(limit) {
		_ = os.Unsetenv(pb.GoMemoryLimitEnv) // it cannot fail on Unix
	}
}
