package parquet

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/klauspost/compress/snappy"
	"github.com/parquet-go/parquet-go/format"
)

const (
	snappyBlock = 64 << 10
	// snappyInput is more than the usual compressors make of a block.
	snappyInput = snappyBlock + snappyBlock/4
	// snappyPrefix is room for the length that a block must begin with to be decoded.
	snappyPrefix = 3
)

// snappyReader decompresses a Snappy page a block at a time. The format has no
// blocks, but the usual compressors work on 64 KiB at a time and never refer
// back past those, so the page can be cut there and each piece decoded by
// itself. A page that cannot be is decompressed whole.
type snappyReader struct {
	stored    *io.SectionReader
	raw, done int64
	in        []byte // After snappyPrefix bytes, this has what is read but not yet decoded.
	out       []byte
	pending   []byte
}

func (s *snappyReader) reset(stored *io.SectionReader, raw int64) error {
	if s.in == nil {
		s.in = make([]byte, snappyPrefix+snappyInput)
	}
	*s = snappyReader{stored: stored, raw: raw, in: s.in[:snappyPrefix], out: s.out}
	var length [binary.MaxVarintLen32]byte
	n, _ := stored.ReadAt(length[:], 0) // A short read leaves no length.
	_, size := binary.Uvarint(length[:n])
	if size <= 0 {
		return errPageSize
	}
	_, err := stored.Seek(int64(size), io.SeekStart)
	return err
}

// canCutSnappy reports whether a page can be decompressed a block at a time. Only trying tells.
func canCutSnappy(stored *io.SectionReader, raw int64) bool {
	var s snappyReader
	err := s.reset(stored, raw)
	for ; err == nil && s.done < raw; s.done += snappyBlock {
		err = s.nextBlock()
	}
	return err == nil
}

func (s *snappyReader) Read(p []byte) (int, error) {
	if len(s.pending) == 0 {
		if s.done >= s.raw {
			return 0, io.EOF
		}
		if s.nextBlock() != nil {
			whole, err := decompressWhole(nil, format.Snappy, s.stored, s.raw)
			if err != nil {
				return 0, err
			}
			s.pending = whole[s.done:]
		}
		s.done += int64(len(s.pending))
	}
	n := copy(p, s.pending)
	s.pending = s.pending[n:]
	return n, nil
}

func (s *snappyReader) nextBlock() (err error) {
	n, _ := io.ReadFull(s.stored, s.in[len(s.in):cap(s.in)]) // What is missing is noticed below.
	s.in = s.in[:len(s.in)+n]
	size := min(s.raw-s.done, snappyBlock)
	end := int64(snappyPrefix)
	left := size
	for left > 0 && end < int64(len(s.in)) {
		in, out := snappyElement(s.in[end:])
		end += in
		left -= out
	}
	if left != 0 || end > int64(len(s.in)) {
		return errors.New("an element crosses the block's end")
	}
	prefix := binary.AppendUvarint(nil, uint64(size))
	block := s.in[snappyPrefix-len(prefix) : end]
	copy(block, prefix)
	s.out, err = snappy.Decode(s.out[:cap(s.out)], block)
	s.pending = s.out
	s.in = append(s.in[:snappyPrefix], s.in[end:]...)
	return err
}

// snappyElement returns how many bytes an element takes and how many it gives.
// The tag's low two bits say whether it is a literal, or a copy with an offset
// of one, two or four bytes.
func snappyElement(tag []byte) (in, out int64) {
	n := int64(tag[0] >> 2)
	switch tag[0] & 3 {
	case 1:
		return 2, 4 + n&7
	case 2:
		return 3, 1 + n
	case 3:
		return 5, 1 + n
	}
	if n < 60 {
		return 2 + n, 1 + n
	}
	width := n - 59                                  // A length of so many bytes follows the tag.
	length, _ := unpack(tag[1:], 0, uint64(8*width)) // If that is cut short, so is the element.
	out = 1 + int64(length)
	return 1 + width + out, out
}
