package embedded

import (
	"encoding/binary"
	"errors"

	"github.com/sluice-gateway/sluice/host/store"
)

// A key's first byte says what it holds. Numbers are varints, and text comes after its length unless it is last.
const (
	commitsKey = 'c' // the number of commits. Each adds 1, so that one which is lost anywhere shows
	eventKey   = 'e' // path, 0xFF, index in 8 bytes: sequence, offset, time, value
	headKey    = 'h' // path: see head.append
	logKey     = 'l' // name: sequence, offset, epoch
	originKey  = 'o' // id in 8 bytes: the number of its topics, its text
	markerKey  = 'r' // path: sequence, offset, time, the origin's text
	stateKey   = 's' // key: value

	// pathEnd is in no UTF-8 text, so it also bounds the paths that have a prefix.
	pathEnd = 0xFF
	// inlineBytes is the largest value of a plain topic that is stored in its head. A larger one is its event 0, so that a
	// scan of the heads does not read it.
	inlineBytes = 1 << 10
)

var errRecord = errors.New("a stored record cannot be read")

func key(kind byte, name string) []byte { return appendKey(nil, kind, name) }

func appendKey(out []byte, kind byte, name string) []byte { return append(append(out, kind), name...) }

func appendEventKey(out []byte, path string, index uint64) []byte {
	return binary.BigEndian.AppendUint64(append(appendKey(out, eventKey, path), pathEnd), index)
}

func indexOf(key []byte) uint64 { return binary.BigEndian.Uint64(key[len(key)-8:]) }

// head is a topic's latest event, with where its others are. The events of a time series have the indexes from first to
// Index, and those of a plain topic 0.
type head struct {
	store.Head
	first uint64
	// span is the sum of the gaps between them, if their range has a Last.
	span int64
}

func (h *head) inline() bool { return !h.Origin.TimeSeries && h.Size <= inlineBytes }

// append leaves out the value, which follows if it is inline.
func (h *head) append(out []byte, originID uint64) []byte {
	o := &h.Order
	out = appendStamp(binary.AppendUvarint(out, originID), &h.Stamp)
	for _, n := range [...]uint64{uint64(h.Size), h.Index, h.first, uint64(h.span), uint64(o.Created), uint64(o.Turn), uint64(o.Link), uint64(o.Deliveries), uint64(len(o.Key))} {
		out = binary.AppendUvarint(out, n)
	}
	return append(out, o.Key...)
}

// read sets all but the path, the origin and the epoch.
func (h *head) read(r *reader) (originID uint64) {
	originID = r.number()
	r.stamp(&h.Stamp)
	h.Size, h.Index, h.first, h.span = int(r.number()), r.number(), r.number(), int64(r.number())
	h.Order = store.Order{Created: int64(r.number()), Turn: int64(r.number()), Link: uint32(r.number()), Deliveries: uint32(r.number()), Key: r.text()}
	return originID
}

func appendStamp(out []byte, s *store.Stamp) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(binary.AppendUvarint(out, s.Sequence), s.Offset), uint64(s.Millis))
}

// reader takes a stored value apart. After a fault it gives zeros, and has an error.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.rest, r.err = nil, errRecord
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

func (r *reader) text() (text string) {
	if n := r.number(); n > uint64(len(r.rest)) {
		r.rest, r.err = nil, errRecord
	} else {
		text, r.rest = string(r.rest[:n]), r.rest[n:]
	}
	return text
}

func (r *reader) stamp(s *store.Stamp) {
	s.Sequence, s.Offset, s.Millis = r.number(), r.number(), int64(r.number())
}
