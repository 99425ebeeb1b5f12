package plugin

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// The host measures a plugin's memory, since the kernel's own limits do not fit. Those of setrlimit count address
// space, of which Node.js reserves far more than it uses, and pass on to commands. A cgroup needs privileges.

const (
	// fastestGrowth is more bytes than a process can fill in a millisecond. The next measurement comes before a process
	// could reach its limit at that rate.
	fastestGrowth = 8 << 20
	// The interval between measurements stays within these, in milliseconds.
	minMemoryInterval, maxMemoryInterval = 10, 1000
)

// limitMemory kills the process if it passes the memory limit before ctx ends.
func (p *process) limitMemory(ctx context.Context) {
	limit := p.binary.registry.options.MemoryBytes
	if limit <= 0 {
		return
	}
	pid := cmp.Or(listenerOf(ctx, p.child.socket), p.child.pid)
	for {
		used, err := memoryOf(pid)
		if err != nil {
			p.binary.log.Debug("the plugin's memory cannot be measured", "error", err)
			return
		}
		if used > limit {
			p.fail(&fault{kind: outOfMemory, text: fmt.Sprintf("it used more than %d bytes of memory (host.limits.pluginMemoryBytes)", limit)})
			p.child.kill()
			return
		}
		interval := min(max((limit-used)/fastestGrowth, minMemoryInterval), maxMemoryInterval)
		select {
		case <-time.After(time.Duration(interval) * time.Millisecond):
		case <-ctx.Done():
			return
		}
	}
}

// listenerOf gives the id of the process that listens on a socket, or 0. It is not the host's child if that is a
// launcher, such as a shell script.
func listenerOf(ctx context.Context, socket string) (pid int) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return 0
	}
	defer conn.Close()
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) { // if it fails, pid stays 0
		if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid = int(peer.Pid)
		}
	})
	return pid
}

// memoryOf gives the bytes that a process holds in memory and swap, less the pages of files, which the kernel can drop.
func memoryOf(pid int) (int64, error) {
	status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	field := func(name string) int64 {
		_, rest, _ := bytes.Cut(status, []byte("\n"+name+":"))
		number, _, _ := bytes.Cut(rest, []byte("kB"))
		kibibytes, _ := strconv.ParseInt(string(bytes.TrimSpace(number)), 10, 64) // a missing field counts as 0
		return kibibytes << 10
	}
	return field("VmRSS") - field("RssFile") + field("VmSwap"), err
}
