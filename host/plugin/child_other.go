//go:build !linux

package plugin

import (
	"os"
	"syscall"
)

func processAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// tieGroup has no help from the kernel here. A plugin ends itself when its parent changes or its lifeline closes.
func tieGroup(*os.File, int) {}
