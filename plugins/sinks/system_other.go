//go:build !linux

package sinks

import (
	"net"
	"sync/atomic"
	"syscall"
)

// ownProcessGroup lets one signal kill a command with its children.
func ownProcessGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// promptAcks has no option to set here.
func promptAcks(conn *net.TCPConn, _ *atomic.Bool) (net.Conn, error) { return conn, nil }
