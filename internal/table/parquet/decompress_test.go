package parquet

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/table/core"
)

// Each file has one page, of 256 KiB or 8 MiB, which must not be held whole.
func TestLargePagesAreStreamed(t *testing.T) {
	for name, c := range map[string]struct{ rows, repeat, most int }{
		"page-snappy.parquet": {64, 64, snappyBlock},
		"page-zstd.parquet":   {64, 2048, 0},
	} {
		rows, columns := openRows(t, core.Options{}, "../testdata/"+name)
		for i := range c.rows {
			row, err := rows.Next()
			if err != nil {
				t.Fatal(err)
			}
			want := strings.Repeat(fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, i))), c.repeat)
			if got, err := columns[0].Text(row); got != want {
				t.Fatalf("%s: row %d is %.80q, %v", name, i, got, err)
			}
			page := &rows.chunks[0].decompressor
			if held := max(
				len(page.whole),
				len(page.snappy.pending),
			); held > c.most ||
				page.zstd == nil && page.snappy.in == nil {
				t.Fatalf("%s: the page is not streamed, and %d bytes are held", name, held)
			}
		}
	}
}

func TestPageOfAnotherSizeThanItsHeaderSays(t *testing.T) {
	text := bytes.Repeat([]byte("0123456789abcdefghij"), 50)
	for codec := range decoderBytes {
		if codec == format.Uncompressed {
			continue // Its stored size is the only one.
		}
		writer := parquet.LookupCompressionCodec(codec)
		if codec == hadoopLZ4 {
			writer = &parquet.Lz4Raw
		}
		stored, err := writer.Encode(nil, text)
		if err != nil {
			t.Fatal(err)
		}
		inflate := func(stored []byte, raw int) ([]byte, error) {
			return decompressWhole(
				nil,
				codec,
				io.NewSectionReader(bytes.NewReader(stored), 0, int64(len(stored))),
				int64(raw),
			)
		}
		for _, raw := range []int{10, len(text) - 1, len(text), len(text) + 1} {
			if got, err := inflate(
				stored,
				raw,
			); (err == nil) != (raw == len(text)) ||
				err == nil && !bytes.Equal(got, text) {
				t.Errorf("%v, %d bytes: got %d, %v", codec, raw, len(got), err)
			}
		}
		if _, err := inflate(stored[:len(stored)-2], len(text)); err == nil {
			t.Errorf("%v: a page that is cut short was accepted", codec)
		}
	}
}

func readSnappy(stored []byte, raw int) ([]byte, error) {
	var f decompressor
	section := io.NewSectionReader(bytes.NewReader(stored), 0, int64(len(stored)))
	if !canStream(format.Snappy, int64(raw)) {
		return f.decompress(format.Snappy, section, int64(raw))
	}
	r, err := f.stream(format.Snappy, section, int64(raw))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

// This compressor, unlike the reference, refers back further than a block.
func TestSnappyThatCannotBeCut(t *testing.T) {
	noise := make([]byte, 2*snappyBlock)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	want := slices.Concat(noise[:snappyBlock], noise, noise)
	// A first block that stands alone makes the change happen in mid-page.
	first, rest := snappy.Encode(nil, want[:snappyBlock]), snappy.Encode(nil, want[snappyBlock:])
	stored := slices.Concat(snappy.Encode(nil, want)[:3], first[3:], rest[3:])
	if got, err := readSnappy(stored, len(want)); !bytes.Equal(got, want) || err != nil {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func FuzzSnappy(f *testing.F) {
	f.Add(snappy.Encode(nil, bytes.Repeat([]byte("abcdefgh"), snappyBlock/8+9)))
	f.Fuzz(func(t *testing.T, stored []byte) {
		size, err := snappy.DecodedLen(stored)
		if err != nil || size > 1<<20 {
			return
		}
		got, err := readSnappy(stored, size)
		if want, invalid := snappy.DecodeStrict(
			nil,
			stored,
		); invalid == nil &&
			(err != nil || !bytes.Equal(got, want)) {
			t.Errorf("got %d bytes, %v, want %d", len(got), err, len(want))
		}
	})
}
