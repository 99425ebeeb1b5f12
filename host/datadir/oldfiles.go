package datadir

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"

	"github.com/minio/highwayhash"
)

// This file knows as much of the files of nats-server 2.15, which wrote format 1, as it takes to check them.
//
// A block is a run of records, with little-endian numbers:
//
//	size(4) sequence(8) time(8) subjectSize(2) subject [headerSize(4) header] value checksum(8)
const (
	blocksDir   = "msgs"
	blockSuffix = ".blk"
	indexFile   = "index.db"

	frontBytes = 22
	sumBytes   = 8
	// hasHeader is a bit of the size, and sequenceFlags mark an erased record and the note of a removal.
	hasHeader     = 1 << 31
	sequenceFlags = 3 << 62

	// missingBlock is how the server warns of a block that its index lists.
	missingBlock = "Stream state detected prior state, could not locate msg block"
)

func newChecksum(name string) hash.Hash {
	key := sha256.Sum256([]byte(name))
	sum, _ := highwayhash.New64(key[:]) // the key has the right size
	return sum
}

type block struct {
	content []byte
	sum     hash.Hash
}

func newBlock(stream string, number int, content []byte) block {
	return block{content, newChecksum(fmt.Sprintf("%s-%d", stream, number))}
}

// record gives the record that starts at an offset, or nil if there is none that is intact.
func (b block) record(at int) []byte {
	rest := b.content[at:]
	if len(rest) < frontBytes+sumBytes {
		return nil
	}
	flagged := binary.LittleEndian.Uint32(rest)
	size, subjectEnd := int(flagged&^hasHeader), frontBytes+int(binary.LittleEndian.Uint16(rest[20:]))
	body := subjectEnd
	if flagged&hasHeader != 0 {
		body += 4
	}
	if size > len(rest) || size < body+sumBytes {
		return nil
	}
	// The checksum leaves out the sizes. A header ends with an empty line, which shows whether its size is right.
	if flagged&hasHeader != 0 {
		end := body + int(binary.LittleEndian.Uint32(rest[subjectEnd:]))
		if end > size-sumBytes || !bytes.HasSuffix(rest[body:end], []byte("\r\n\r\n")) {
			return nil
		}
	}
	b.sum.Reset()
	b.sum.Write(rest[4:20])
	b.sum.Write(rest[frontBytes:subjectEnd])
	b.sum.Write(rest[body : size-sumBytes])
	if !bytes.Equal(b.sum.Sum(nil), rest[size-sumBytes:size]) {
		return nil
	}
	return rest[:size]
}

func sequenceOf(record []byte) uint64 { return binary.LittleEndian.Uint64(record[4:]) &^ sequenceFlags }

// nextRecord gives the offset of the first intact record after a damaged one, or that of the end.
func (b block) nextRecord(at int) int {
	for at++; at+frontBytes+sumBytes <= len(b.content); at++ {
		// A record has one of our subjects, or is empty. To try every offset would take hours on random bytes.
		likely := bytes.HasPrefix(b.content[at+frontBytes:], []byte("sluice.")) || binary.LittleEndian.Uint32(b.content[at:]) == frontBytes+sumBytes
		if likely && b.record(at) != nil {
			return at
		}
	}
	return len(b.content)
}

// torn tells whether the rest of the block is what a crash leaves of a write: too few bytes, or zeros at the end.
func (b block) torn(at int) bool {
	rest := b.content[at:]
	return len(rest) < frontBytes+sumBytes || int(binary.LittleEndian.Uint32(rest)&^hasHeader) > len(rest) || bytes.HasSuffix(rest, make([]byte, sumBytes))
}

// index is what the server noted of a stream when it last stopped, or up to some minutes before a crash.
type index struct {
	messages, last uint64
	lastSum        []byte
}

// parseIndex reads two bytes of magic and version, then the varints messages, bytes, first sequence, first time and last
// sequence. The file ends with the checksum of the stream's last record, and its own.
func parseIndex(stream string, content []byte) (_ index, ok bool) {
	end := len(content) - sumBytes
	if end < 2+sumBytes {
		return index{}, false
	}
	sum := newChecksum(stream)
	if sum.Write(content[:end]); !bytes.Equal(sum.Sum(nil), content[end:]) {
		return index{}, false
	}
	var numbers [5]uint64
	for i, rest := 0, content[2:end]; i < len(numbers); i++ {
		var n int
		if numbers[i], n = binary.Uvarint(rest); n <= 0 {
			return index{}, false
		}
		rest = rest[n:]
	}
	return index{messages: numbers[0], last: numbers[4], lastSum: content[end-sumBytes : end]}, true
}
