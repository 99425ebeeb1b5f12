package sinks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// lineFile is a rotating file of JSON lines that several processes may append to. It is opened and locked for each
// batch, which costs little beside the sync, and means that nothing remembered about it can be out of date.
type lineFile struct {
	path     string
	maxBytes int64
	mu       sync.Mutex // spares this process's own writers the polling for the lock
}

const (
	// rotatedLayout has a fixed width, so that names sort by time.
	rotatedLayout = "20060102T150405.000000000Z"
	lockPatience  = 30 * time.Second
)

// append tells how much of lines is on disk: whole lines, and all of them unless there is an error.
func (l *lineFile) append(ctx context.Context, lines []byte) (stored int, err error) {
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	l.mu.Lock()
	defer l.mu.Unlock()
	for stored < len(lines) && err == nil {
		var n int
		n, err = l.appendSome(ctx, lines[stored:])
		stored += n
	}
	return stored, err
}

// appendSome writes the lines that fit. It writes none if it had to rotate the file, or another writer just did.
func (l *lineFile) appendSome(ctx context.Context, lines []byte) (int, error) {
	dir := filepath.Dir(l.path)
	if err := makeDirectory(dir); err != nil {
		return 0, err
	}
	file, err := os.OpenFile(l.path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return 0, err
	}
	defer file.Close() // and unlock
	if err := lock(ctx, file); err != nil {
		return 0, err
	}
	held, err := file.Stat()
	if err != nil {
		return 0, err
	}
	if !held.Mode().IsRegular() {
		return 0, fmt.Errorf("%s is not a regular file, so it cannot be synced: change the parameter path", l.path)
	}
	if named, _ := os.Stat(l.path); !os.SameFile(held, named) {
		return 0, ctx.Err()
	}
	size, err := repair(file, held.Size())
	if err != nil {
		return 0, err
	}
	if lines = l.fitting(lines, size); len(lines) == 0 {
		return 0, l.rotate()
	}
	if size == 0 { // this also makes the rename of the file before it last
		if err := syncDirectory(dir); err != nil {
			return 0, err
		}
	}
	if _, err = file.Write(lines); err == nil {
		err = file.Sync()
	}
	if err != nil {
		_ = file.Truncate(size) // these lines will come again; failing that, the next writer repairs the file
		return 0, err
	}
	return len(lines), nil
}

// fitting gives the lines that a file of this size has room for. An empty file always has room for one.
func (l *lineFile) fitting(lines []byte, size int64) []byte {
	room := max(l.maxBytes-size, 0)
	if l.maxBytes == 0 || int64(len(lines)) <= room {
		return lines
	}
	end := bytes.LastIndexByte(lines[:room], '\n')
	if end < 0 && size == 0 {
		end = bytes.IndexByte(lines, '\n')
	}
	return lines[:end+1]
}

// rotate needs the lock, which keeps other writers from taking the name that it has found free.
func (l *lineFile) rotate() error {
	extension := filepath.Ext(l.path)
	for t := time.Now().UTC(); ; t = t.Add(time.Nanosecond) {
		name := strings.TrimSuffix(l.path, extension) + "-" + t.Format(rotatedLayout) + extension
		if _, err := os.Lstat(name); errors.Is(err, fs.ErrNotExist) {
			return os.Rename(l.path, name)
		} else if err != nil {
			return err
		}
	}
}

// lock polls, because a blocking wait on a frozen process could not be given up.
func lock(ctx context.Context, file *os.File) error {
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return os.NewSyscallError("flock", err)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("another process keeps %s locked", file.Name())
		case <-time.After(time.Millisecond):
		}
	}
}

// repair makes the file end with a whole line, and gives its new size. A line that a crash tore was never confirmed,
// so it is cut off. One that lacks only its line feed, as an editor may leave it, is kept.
func repair(file *os.File, size int64) (int64, error) {
	var tail []byte
	for n := int64(1); int64(len(tail)) < size && bytes.IndexByte(tail, '\n') < 0; n *= 4 {
		tail = make([]byte, min(n, size))
		if _, err := file.ReadAt(tail, size-int64(len(tail))); err != nil {
			return 0, err
		}
	}
	tail = tail[bytes.LastIndexByte(tail, '\n')+1:]
	switch {
	case len(tail) == 0:
		return size, nil
	case jsontext.Value(tail).Kind() != '0' && isJSON(tail): // a torn number is still a number
		_, err := file.WriteString("\n")
		return size + 1, err
	}
	size -= int64(len(tail))
	return size, file.Truncate(size)
}

// makeDirectory is os.MkdirAll, with each new entry synced.
func makeDirectory(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeDirectory(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDirectory(parent)
}

func syncDirectory(dir string) error {
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer handle.Close()
	return handle.Sync()
}
