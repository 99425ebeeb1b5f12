package sinks

import (
	"net"
	"sync/atomic"
	"syscall"
)

// ownProcessGroup lets one signal kill a command with its children. A signal to the plugin's group then misses the
// command, so the kernel is asked to kill it with its parent.
func ownProcessGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// promptAcks makes conn acknowledge what it has received before it waits for more. A server that leaves Nagle's
// algorithm on, as Mosquitto does, holds its last answers of a batch until then, and Linux would wait 40 ms. While
// writeFollows, that write carries the acknowledgement, which saves both sides a packet.
func promptAcks(conn *net.TCPConn, writeFollows *atomic.Bool) (net.Conn, error) {
	raw, err := conn.SyscallConn()
	return promptConn{conn, raw, writeFollows}, err
}

type promptConn struct {
	net.Conn
	raw          syscall.RawConn
	writeFollows *atomic.Bool
}

func (c promptConn) Read(p []byte) (int, error) {
	if !c.writeFollows.Load() {
		// The option does not last, and failing to set it costs only time.
		_ = c.raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_QUICKACK, 1) })
	}
	return c.Conn.Read(p)
}
