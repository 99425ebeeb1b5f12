// Package backup writes a store's export as a file, and reads it back. docs/backup.md describes the format.
package backup

import (
	"encoding/binary"
	"hash/crc32"
)

// A backup starts with a line of the magic words and the version.
const (
	magic   = "sluice backup "
	version = "1"
)

// The kinds of frame.
const (
	logFrame     = 'L'
	originFrame  = 'O'
	eventFrame   = 'E'
	stateFrame   = 'S'
	failureFrame = 'F'
	endFrame     = 'Z'
)

const (
	// headBytes is the kind of a frame and the length of its content.
	headBytes   = 5
	bufferBytes = 64 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers the heads and contents of all frames so far, so a frame that is missing or out of place shows too.
type checksum uint32

func (c *checksum) add(piece []byte) { *c = checksum(crc32.Update(uint32(*c), castagnoli, piece)) }

func appendText(out []byte, text string) []byte {
	return append(binary.AppendUvarint(out, uint64(len(text))), text...)
}

// fields reads the content of a frame from the front.
type fields struct {
	rest []byte
	bad  bool
}

func (f *fields) number() uint64 {
	value, n := binary.Uvarint(f.rest)
	if n <= 0 {
		f.bad = true
		return 0
	}
	f.rest = f.rest[n:]
	return value
}

func (f *fields) text() string {
	n := f.number()
	if n > uint64(len(f.rest)) {
		f.bad = true
		return ""
	}
	text := string(f.rest[:n])
	f.rest = f.rest[n:]
	return text
}
