package plugin

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	namePrefix = "sluice-plugin-"
	// scanInterval paces the look at the directories. Polling also sees what change notifications miss: the target of
	// a symbolic link, a network file system, a directory that was itself replaced.
	scanInterval = 500 * time.Millisecond
)

// leftovers end the names that editors, downloads and careful operators give to files that are not meant to run.
var leftovers = []string{"~", ".bak", ".new", ".old", ".orig", ".part", ".tmp"}

// directories checks the configured directories, and adds the one of the running executable.
func directories(configured []string) ([]string, error) {
	var dirs []string
	if self, err := os.Executable(); err == nil {
		if self, err = filepath.EvalSymlinks(self); err == nil {
			dirs = append(dirs, filepath.Dir(self))
		}
	}
	for _, dir := range configured {
		dir, err := filepath.Abs(dir)
		if err == nil {
			_, err = os.ReadDir(dir)
		}
		if err != nil {
			return nil, fmt.Errorf("a plugin directory cannot be read; create it, or correct its name: %w", err)
		}
		if err := guarded(dir); err != nil {
			return nil, err
		}
		dirs = append(dirs, dir)
	}
	return dirs, nil
}

// guarded refuses paths through which any user of the machine could make the host run code.
func guarded(paths ...string) error {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		if info.Mode().Perm()&0o002 != 0 {
			return fmt.Errorf("anyone may write to %s, and plugins are trusted code; run chmod o-w on it", path)
		}
	}
	return nil
}

// file is one version of a plugin's file.
type file struct {
	// target is the path with symbolic links resolved.
	target string
	// stamp changes with every write, replacement and change of mode.
	stamp string
	size  int64
}

func inspect(path string) (file, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return file{}, err
	}
	var stat unix.Stat_t
	if err := unix.Stat(target, &stat); err != nil {
		return file{}, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return file{}, errors.New("not a regular file")
	}
	return file{target, fmt.Sprintf("%x-%x-%x-%o", stat.Ino, stat.Size, stat.Ctim.Nano(), stat.Mode&0o777), stat.Size}, nil
}

// list finds the plugins' files. One that is reached by two paths under the same name is listed once.
func (r *Registry) list() map[string]file {
	files, seen := map[string]file{}, map[[2]string]bool{}
	for _, dir := range r.dirs {
		entries, _ := os.ReadDir(dir) // a directory that has gone holds no plugins
		for _, entry := range entries {
			name := entry.Name()
			if !strings.HasPrefix(name, namePrefix) || slices.ContainsFunc(leftovers, func(s string) bool { return strings.HasSuffix(name, s) }) {
				continue
			}
			path := filepath.Join(dir, name)
			if f, err := inspect(path); err == nil && !seen[[2]string{name, f.target}] {
				files[path], seen[[2]string{name, f.target}] = f, true
			}
		}
	}
	return files
}

// discover loads every file that has not been tried as it is now, and waits for the verdicts.
func (r *Registry) discover() {
	for _, loaded := range r.scan(true) {
		<-loaded
	}
}

func (r *Registry) watch() {
	ticker := time.NewTicker(scanInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			r.scan(false)
		case <-r.ctx.Done():
			return
		}
	}
}

// scan brings the binaries in line with the directories. It gives a channel for each file that is being tried for the
// first time.
func (r *Registry) scan(urgent bool) (loading []<-chan struct{}) {
	r.scanning.Lock()
	files, gone := r.list(), false
	r.mu.Lock()
	for path := range files {
		if r.binaries[path] == nil {
			r.binaries[path] = newBinary(r, path)
		}
	}
	for path, b := range r.binaries {
		if f, found := files[path]; found {
			if loaded := b.notice(f, urgent); loaded != nil {
				loading = append(loading, loaded)
			}
		} else if b.abandon() {
			delete(r.binaries, path)
			gone = true
		}
	}
	r.mu.Unlock()
	r.scanning.Unlock()
	if gone {
		r.changed()
	}
	return loading
}
