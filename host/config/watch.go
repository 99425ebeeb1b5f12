package config

import (
	"bytes"
	"os"
	"time"
)

// WatchInterval is how often to ask a Watch.
const WatchInterval = 500 * time.Millisecond

// Watch tells when a configuration file has changed. It reads the file instead of asking the kernel for events, which
// miss a swapped symbolic link further up the path and any change on a network file system.
type Watch struct {
	path               string
	reported, previous []byte
}

// Watch starts from the text that c was loaded from, so it misses no change made since.
func (c *Config) Watch() *Watch { return &Watch{path: c.path, reported: c.text, previous: c.text} }

// Changed reports, once, that the file has new contents which it also had at the call before. A truncation and the
// write after it are therefore one change.
func (w *Watch) Changed() bool {
	if info, err := os.Stat(w.path); err == nil && !info.Mode().IsRegular() {
		return false // A pipe can be read only once.
	}
	// A file that is gone counts as empty, and loading it says what is wrong.
	current, _ := readFile(w.path)
	changed := bytes.Equal(current, w.previous) && !bytes.Equal(current, w.reported)
	if w.previous = current; changed {
		w.reported = current
	}
	return changed
}
