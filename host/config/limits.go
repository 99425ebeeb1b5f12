package config

import (
	"fmt"
	"math"
	"time"
)

// Limits bound what one message, and all together, may cost.
type Limits struct {
	MessageBytes, DecompressedBytes, InFlightBytes int64
	Topics, PathBytes, Depth                       int
	ConverterTimeout, SinkTimeout                  time.Duration
	PluginMemoryBytes                              int64
}

// defaultPluginMemory is 1 GiB, and grows in step with any limit on messages that is raised above its default.
func (l Limits) defaultPluginMemory() int64 {
	times := func(factor, bytes int64) int64 { return factor * min(bytes, math.MaxInt64/factor) }
	return max(1<<30, times(64, l.MessageBytes), times(16, l.DecompressedBytes), times(4, l.InFlightBytes))
}

// LargestJob bounds the bytes that a chain makes of one message.
func (l Limits) LargestJob() int { return int(max(l.InFlightBytes, l.DecompressedBytes)) }

// CheckBody refuses a body that is too large to receive or send.
func (l Limits) CheckBody(body []byte) error {
	if int64(len(body)) > l.MessageBytes {
		return fmt.Errorf("the body has %d bytes, and host.limits.messageBytes is %d", len(body), l.MessageBytes)
	}
	return nil
}
