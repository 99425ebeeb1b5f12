package topic

import (
	"iter"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// An announcement on the feed is packVersion and then, for each record, its two headers, its path and its value, each
// behind its length. A host passes over one of another version, and so reads those records from the stream.
const (
	packVersion = 2
	packBytes   = 256 << 10
)

// pack gives the records of a batch in pieces, each valid until the next. Only one with a single record passes limit.
func pack(batch []*request, limit int) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		packed, head, order := []byte{packVersion}, []byte(nil), []byte(nil)
		for _, r := range batch {
			packed = slices.Grow(packed, min(r.bytes()+64*len(r.records), packBytes))
			for i := range r.records {
				rec := &r.records[i]
				head, order = rec.appendHeader(head[:0]), rec.order.appendHeader(order[:0])
				if len(packed) > 1 && len(packed)+len(rec.value) > min(limit, packBytes) {
					if !yield(packed) {
						return
					}
					packed = packed[:1]
				}
				packed = protowire.AppendBytes(protowire.AppendBytes(packed, head), order)
				packed = protowire.AppendBytes(protowire.AppendString(packed, rec.path), rec.value)
			}
		}
		yield(packed)
	}
}

// unpack appends the records of a piece, as far as it can be read. Their values are slices of it.
func (d decoder) unpack(records []record, packed []byte) []record {
	if len(packed) == 0 || packed[0] != packVersion {
		return records
	}
	for rest := packed[1:]; len(rest) > 0; {
		var fields [4][]byte
		for i := range fields {
			var n int
			if fields[i], n = protowire.ConsumeBytes(rest); n < 0 {
				return records
			}
			rest = rest[n:]
		}
		r := record{stamp: stamp{size: len(fields[3])}, order: parseOrder(string(fields[1])), path: string(fields[2]), value: fields[3]}
		d.readHeader(&r, string(fields[0]))
		records = append(records, r)
	}
	return records
}
