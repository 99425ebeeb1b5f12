package config

import (
	"bytes"
	"context"
	"fmt"
	"time"
)

const watchInterval = 500 * time.Millisecond

// Watch blocks until ctx ends, and calls changed each time the file has new contents that have stayed the same for half
// a second. A truncation and the write after it are therefore one change.
//
// It reads the file instead of asking the kernel for events, which miss a swapped symbolic link further up the path
// and any change on a network file system.
func Watch(ctx context.Context, path string, changed func()) error {
	reported, err := readFile(path)
	if err != nil {
		return fmt.Errorf("watch %s: %w", path, err)
	}
	previous := reported
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(watchInterval):
		}
		// A file that is gone counts as empty, and loading it says what is wrong.
		current, _ := readFile(path)
		if bytes.Equal(current, previous) && !bytes.Equal(current, reported) {
			reported = current
			changed()
		}
		previous = current
	}
}
