package sdk

import (
	"hash/maphash"
	"math"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// ErrTooDeep is CheckJSON's error for a document with too many levels.
var ErrTooDeep = pb.ErrTooDeep

// CheckJSON is the test that the host puts a JSON body to, beside being UTF-8: one document, with at most depth levels.
// A body that passes, and leaves the chain unchanged, is not tested again.
func (m *Message) CheckJSON(depth int) error {
	err := pb.CheckJSON(m.Body, depth)
	if err == nil {
		m.checked = checked{maphash.Bytes(seed, m.Body), uint32(min(depth, math.MaxInt32))}
	}
	return err
}

// checked remembers a body that has passed CheckJSON.
type checked struct {
	hash  uint64
	depth uint32
}

// CheckJSON is the same test for any bytes.
func CheckJSON(body []byte, depth int) error { return pb.CheckJSON(body, depth) }
