//go:build !linux

package sinks

import "syscall"

// ownProcessGroup lets one signal kill a command with its children.
func ownProcessGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
