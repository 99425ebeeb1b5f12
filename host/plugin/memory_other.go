//go:build !linux

package plugin

import "context"

// limitMemory has no /proc to measure with here. Go plugins still collect garbage by the limit.
func (*process) limitMemory(context.Context) {}
