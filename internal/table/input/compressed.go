package input

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	// usualZstdWindow is the largest window of zstd's levels 1 to 19.
	usualZstdWindow = 8 << 20
	// maxZstdWindow is that of --ultra -22 and --long, and the most that zstd
	// itself decodes unasked.
	maxZstdWindow = 128 << 20
)

// A compression is how a whole file is compressed. The zero value is none.
type compression struct {
	gzip       bool
	zstdWindow uint64
	pool       *zstdPool
}

// A zstdPool keeps the windows of a table's decoders from piling up faster than they are collected.
type zstdPool struct {
	spare   chan zstdDecoder // It has those that have come to the end of a file.
	reclaim func()           // See [Options].
}

type zstdDecoder struct {
	*zstd.Decoder
	window uint64
}

// compressionOf goes by a file's first bytes.
func compressionOf(start []byte, pool *zstdPool) compression {
	var frame zstd.Header
	if frame.Decode(start) != nil {
		return compression{gzip: bytes.HasPrefix(start, []byte("\x1f\x8b"))}
	}
	if frame.SingleSegment {
		frame.WindowSize = frame.FrameContentSize
	}
	// The decoder holds later frames to this, so the footprint is true for them too.
	return compression{zstdWindow: min(max(frame.WindowSize, usualZstdWindow), maxZstdWindow), pool: pool}
}

// footprint bounds the heap that a decoder holds.
func (c compression) footprint() int64 {
	switch {
	case c.gzip:
		return 128 << 10
	case c.zstdWindow > 0:
		return int64(c.zstdWindow) + 3<<20
	}
	return 0
}

// open returns the decompressed bytes of r. Neither decoder starts a goroutine,
// so there is nothing to close.
func (c compression) open(r io.Reader) (_ io.Reader, err error) {
	switch {
	case c.gzip:
		r, err = gzip.NewReader(r)
	case c.zstdWindow > 0:
		r, err = c.openZstd(r)
	default:
		return r, nil
	}
	if err != nil {
		return nil, c.explain(err)
	}
	return readerFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		if err != nil && !errors.Is(err, io.EOF) {
			err = c.explain(err)
		}
		return n, err
	}), nil
}

func (c compression) openZstd(r io.Reader) (io.Reader, error) {
	decoder, err := c.decoder()
	if err != nil {
		return nil, err
	}
	if err := decoder.Reset(r); err != nil {
		return nil, err
	}
	return readerFunc(func(p []byte) (int, error) {
		if decoder == nil {
			return 0, io.EOF
		}
		n, err := decoder.Read(p)
		if errors.Is(err, io.EOF) {
			select {
			case c.pool.spare <- zstdDecoder{decoder, c.zstdWindow}:
			default:
			}
			decoder = nil
		}
		return n, err
	}), nil
}

func (c compression) decoder() (*zstd.Decoder, error) {
	select {
	case spare := <-c.pool.spare:
		if spare.window == c.zstdWindow {
			return spare.Decoder, nil
		}
	default:
	}
	// A reading that stopped early has left its window as garbage. The collector would
	// not run, nor give that memory back, before the new one had been filled too.
	if c.zstdWindow > usualZstdWindow && c.pool.reclaim != nil {
		c.pool.reclaim()
	}
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true),
		zstd.WithDecoderMaxWindow(c.zstdWindow), zstd.WithDecoderMaxMemory(c.zstdWindow))
}

// explain does not wrap its cause: io.ErrUnexpectedEOF is also how io.ReadFull
// reports the end of a whole file.
func (c compression) explain(cause any) error {
	err, _ := cause.(error)
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return fmt.Errorf("the zstd window is over the limit of %d MiB: "+
			"decompress the file, or compress it again without --long", c.zstdWindow>>20)
	}
	return fmt.Errorf("the compressed file is damaged or cut short (%v): copy or make it again", cause)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
