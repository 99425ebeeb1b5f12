package converters

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/sluice-gateway/sluice/sdk"
)

type decompress struct {
	limit size
	zstd  *zstd.Decoder
}

func (l limits) newDecompress(context.Context, struct{}) (*decompress, error) {
	// A frame may ask for a window far larger than its content, and 8 MiB is the most that ordinary levels use.
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(uint64(max(l.decompressed.bytes, 8<<20))))
	return &decompress{l.decompressed, decoder}, err
}

func (d *decompress) Convert(_ context.Context, m *sdk.Message) error {
	var body []byte
	var err error
	switch {
	case bytes.HasPrefix(m.Body, []byte{0x1f, 0x8b}):
		body, err = d.gunzip(m.Body)
	case new(zstd.Header).Decode(m.Body) == nil:
		body, err = d.zstd.DecodeAll(m.Body, nil)
	default:
		return errors.New("the body is neither gzip nor zstd")
	}
	switch {
	case len(body) > d.limit.bytes, errors.Is(err, zstd.ErrDecoderSizeExceeded), errors.Is(err, zstd.ErrWindowSizeExceeded):
		return d.limit.exceeded()
	case err != nil:
		return fmt.Errorf("the compressed body is damaged or cut short: %w", err)
	}
	m.Body = body
	if strings.Contains(m.ContentType, "gzip") || strings.Contains(m.ContentType, "zstd") {
		m.ContentType = "" // it named the wrapping, and what is inside is unknown
	}
	if m.Fields()["contentEncoding"] != nil {
		m.SetField("contentEncoding", nil)
	}
	return nil
}

// gzipReaders spares each message the tables and window of a new reader.
var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

// gunzip stops one byte past the limit.
func (d *decompress) gunzip(packed []byte) ([]byte, error) {
	reader := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(reader)
	if err := reader.Reset(bytes.NewReader(packed)); err != nil {
		return nil, err
	}
	// ReadFrom wants MinRead bytes to spare when it finds the end.
	body := bytes.NewBuffer(make([]byte, 0, min(statedSize(packed), d.limit.bytes)+bytes.MinRead))
	_, err := body.ReadFrom(io.LimitReader(reader, int64(d.limit.bytes)+1))
	return body.Bytes(), err
}

// maxGzipRatio is the most that deflate can make of one byte.
const maxGzipRatio = 1032

// statedSize gives the size that ends a gzip stream whose header has been read. It is only a hint: it may be a lie, or
// that of the last of several members.
func statedSize(packed []byte) int {
	return min(int(binary.LittleEndian.Uint32(packed[len(packed)-4:])), maxGzipRatio*len(packed))
}

func (d *decompress) Close() error {
	d.zstd.Close()
	return nil
}
