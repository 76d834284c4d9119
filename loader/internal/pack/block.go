package pack

import (
	"fmt"
	"iter"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/codec"
)

// encode writes block, which is the pack's number'th, to the start of out and
// returns the part that it used.
func encode(out, block []byte, width int, number int64) []byte {
	body := out[checksumSize:][:len(block)]
	n := codec.Encode(body, block, width)
	le.PutUint64(out, xxh3.Hash(body[:n])^uint64(number))
	return out[:checksumSize+n]
}

// Span says where a range of a tensor is stored, and what decoding it yields.
type Span struct {
	Start, End int64 // These bound the blocks in the file.
	From, To   int64 // These bound the range in the tensor, widened to whole groups.
}

// Span locates length bytes, at least one, at offset in the tensor.
func (t *Tensor) Span(offset, length int64) Span {
	unit := int64(max(1, codec.Group*t.width))
	first, last := offset/t.Block, (offset+length-1)/t.Block
	lastStart := last * t.Block
	return Span{
		Start: t.blocks.offset(t.first + first),
		End:   t.blocks.offset(t.first + last + 1),
		From:  offset - offset%t.Block%unit,
		To:    min(lastStart+(offset+length-lastStart+unit-1)/unit*unit, lastStart+t.Block, t.Bytes),
	}
}

// Count is the number of blocks in a span.
func (t *Tensor) Count(s Span) int { return int((s.To-1)/t.Block-s.From/t.Block) + 1 }

// blocksOf yields the number in the tensor of each of a span's blocks, and its
// place: Body counts from s.Start in the file, and To from s.From in the tensor.
func (t *Tensor) blocksOf(s Span) iter.Seq2[int64, codec.Block] {
	return func(yield func(int64, codec.Block) bool) {
		for at, stored := s.From, int64(0); at < s.To; {
			i := at / t.Block
			start := i * t.Block
			end := min((i+1)*t.Block, t.Bytes)
			length := t.blocks.length(t.first + i)
			b := codec.Block{
				Body: stored + checksumSize, Length: length - checksumSize, Size: end - start, Width: int64(t.width),
				From: at - start, Count: min(end, s.To) - at, To: at - s.From,
			}
			if !yield(i, b) {
				return
			}
			at = at + b.Count
			stored = stored + length
		}
	}
}

func (t *Tensor) verify(i int64, b codec.Block, stored []byte) error {
	if le.Uint64(stored[b.Body-checksumSize:]) != xxh3.Hash(stored[b.Body:][:b.Length])^uint64(t.first+i) {
		return damaged(fmt.Sprintf("block for bytes %d to %d", i*t.Block, i*t.Block+b.Size))
	}
	return nil
}

// Verify checks stored, which begins at s.Start in the file, and fills in a list of [Tensor.Count] blocks.
func (t *Tensor) Verify(s Span, stored []byte, list []codec.Block) error {
	for i, b := range t.blocksOf(s) {
		if err := t.verify(i, b, stored); err != nil {
			return err
		}
		list[i-s.From/t.Block] = b
	}
	return nil
}

// Decode verifies stored, which begins at s.Start in the file, and writes the
// tensor's bytes from s.From to s.To at the start of dst.
func (t *Tensor) Decode(s Span, stored, dst []byte) error {
	for i, b := range t.blocksOf(s) {
		if err := t.verify(i, b, stored); err != nil {
			return err
		}
		body := stored[b.Body:][:b.Length]
		if err := codec.Decode(dst[b.To:][:b.Count], body, int(b.Size), int(b.From), t.width); err != nil {
			return fmt.Errorf("the pack's block for bytes %d to %d is malformed: %w", i*t.Block, i*t.Block+b.Size, err)
		}
	}
	return nil
}
