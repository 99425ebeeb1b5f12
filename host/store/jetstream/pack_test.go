package jetstream

import (
	"bytes"
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestRecordsUnpackAsTheyWerePacked(t *testing.T) {
	origins := rapid.SampledFrom([]*store.Origin{
		nil, store.NewOrigin("a b", pb.Type_TYPE_JSON, store.Properties{}),
		store.NewOrigin("c", pb.Type_TYPE_UNSPECIFIED, store.Properties{TimeSeries: true}),
	})
	show := func(r store.Record) string {
		if r.Origin == nil {
			return "a fence"
		}
		return fmt.Sprint(r.Stamp, r.Path, r.Value, r.Order, *r.Origin)
	}
	rapid.Check(t, func(t *rapid.T) {
		records := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) store.Record {
			r := store.Record{Value: rapid.SliceOf(rapid.Byte()).Draw(t, "value")}
			r.Stamp = store.Stamp{Millis: rapid.Int64().Draw(t, "time"), Offset: rapid.Uint64().Draw(t, "offset"), Size: len(r.Value)}
			r.Order = store.Order{Key: rapid.String().Draw(t, "key"), Turn: rapid.Int64().Draw(t, "turn")}
			r.Path, r.Origin = rapid.String().Draw(t, "path"), origins.Draw(t, "origin")
			return r
		}), 1, 20).Draw(t, "records")
		var got []store.Record
		for piece := range pack(records, rapid.IntRange(1, 300).Draw(t, "limit")) {
			got = decoder{}.unpack(got, bytes.Clone(piece))
		}
		if len(got) != len(records) {
			t.Fatalf("got %d records of %d", len(got), len(records))
		}
		for i := range records {
			if show(got[i]) != show(records[i]) {
				t.Fatalf("got %s, want %s", show(got[i]), show(records[i]))
			}
		}
	})
}

func FuzzUnpack(f *testing.F) {
	f.Add([]byte("\x01\x0a1 JSON s=a\x01p\x011"))
	f.Add([]byte("\x02\x0c1+2 JSON s=a\x03t=1\x01p\x011"))
	f.Fuzz(func(t *testing.T, packed []byte) {
		if records := (decoder{}).unpack(nil, packed); 3*len(records) > len(packed) {
			t.Errorf("%d records came out of %d bytes", len(records), len(packed))
		}
	})
}

func FuzzHeader(f *testing.F) {
	f.Add("1798884900123+7 DOUBLE n=limit+1&p=2&r=last+5ms&s=prices")
	f.Fuzz(func(t *testing.T, header string) {
		var first, again store.Entry
		d := decoder{}
		if d.readHeader(&first, header); first.Origin == nil {
			return
		}
		if d.readHeader(&again, string(AppendHeader(nil, &first))); again.Origin == nil || *again.Origin != *first.Origin || again.Stamp != first.Stamp {
			t.Errorf("%+v reads back as %+v", first, again)
		}
	})
}
