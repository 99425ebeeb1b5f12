package plugin

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// tieGroup has the kernel kill a process group when the host's end of the lifeline closes. The parent-death signal
// reaches only the plugin; this reaches the commands that it has started, which inherit the other end. It is an extra,
// so a kernel that refuses it is no reason not to run.
func tieGroup(lifeline *os.File, group int) {
	_, _ = unix.FcntlInt(lifeline.Fd(), unix.F_SETOWN, -group)
	_, _ = unix.FcntlInt(lifeline.Fd(), unix.F_SETSIG, int(unix.SIGKILL))
	_, _ = unix.FcntlInt(lifeline.Fd(), unix.F_SETFL, unix.O_ASYNC)
}
