package codec

import (
	"encoding/binary"
	"errors"
)

// The format codes of the AMQP type system. The high four bits give the width of what follows.
const (
	codeDescribed  = 0x00
	codeNull       = 0x40
	codeTrue       = 0x41
	codeFalse      = 0x42
	codeUint0      = 0x43
	codeUlong0     = 0x44
	codeList0      = 0x45
	codeUbyte      = 0x50
	codeByte       = 0x51
	codeSmallUint  = 0x52
	codeSmallUlong = 0x53
	codeSmallInt   = 0x54
	codeSmallLong  = 0x55
	codeBoolean    = 0x56
	codeUshort     = 0x60
	codeShort      = 0x61
	codeUint       = 0x70
	codeInt        = 0x71
	codeFloat      = 0x72
	codeChar       = 0x73
	codeDecimal32  = 0x74
	codeUlong      = 0x80
	codeLong       = 0x81
	codeDouble     = 0x82
	codeTimestamp  = 0x83
	codeDecimal64  = 0x84
	codeDecimal128 = 0x94
	codeUUID       = 0x98
	codeBinary8    = 0xa0
	codeString8    = 0xa1
	codeSymbol8    = 0xa3
	codeList8      = 0xc0
	codeMap8       = 0xc1
	codeArray8     = 0xe0

	// wide turns a code that has a one-byte size into its twin with a four-byte size.
	wide = 0x10
)

// class groups the format codes that are read alike.
type class uint8

const (
	classUnknown class = iota
	classNull
	classBoolean
	classSigned
	classUnsigned
	classScalar // the other fixed-width types
	classBinary
	classText // strings and symbols
	classList
	classArray
	classMap
)

var classes = func() (table [256]class) {
	for c, codes := range map[class][]byte{
		classNull:     {codeNull},
		classBoolean:  {codeTrue, codeFalse, codeBoolean},
		classSigned:   {codeByte, codeShort, codeSmallInt, codeInt, codeSmallLong, codeLong},
		classUnsigned: {codeUbyte, codeUshort, codeUint0, codeSmallUint, codeUint, codeUlong0, codeSmallUlong, codeUlong},
		classScalar:   {codeFloat, codeDouble, codeChar, codeTimestamp, codeUUID, codeDecimal32, codeDecimal64, codeDecimal128},
		classBinary:   {codeBinary8, codeBinary8 | wide},
		classText:     {codeString8, codeString8 | wide, codeSymbol8, codeSymbol8 | wide},
		classList:     {codeList0, codeList8, codeList8 | wide},
		classArray:    {codeArray8, codeArray8 | wide},
		classMap:      {codeMap8, codeMap8 | wide},
	} {
		for _, code := range codes {
			table[code] = c
		}
	}
	return table
}()

var (
	errTruncated   = errors.New("a value runs past the end of its data")
	errUnknownType = errors.New("a value has a type code that AMQP does not define")
)

// item is one encoded value: its format code, and its bytes without the size. Descriptors are left out, so a described
// value reads as the value that it describes.
type item struct {
	code byte
	data []byte
}

var null = item{code: codeNull}

func (it item) class() class   { return classes[it.code] }
func (it item) compound() bool { return it.class() >= classList }

// read takes one value off b.
func read(b []byte) (item, []byte, error) {
	code, b, err := readConstructor(b)
	if err != nil {
		return null, nil, err
	}
	return readData(code, b)
}

// readConstructor takes any descriptors and a format code off b.
func readConstructor(b []byte) (code byte, rest []byte, err error) {
	for len(b) > 1 && b[0] == codeDescribed {
		if _, b, err = readData(b[1], b[2:]); err != nil {
			return 0, nil, err
		}
	}
	if len(b) == 0 {
		return 0, nil, errTruncated
	}
	return b[0], b[1:], nil
}

// readData takes the bytes that follow a format code off b.
func readData(code byte, b []byte) (item, []byte, error) {
	var size uint32
	switch width := code >> 4; {
	case classes[code] == classUnknown:
		return null, nil, errUnknownType
	case code >= codeBinary8:
		var ok bool
		if size, b, ok = readSize(code, b); !ok {
			return null, nil, errTruncated
		}
	case width > 4:
		size = 1 << (width - 5)
	}
	if uint64(size) > uint64(len(b)) {
		return null, nil, errTruncated
	}
	return item{code, b[:size:size]}, b[size:], nil
}

// readSize takes a size or a count off b, as wide as code says.
func readSize(code byte, b []byte) (size uint32, rest []byte, ok bool) {
	switch {
	case code&wide == 0 && len(b) >= 1:
		return uint32(b[0]), b[1:], true
	case code&wide != 0 && len(b) >= 4:
		return binary.BigEndian.Uint32(b), b[4:], true
	}
	return 0, nil, false
}

// unsigned reads up to eight bytes as a number.
func (it item) unsigned() (n uint64) {
	for _, b := range it.data {
		n = n<<8 | uint64(b)
	}
	return n
}

func (it item) signed() int64 {
	unused := 64 - 8*len(it.data)
	return int64(it.unsigned()<<unused) >> unused
}

func (it item) boolean() bool { return it.code == codeTrue || it.unsigned() != 0 }

// cursor walks the elements of a list, array or map. Its first error ends the walk.
type cursor struct {
	rest []byte
	left uint32
	code byte // of every element of an array
	err  error
}

// elements starts a walk. Null has no elements.
func (it item) elements() (c cursor) {
	if it.code == codeNull || it.code == codeList0 {
		return c
	}
	var ok bool
	switch c.left, c.rest, ok = readSize(it.code, it.data); {
	case !ok:
		c.err = errTruncated
	case it.class() == classArray && (c.left > 0 || len(c.rest) > 0):
		c.code, c.rest, c.err = readConstructor(c.rest)
		if c.err == nil && classes[c.code] == classUnknown {
			c.err = errUnknownType
		}
	}
	return c
}

func (c *cursor) more() bool { return c.left > 0 && c.err == nil }

// next gives the next element, and null after the last: AMQP lets a list leave out its trailing fields.
func (c *cursor) next() (it item) {
	if !c.more() {
		return null
	}
	c.left--
	if c.code != 0 {
		it, c.rest, c.err = readData(c.code, c.rest)
	} else {
		it, c.rest, c.err = read(c.rest)
	}
	return it
}

// nextEncoded is next for a list or map, and also gives the element exactly as it was written.
func (c *cursor) nextEncoded() (item, []byte) {
	before := c.rest
	it := c.next()
	return it, before[:len(before)-len(c.rest)]
}
