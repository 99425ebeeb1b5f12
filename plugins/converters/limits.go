package converters

import (
	"fmt"

	"github.com/sluice-gateway/sluice/sdk"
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

func hostLimits() limits {
	l := sdk.HostLimits()
	return limits{size{l.MessageBytes, "messageBytes"}, size{l.DecompressedBytes, "decompressedBytes"}, l.Depth}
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
