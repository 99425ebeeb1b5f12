package backup

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/sluice-gateway/sluice/host/store"
)

// Read gives the items of a backup, and ends in an error unless it is whole. They have no epochs: the gateway may have
// gone on after the backup, and given the sequences that follow to other updates than the restored one will.
func Read(from io.Reader) iter.Seq2[store.Item, error] {
	return func(yield func(store.Item, error) bool) {
		r := &reader{in: bufio.NewReaderSize(from, bufferBytes)}
		err := r.start()
		for err == nil && !r.ended {
			var item store.Item
			if item, err = r.next(); err == nil && item != (store.Item{}) && !yield(item, nil) {
				return
			}
		}
		if err != nil {
			yield(store.Item{}, err)
		}
	}
}

type reader struct {
	in      *bufio.Reader
	offset  int64 // of the next byte
	sum     checksum
	buffer  bytes.Buffer
	origins []*store.Origin
	record  store.Record
	ended   bool
}

func (r *reader) start() error {
	front, err := r.in.Peek(len(magic) + 10)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	line, _, whole := strings.Cut(string(front), "\n")
	switch found, ours := strings.CutPrefix(line, magic); {
	case !whole && strings.HasPrefix(magic+version, line):
		return cutShort(int64(len(line)))
	case !whole || !ours:
		return errors.New("this is not a backup of Sluice")
	case found != version:
		return fmt.Errorf("the backup has version %q and this release reads version %s: use the release that wrote it", found, version)
	}
	r.offset = int64(len(line) + 1)
	_, err = r.in.Discard(len(line) + 1)
	return err
}

func cutShort(size int64) error {
	return fmt.Errorf("the backup is cut short: it stops after %d bytes, before its end mark", size)
}

// next reads one frame, which need not hold an item.
func (r *reader) next() (store.Item, error) {
	start := r.offset
	head, err := r.summed(headBytes)
	if err != nil {
		return store.Item{}, err
	}
	kind := head[0]
	content, err := r.summed(int64(binary.BigEndian.Uint32(head[1:])))
	if err != nil {
		return store.Item{}, err
	}
	f := fields{rest: content}
	item, err := r.decode(kind, &f)
	if f.bad {
		return store.Item{}, fmt.Errorf("the backup is damaged: the frame at byte %d cannot be read", start)
	}
	return item, err
}

func (r *reader) decode(kind byte, f *fields) (item store.Item, err error) {
	switch kind {
	case logFrame:
		item.Log = &store.Position{Log: store.Log(f.text()), Sequence: f.number(), Offset: f.number()}
	case originFrame:
		origin, err := store.ParseOrigin(string(f.rest))
		r.origins, f.bad = append(r.origins, origin), err != nil
	case eventFrame:
		item.Record = r.event(f)
	case stateFrame:
		item.State = &store.Pair{Key: f.text()}
		item.State.Value = f.rest
	case failureFrame:
		err = fmt.Errorf("the backup could not be finished: %.1000s", f.rest)
	case endFrame:
		r.ended = true
		if _, err = r.in.ReadByte(); err == nil {
			err = fmt.Errorf("the backup is damaged: more follows its end mark, from byte %d", r.offset)
		} else if errors.Is(err, io.EOF) {
			err = nil
		}
	default:
		f.bad = true
	}
	return item, err
}

func (r *reader) event(f *fields) *store.Record {
	origin := f.number()
	if origin >= uint64(len(r.origins)) {
		f.bad = true
		return nil
	}
	e := &r.record
	*e = store.Record{}
	e.Origin, e.Sequence, e.Offset, e.Millis = r.origins[origin], f.number(), f.number(), int64(f.number())
	e.Path, e.Order = f.text(), store.ParseOrder(f.text())
	e.Value, e.Size = f.rest, len(f.rest)
	return e
}

// summed reads size bytes and the checksum after them. It takes memory only for bytes that are really there.
func (r *reader) summed(size int64) ([]byte, error) {
	start := r.offset
	r.buffer.Reset()
	n, err := io.CopyN(&r.buffer, r.in, size+4)
	if r.offset += n; errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, cutShort(r.offset)
	} else if err != nil {
		return nil, err
	}
	piece, sum := r.buffer.Bytes()[:size:size], r.buffer.Bytes()[size:]
	if r.sum.add(piece); uint32(r.sum) != binary.BigEndian.Uint32(sum) {
		return nil, fmt.Errorf("the backup is damaged: bytes %d to %d do not match their checksum", start, r.offset-1)
	}
	return piece, nil
}
