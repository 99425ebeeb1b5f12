package sinks

import "syscall"

// ownProcessGroup lets one signal kill a command with its children. A signal to the plugin's group then misses the
// command, so the kernel is asked to kill it with its parent.
func ownProcessGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
