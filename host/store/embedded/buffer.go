package embedded

import (
	"bufio"
	"cmp"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// tableBufferBytes is how much of a table is written at a time. Pebble alone writes each block by itself, which costs a
// third of all that a large value does.
const tableBufferBytes = 512 << 10

// bufferingFS buffers the tables that Pebble writes. None is read before it has been synced.
type bufferingFS struct{ vfs.FS }

func (fs bufferingFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.FS.Create(name, category)
	if err != nil || !strings.HasSuffix(name, ".sst") {
		return file, err
	}
	return bufferedFile{file, bufio.NewWriterSize(file, tableBufferBytes)}, nil
}

type bufferedFile struct {
	vfs.File
	buffer *bufio.Writer
}

func (f bufferedFile) Write(p []byte) (int, error) { return f.buffer.Write(p) }
func (f bufferedFile) Sync() error                 { return cmp.Or(f.buffer.Flush(), f.File.Sync()) }
func (f bufferedFile) SyncData() error             { return cmp.Or(f.buffer.Flush(), f.File.SyncData()) }
func (f bufferedFile) Close() error                { return cmp.Or(f.buffer.Flush(), f.File.Close()) }

func (f bufferedFile) SyncTo(length int64) (whole bool, _ error) {
	if err := f.buffer.Flush(); err != nil {
		return false, err
	}
	return f.File.SyncTo(length)
}
