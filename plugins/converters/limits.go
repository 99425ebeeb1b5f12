package converters

import (
	"fmt"
	"os"
	"strconv"
)

// limits are the parts of host.limits that a converter can run into.
type limits struct {
	message, decompressed size
	depth                 int
}

// size is a limit on bytes, with the key that sets it.
type size struct {
	bytes int
	key   string
}

func limitsFromEnvironment() limits {
	read := func(name string, fallback int) int {
		if n, err := strconv.Atoi(os.Getenv(name)); err == nil && n > 0 {
			return n
		}
		return fallback
	}
	return limits{
		message:      size{read("SLUICE_MAX_MESSAGE_BYTES", 16<<20), "messageBytes"},
		decompressed: size{read("SLUICE_MAX_DECOMPRESSED_BYTES", 64<<20), "decompressedBytes"},
		depth:        read("SLUICE_MAX_DEPTH", 200),
	}
}

// output gives the limit on what is made from input. Only decompression yields an input past the limit on messages,
// and a later converter may yet split or shrink what comes of it.
func (l limits) output(input []byte) size {
	if len(input) > l.message.bytes {
		return l.decompressed
	}
	return l.message
}

func (s size) exceeded() error {
	return fmt.Errorf("the result is larger than %d bytes (host.limits.%s)", s.bytes, s.key)
}

func (l limits) tooDeep() error {
	return fmt.Errorf("the nesting is deeper than %d levels (host.limits.nestingDepth)", l.depth)
}
