package config

import "fmt"

// CheckBody refuses a body that is too large to receive or send.
func (l Limits) CheckBody(body []byte) error {
	if int64(len(body)) > l.MessageBytes {
		return fmt.Errorf("the body has %d bytes, and host.limits.messageBytes is %d", len(body), l.MessageBytes)
	}
	return nil
}
