package backup

import (
	"bufio"
	"encoding/binary"
	"io"
	"iter"

	"github.com/sluice-gateway/sluice/host/store"
)

// Write writes items as a backup. If they end in an error, so does the backup: its reader is given the error's text.
func Write(to io.Writer, items iter.Seq2[store.Item, error]) error {
	w := newWriter(to)
	for item, err := range items {
		if err != nil {
			w.frame(failureFrame, []byte(err.Error()), nil)
			_ = w.out.Flush()
			return err
		}
		if w.item(item); w.err != nil {
			return w.err
		}
	}
	w.frame(endFrame, nil, nil)
	return w.out.Flush()
}

type writer struct {
	out     *bufio.Writer
	err     error
	sum     checksum
	origins map[string]uint64 // the number of each, by its text
	scratch []byte
}

func newWriter(to io.Writer) *writer {
	w := &writer{out: bufio.NewWriterSize(to, bufferBytes), origins: map[string]uint64{}}
	w.write([]byte(magic + version + "\n"))
	return w
}

func (w *writer) item(item store.Item) {
	switch {
	case item.Log != nil:
		content := binary.AppendUvarint(appendText(nil, string(item.Log.Log)), item.Log.Sequence)
		w.frame(logFrame, binary.AppendUvarint(content, item.Log.Offset), nil)
	case item.Record != nil:
		w.event(item.Record)
	case item.State != nil:
		w.frame(stateFrame, appendText(nil, item.State.Key), item.State.Value)
	}
}

func (w *writer) event(r *store.Record) {
	origin, known := w.origins[r.Origin.Text]
	if !known {
		origin = uint64(len(w.origins))
		w.origins[r.Origin.Text] = origin
		w.frame(originFrame, []byte(r.Origin.Text), nil)
	}
	content := w.scratch[:0]
	for _, number := range [...]uint64{origin, r.Sequence, r.Offset, uint64(r.Millis)} {
		content = binary.AppendUvarint(content, number)
	}
	w.scratch = appendText(appendText(content, r.Path), string(r.Order.Append(nil)))
	w.frame(eventFrame, w.scratch, r.Value)
}

// frame writes a frame whose content is front and then value.
func (w *writer) frame(kind byte, front, value []byte) {
	w.summed(binary.BigEndian.AppendUint32(append(w.out.AvailableBuffer(), kind), uint32(len(front)+len(value))), nil)
	w.summed(front, value)
}

// summed writes two pieces, and the checksum after them.
func (w *writer) summed(first, second []byte) {
	w.sum.add(first)
	w.sum.add(second)
	w.write(first)
	w.write(second)
	w.write(binary.BigEndian.AppendUint32(w.out.AvailableBuffer(), uint32(w.sum)))
}

// write relies on a bufio.Writer giving its first error again.
func (w *writer) write(piece []byte) { _, w.err = w.out.Write(piece) }
