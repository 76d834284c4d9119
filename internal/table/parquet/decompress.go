package parquet

import (
	"bytes"
	"encoding/binary"
	"io"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"
)

// wholeBytes is the page size up to which a zstd stream's window would take
// as much memory as the page.
const wholeBytes = 4 << 20

// hadoopLZ4 is the deprecated codec LZ4, which Spark writes when asked for lz4.
const hadoopLZ4 format.CompressionCodec = 5

// decoderBytes lists the codecs that can be read, with the state each holds.
var decoderBytes = map[format.CompressionCodec]int64{
	format.Uncompressed: 0,
	format.Snappy:       0,
	format.Lz4Raw:       0,
	hadoopLZ4:           0,
	format.Gzip:         128 << 10,
	format.Zstd:         516 << 10,
	format.Brotli:       17 << 20, // This allows for the largest window.
}

// A decompressor decompresses a column's pages in turn, and keeps its buffers
// between them. It starts no goroutine, so there is nothing to close.
type decompressor struct {
	whole  []byte
	snappy snappyReader
	zstd   *zstd.Decoder
}

// canStream reports whether a page takes less memory as a stream than whole.
func canStream(codec format.CompressionCodec, raw int64) bool {
	switch codec {
	case format.Snappy:
		return raw > snappyBlock
	case format.Zstd, format.Gzip:
		return raw > wholeBytes
	}
	return codec == format.Uncompressed
}

// streamBytes returns what a decompressor holds for a page that it can stream.
func streamBytes(codec format.CompressionCodec, stored *io.SectionReader, raw int64) int64 {
	switch codec {
	case format.Snappy:
		if !canCutSnappy(stored, raw) {
			return 3*snappyBlock + bufferSize(raw) + stored.Size()
		}
		return 3 * snappyBlock
	case format.Gzip:
		return decoderBytes[codec]
	case format.Zstd:
		var start [zstd.HeaderMaxSize]byte
		var frame zstd.Header
		if n, _ := stored.ReadAt(start[:], 0); frame.Decode(start[:n]) == nil && !frame.SingleSegment {
			raw = int64(min(frame.WindowSize, maxPageBytes))
		}
		return raw + 2<<20
	}
	return 0
}

// stream returns a reader of the raw bytes of such a page.
func (f *decompressor) stream(
	codec format.CompressionCodec,
	stored *io.SectionReader,
	raw int64,
) (_ io.Reader, err error) {
	switch codec {
	case format.Snappy:
		return &f.snappy, f.snappy.reset(stored, raw)
	case format.Zstd:
		if f.zstd == nil {
			f.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true))
			if err != nil {
				return nil, err
			}
		}
		return f.zstd, f.zstd.Reset(stored)
	case format.Gzip:
		return gzip.NewReader(stored)
	}
	return stored, nil
}

// decompress returns a page's raw bytes, which are valid until the next call.
func (f *decompressor) decompress(
	codec format.CompressionCodec,
	stored *io.SectionReader,
	raw int64,
) (_ []byte, err error) {
	f.whole, err = decompressWhole(f.whole, codec, stored, raw)
	return f.whole, err
}

// bufferSize returns the size of a page's buffer, which the next page may then fit too.
func bufferSize(raw int64) int64 { return raw + raw/8 }

var wholeZstd = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(
		nil,
		zstd.WithDecoderConcurrency(1),
		zstd.WithDecoderLowmem(true),
		zstd.WithDecodeAllCapLimit(true),
	)
})

// decompressWhole never decodes more than dst has room for, whatever the page holds.
func decompressWhole(
	dst []byte,
	codec format.CompressionCodec,
	stored *io.SectionReader,
	raw int64,
) (_ []byte, err error) {
	if raw == 0 {
		return dst[:0], nil
	}
	if int64(cap(dst)) < raw {
		dst = make([]byte, bufferSize(raw))
	}
	dst = dst[:raw]
	src := dst
	if codec != format.Uncompressed {
		src = make([]byte, stored.Size())
	}
	if _, err := stored.ReadAt(src, 0); err != nil {
		return nil, err
	}
	n := len(dst)
	switch codec {
	case format.Snappy:
		n, err = snappy.DecodedLen(src)
		if n == len(dst) {
			_, err = snappy.Decode(dst, src)
		}
	case format.Zstd:
		var d *zstd.Decoder
		d, err = wholeZstd()
		if err == nil {
			dst, err = d.DecodeAll(src, dst[:0])
			n = len(dst)
		}
	case format.Gzip:
		var r *gzip.Reader
		r, err = gzip.NewReader(bytes.NewReader(src))
		if err == nil {
			err = readExactly(r, dst)
		}
	case format.Brotli:
		err = readExactly(brotli.NewReader(bytes.NewReader(src)), dst)
	case format.Lz4Raw, hadoopLZ4:
		// Older Arrow and fastparquet wrote bare blocks under Hadoop's codec.
		if codec == format.Lz4Raw || !decompressHadoop(dst, src) {
			n, err = lz4.UncompressBlock(src, dst)
		}
	}
	if err == nil && int64(n) != raw {
		err = errPageSize
	}
	return dst, err
}

// readExactly reads on to the end of r, where gzip checks its sum.
func readExactly(r io.Reader, dst []byte) error {
	if _, err := io.ReadFull(r, dst); err != nil {
		return err
	}
	extra, err := io.ReadAll(io.LimitReader(r, 1))
	if len(extra) > 0 {
		return errPageSize
	}
	return err
}

// decompressHadoop reads what Hadoop's BlockCompressorStream writes: groups of a
// raw size and then as many LZ4 blocks, each after its own size, as make it up.
func decompressHadoop(dst, src []byte) bool {
	in, out := cursor{data: src}, cursor{data: dst}
	size := func() uint64 {
		var prefix [4]byte
		copy(prefix[:], in.take(4))
		return uint64(binary.BigEndian.Uint32(prefix[:]))
	}
	for len(out.data) > 0 && !in.bad {
		for group := out.take(size()); len(group) > 0; {
			n, err := lz4.UncompressBlock(in.take(size()), group)
			if err != nil || in.bad {
				return false
			}
			group = group[n:]
		}
	}
	return !in.bad && !out.bad
}
