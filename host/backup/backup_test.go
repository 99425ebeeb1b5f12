package backup

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/proto/pb"
)

var origins = []*store.Origin{
	store.NewOrigin("prices", pb.Type_TYPE_DOUBLE, store.Properties{}),
	store.NewOrigin("a b&ü", pb.Type_TYPE_BINARY, store.Properties{TimeSeries: true, Retained: store.Range{Last: time.Hour}, ExpireAfter: time.Minute}),
	store.NewOrigin("prices", pb.Type_TYPE_DOUBLE, store.Properties{}).Marker(),
}

func record(path string, origin *store.Origin, stamp store.Stamp, order store.Order, value []byte) store.Item {
	stamp.Size = len(value)
	return store.Item{Record: &store.Record{Head: store.Head{Entry: store.Entry{Path: path, Origin: origin, Stamp: stamp}, Order: order}, Value: value}}
}

// sample is what testdata/1.backup holds.
var sample = []store.Item{
	{Log: &store.Position{Log: "file1", Sequence: 9, Offset: 2}},
	{Log: &store.Position{Log: "file0", Sequence: 1}},
	record("prices/DAX", origins[0], store.Stamp{Sequence: 7, Offset: 2, Millis: 1798884900123}, store.Order{Key: "n=4", Created: 5}, []byte("18211.5")),
	record("prices/CAC", origins[2], store.Stamp{Sequence: 9, Offset: 2, Millis: 1798884900124}, store.Order{}, nil),
	record("raw", origins[1], store.Stamp{Sequence: 1, Millis: 1798884900125}, store.Order{}, []byte{0, 255}),
	{State: &store.Pair{Key: "service/orders", Value: []byte("{}")}},
}

var anyItem = rapid.Custom(func(t *rapid.T) store.Item {
	text, number, value := rapid.String(), rapid.Uint64(), rapid.SliceOf(rapid.Byte()).Draw(t, "value")
	switch rapid.IntRange(0, 3).Draw(t, "kind") {
	case 0:
		return store.Item{Log: &store.Position{Log: store.Log(text.Draw(t, "log")), Sequence: number.Draw(t, "sequence"), Offset: number.Draw(t, "offset")}}
	case 1:
		return store.Item{State: &store.Pair{Key: text.Draw(t, "key"), Value: value}}
	}
	stamp := store.Stamp{Sequence: number.Draw(t, "sequence"), Offset: number.Draw(t, "offset"), Millis: rapid.Int64().Draw(t, "millis")}
	order := store.Order{Key: text.Draw(t, "order"), Created: rapid.Int64().Draw(t, "created"), Turn: rapid.Int64().Draw(t, "turn")}
	value = bytes.Repeat(value, rapid.SampledFrom([]int{1, 1, 1, 5000}).Draw(t, "repeats"))
	return record(text.Draw(t, "path"), rapid.SampledFrom(origins).Draw(t, "origin"), stamp, order, value)
})

func each(items []store.Item, last error) iter.Seq2[store.Item, error] {
	return func(yield func(store.Item, error) bool) {
		for _, item := range items {
			if !yield(item, nil) {
				return
			}
		}
		if last != nil {
			yield(store.Item{}, last)
		}
	}
}

func written(items []store.Item) []byte {
	var file bytes.Buffer
	if err := Write(&file, each(items, nil)); err != nil {
		panic(err)
	}
	return file.Bytes()
}

// describe gives a line for each item, up to the error.
func describe(items iter.Seq2[store.Item, error]) (lines []string, _ error) {
	for item, err := range items {
		switch r := item.Record; {
		case err != nil:
			return lines, err
		case r != nil:
			lines = append(lines, fmt.Sprintf("%q %s %v %v %x", r.Path, r.Origin.Text, r.Stamp, r.Order, r.Value))
		default:
			lines = append(lines, fmt.Sprint(item.Log, item.State))
		}
	}
	return lines, nil
}

func TestWhatIsWrittenIsRead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items := rapid.SliceOfN(anyItem, 0, 20).Draw(t, "items")
		want, _ := describe(each(items, nil))
		if got, err := describe(Read(bytes.NewReader(written(items)))); err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %.200q, %v; want %.200q", got, err, want)
		}
	})
}

func TestVersion1StaysReadable(t *testing.T) {
	file, err := os.ReadFile("testdata/1.backup")
	if err != nil {
		t.Fatal(err)
	}
	want, _ := describe(each(sample, nil))
	if got, err := describe(Read(bytes.NewReader(file))); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	if count, _ := Check(bytes.NewReader(file)); count != (Count{Values: 2, State: 1}) {
		t.Errorf("counted %+v", count)
	}
}

func TestEveryCutAndEveryChangedBitIsRefused(t *testing.T) {
	file := written(sample)
	all, _ := describe(each(sample, nil))
	refused := func(what string, changed []byte, cause string) {
		t.Helper()
		got, err := describe(Read(bytes.NewReader(changed)))
		if err == nil || !strings.Contains(err.Error(), cause) || !slices.Equal(got, all[:len(got)]) {
			t.Errorf("%s gave %q and %v", what, got, err)
		}
	}
	for i := range file {
		refused(fmt.Sprint("a cut at ", i), file[:i], "cut short")
		cause := "damaged"
		if i <= len(magic+version) {
			cause = "backup"
		}
		for bit := range 8 {
			changed := slices.Clone(file)
			changed[i] ^= 1 << bit
			refused(fmt.Sprint("a change at ", i), changed, cause)
		}
	}
	const endBytes = headBytes + 8
	one, two := len(written(sample[:1]))-endBytes, len(written(sample[:2]))-endBytes
	refused("a missing frame", slices.Concat(file[:one], file[two:]), "damaged")
	refused("two backups in one", slices.Concat(file, file), "follows its end mark")
	refused("a later version", []byte("sluice backup 2\n"), `version "2"`)
	refused("another file", []byte("services: []\n"), "not a backup")
}

func TestAFailedExportReachesTheReader(t *testing.T) {
	var file bytes.Buffer
	cause := errors.New("NATS is away")
	if err := Write(&file, each(sample, cause)); !errors.Is(err, cause) {
		t.Errorf("writing gave %v", err)
	}
	if _, err := Check(&file); err == nil || !strings.Contains(err.Error(), cause.Error()) {
		t.Errorf("reading gave %v", err)
	}
}

// FuzzRead also tries its input as a frame with the right checksums, which a fuzzer would never find.
func FuzzRead(f *testing.F) {
	f.Add(byte(logFrame), written(sample))
	f.Add(byte(originFrame), []byte(origins[1].Text))
	f.Add(byte(eventFrame), []byte("\x00\x01\x02\x03\x01a\x03k=1value"))
	f.Fuzz(func(t *testing.T, kind byte, content []byte) {
		_, _ = Check(bytes.NewReader(content))

		var file, again bytes.Buffer
		w := newWriter(&file)
		w.frame(originFrame, []byte(origins[0].Text), nil)
		w.frame(kind, content, nil)
		w.frame(endFrame, nil, nil)
		_ = w.out.Flush()
		want, err := describe(Read(bytes.NewReader(file.Bytes())))
		if err != nil {
			return
		}
		_ = Write(&again, Read(&file))
		if got, err := describe(Read(&again)); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%q came back as %q, %v", want, got, err)
		}
	})
}
