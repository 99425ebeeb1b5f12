package config

import (
	"fmt"
	"time"
)

// Limits bound what one message, and all together, may cost.
type Limits struct {
	MessageBytes, DecompressedBytes, InFlightBytes int64
	Topics, PathBytes, Depth                       int
	ConverterTimeout, SinkTimeout                  time.Duration
}

// CheckBody refuses a body that is too large to receive or send.
func (l Limits) CheckBody(body []byte) error {
	if int64(len(body)) > l.MessageBytes {
		return fmt.Errorf("the body has %d bytes, and host.limits.messageBytes is %d", len(body), l.MessageBytes)
	}
	return nil
}
