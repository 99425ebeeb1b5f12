package wire

import (
	"encoding/binary"
	"errors"
	"strings"

	"github.com/Azure/go-amqp"
)

const headerSize = 8

// Descriptor codes of the AMQP types that the filter reads or writes.
const (
	codeOpen        = 0x10
	codeBegin       = 0x11
	codeAttach      = 0x12
	codeFlow        = 0x13
	codeTransfer    = 0x14
	codeDisposition = 0x15
	codeDetach      = 0x16
	codeEnd         = 0x17
	codeClose       = 0x18
	codeError       = 0x1d
	codeAccepted    = 0x24
	codeRejected    = 0x25
	codeReleased    = 0x26
)

var errMalformed = errors.New("the broker sent a malformed AMQP frame")

// value is one encoded AMQP value, with its constructor. It is empty for a field that was left out.
type value []byte

// cut splits off the first value without looking inside it. The result is nil if b does not hold a whole one.
func cut(b []byte) (v value, rest []byte) {
	at := 0
	// A descriptor adds one more value to skip. Counting them avoids recursion on hostile input.
	for pending := 1; pending > 0; {
		if at >= len(b) {
			return nil, nil
		}
		constructor := b[at]
		at++
		switch class := constructor >> 4; {
		case constructor == 0:
			pending += 2
		case class < 4:
			return nil, nil
		case class < 0xa:
			at += int([...]byte{0, 1, 2, 4, 8, 16}[class-4])
		case class%2 == 0 && at < len(b):
			at += 1 + int(b[at])
		case class%2 == 1 && at+4 <= len(b):
			at += 4 + int(min(binary.BigEndian.Uint32(b[at:]), uint32(len(b))))
		default:
			return nil, nil
		}
		pending--
	}
	if at > len(b) {
		return nil, nil
	}
	return b[:at], b[at:]
}

func (v value) null() bool { return len(v) == 0 || v[0] == 0x40 }

func (v value) bool() bool {
	return len(v) == 1 && v[0] == 0x41 || len(v) == 2 && v[0] == 0x56 && v[1] != 0
}

// uint reads an unsigned integer of any width; null is 0.
func (v value) uint() (n uint32) {
	for i := 1; i < len(v); i++ {
		n = n<<8 | uint32(v[i])
	}
	return n
}

// bytes reads a binary, string or symbol.
func (v value) bytes() []byte {
	switch {
	case v.null():
	case v[0]>>4 == 0xa:
		return v[2:]
	case v[0]>>4 == 0xb:
		return v[5:]
	}
	return nil
}

// error reads an AMQP error; null is nil.
func (v value) error() *amqp.Error {
	var c composite
	if _, ok := c.parse(v); !ok {
		return nil
	}
	return &amqp.Error{
		Condition:   amqp.ErrCond(c.fields[0].bytes()),
		Description: strings.ToValidUTF8(string(c.fields[1].bytes()), "\uFFFD"),
	}
}

// composite is a described list, with as many of its fields as the filter ever reads. They alias the input.
type composite struct {
	code   uint32
	fields [10]value
}

func (c *composite) parse(b []byte) (rest []byte, ok bool) {
	*c = composite{}
	if len(b) == 0 || b[0] != 0 {
		return nil, false
	}
	descriptor, b := cut(b[1:])
	list, rest := cut(b)
	if list == nil {
		return nil, false
	}
	c.code = descriptor.uint()
	switch {
	case list[0] == 0x45:
	case list[0] == 0xc0 && len(list) >= 3:
		return rest, c.split(list[3:], uint32(list[2]))
	case list[0] == 0xd0 && len(list) >= 9:
		return rest, c.split(list[9:], binary.BigEndian.Uint32(list[5:]))
	default:
		return nil, false
	}
	return rest, true
}

func (c *composite) split(b []byte, count uint32) bool {
	for i := range min(count, uint32(len(c.fields))) {
		if c.fields[i], b = cut(b); c.fields[i] == nil {
			return false
		}
	}
	return true
}

// frame is a parsed frame. Its code is 0 for what the filter never touches: protocol headers, SASL and heartbeats.
type frame struct {
	composite
	channel uint16
	payload []byte
}

// frameSize gives the length of the frame or protocol header that b starts with. b holds at least headerSize bytes.
func frameSize(b []byte) uint32 {
	if string(b[:4]) == "AMQP" {
		return headerSize
	}
	return binary.BigEndian.Uint32(b)
}

func (f *frame) parse(b []byte) (ok bool) {
	f.code = 0
	if len(b) <= headerSize || b[5] != 0 {
		return len(b) >= headerSize
	}
	body := int(b[4]) * 4
	if body < headerSize || body >= len(b) {
		return body == len(b)
	}
	f.channel = binary.BigEndian.Uint16(b[6:])
	f.payload, ok = f.composite.parse(b[body:])
	return ok
}

// encoder appends AMQP values.
type encoder []byte

func (e encoder) null() encoder { return append(e, 0x40) }

func (e encoder) bool(v bool) encoder {
	if v {
		return append(e, 0x41)
	}
	return append(e, 0x42)
}

func (e encoder) uint(v uint32) encoder { return binary.BigEndian.AppendUint32(append(e, 0x70), v) }

func (e encoder) string(s string) encoder { return append(append(e, 0xa1, byte(len(s))), s...) }

func (e encoder) symbol(s string) encoder { return append(append(e, 0xa3, byte(len(s))), s...) }

// compound appends a list (0xd0) or a map (0xd1) of count encoded values.
func (e encoder) compound(constructor byte, count int, values encoder) encoder {
	e = binary.BigEndian.AppendUint32(append(e, constructor), uint32(4+len(values)))
	return append(binary.BigEndian.AppendUint32(e, uint32(count)), values...)
}

func (e encoder) composite(code byte, count int, fields encoder) encoder {
	return append(e, 0, 0x53, code).compound(0xd0, count, fields)
}

func (e encoder) frame(channel uint16, code byte, count int, fields encoder) encoder {
	start := len(e)
	e = append(e, 0, 0, 0, 0, 2, 0, byte(channel>>8), byte(channel)).composite(code, count, fields)
	binary.BigEndian.PutUint32(e[start:], uint32(len(e)-start))
	return e
}
