package api

import (
	"bufio"
	"io"
	"sync"
)

var buffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, pieceBytes) }}

// borrowBuffer gathers small writes to w. It is lent for one answer or batch, so that an idle subscriber holds none.
func borrowBuffer(w io.Writer) *bufio.Writer {
	buffer := buffers.Get().(*bufio.Writer)
	buffer.Reset(w)
	return buffer
}

// returnBuffer writes what is left, and gives the error of any write that failed.
func returnBuffer(buffer *bufio.Writer) error {
	err := buffer.Flush()
	buffer.Reset(nil)
	buffers.Put(buffer)
	return err
}
