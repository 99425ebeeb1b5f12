package plugin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	socketDirPrefix = "sluice-sockets-"
	// maxSocketParent leaves room, in the 104 bytes that macOS allows a socket's path, for the three levels below it.
	maxSocketParent = 38
)

// socketDir is a private directory for one host's sockets. The host holds a lock on it, so one that nobody has locked
// was left by a host that got killed.
type socketDir struct {
	path string
	lock *os.File
}

// openSocketDir uses the first of parents that is short enough and can be written to.
func openSocketDir(parents ...string) (*socketDir, error) {
	var errs error
	for _, parent := range parents {
		if parent == "" {
			continue
		}
		parent, err := filepath.Abs(parent)
		if err != nil || len(parent) > maxSocketParent {
			continue
		}
		removeStale(parent)
		dir, err := newSocketDir(parent)
		if err == nil {
			return dir, nil
		}
		errs = errors.Join(errs, err)
	}
	return nil, fmt.Errorf("no place for the plugins' sockets; set TMPDIR to a writable directory of at most %d characters: %w", maxSocketParent, errs)
}

// newSocketDir gives the directory its name only once it is locked, or another host might take it for stale.
func newSocketDir(parent string) (*socketDir, error) {
	fresh, err := os.MkdirTemp(parent, "."+socketDirPrefix)
	if err != nil {
		return nil, err
	}
	dir := &socketDir{path: filepath.Join(parent, filepath.Base(fresh)[1:])}
	if dir.lock, err = lockDir(fresh); err != nil {
		return nil, errors.Join(err, os.Remove(fresh))
	}
	if err := os.Rename(fresh, dir.path); err != nil {
		return nil, errors.Join(err, dir.lock.Close(), os.Remove(fresh))
	}
	return dir, nil
}

func lockDir(path string) (*os.File, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

func removeStale(parent string) {
	entries, _ := os.ReadDir(parent) // what cannot be listed cannot be cleaned
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), socketDirPrefix) {
			continue
		}
		if info, err := entry.Info(); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
			continue
		}
		path := filepath.Join(parent, entry.Name())
		if lock, err := lockDir(path); err == nil {
			(&socketDir{path, lock}).close()
		}
	}
}

func (d *socketDir) listen(ctx context.Context) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "unix", filepath.Join(d.path, "host"))
}

func (d *socketDir) close() {
	_ = os.RemoveAll(d.path) // the next start tries again
	_ = d.lock.Close()
}
