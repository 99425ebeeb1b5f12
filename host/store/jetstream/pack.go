package jetstream

import (
	"iter"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sluice-gateway/sluice/host/store"
)

// An announcement on the feed is packVersion and then, for each record, its two headers, its path and its value, each
// behind its length. Version 1 has no OrderHeader. A host passes over a version that it does not know, and so reads those
// records from the stream.
const (
	packVersion = 2
	packBytes   = 256 << 10
)

// pack gives records in pieces, each valid until the next. Only one with a single record passes limit.
func pack(records []store.Record, limit int) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		limit = min(limit, packBytes)
		packed := append(make([]byte, 0, min(valueBytes(records)+128*len(records), limit)), packVersion)
		var header, order []byte
		for i := range records {
			r := &records[i]
			header, order = AppendHeader(header[:0], &r.Entry), r.Order.Append(order[:0])
			if len(packed) > 1 && len(packed)+len(r.Value) > limit {
				if !yield(packed) {
					return
				}
				packed = packed[:1]
			}
			packed = protowire.AppendBytes(protowire.AppendBytes(packed, header), order)
			packed = protowire.AppendBytes(protowire.AppendString(packed, r.Path), r.Value)
		}
		yield(packed)
	}
}

func valueBytes(records []store.Record) (n int) {
	for i := range records {
		n += len(records[i].Value)
	}
	return n
}

// unpack appends the records of a piece, as far as it can be read. Their values are slices of it.
func (d decoder) unpack(records []store.Record, packed []byte) []store.Record {
	if len(packed) == 0 || packed[0] != 1 && packed[0] != packVersion {
		return records
	}
	for rest := packed[1:]; len(rest) > 0; {
		var fields [4][]byte
		for i := range fields {
			if i == 1 && packed[0] == 1 {
				continue
			}
			var n int
			if fields[i], n = protowire.ConsumeBytes(rest); n < 0 {
				return records
			}
			rest = rest[n:]
		}
		r := store.Record{Value: fields[3]}
		r.Order, r.Path, r.Size = store.ParseOrder(string(fields[1])), string(fields[2]), len(r.Value)
		d.readHeader(&r.Entry, string(fields[0]))
		records = append(records, r)
	}
	return records
}
