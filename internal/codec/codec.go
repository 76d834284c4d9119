// Package codec compresses and decodes the body of one block of a pack, whose
// format is described in loader/internal/pack. It is safe for concurrent use.
package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"

	"github.com/klauspost/compress/huff0"
)

// MaxBlock keeps a block's exponents well under huff0's limit.
const MaxBlock = 256 << 10

var le = binary.LittleEndian

// A Block says how to decode part of a block. It converts to a device.Block, which describes the fields.
type Block struct{ Body, Length, Size, Width, From, Count, To int64 }

// coder is the working memory for encoding or decoding one block at a time.
type coder struct {
	huff      huff0.Scratch
	exponents [MaxBlock / 2]byte
}

// idleCoders is a free list. A sync.Pool would be emptied by garbage collections.
var idleCoders = make(chan *coder, 2*runtime.NumCPU())

func takeCoder() *coder {
	select {
	case c := <-idleCoders:
		return c
	default:
		return new(coder)
	}
}

func (c *coder) release() {
	select {
	case idleCoders <- c:
	default:
	}
}

// Encode writes a block's body to the start of body, which is as long as the block,
// and returns its length. The width is an element's, or 0 for a type that is not compressed.
func Encode(body, block []byte, width int) int {
	if n := compress(body, block, width); n > 0 {
		return n
	}
	return copy(body, block)
}

// compress returns the length of the body, or 0 if the block is better stored as it is.
func compress(body, block []byte, width int) int {
	// Tiny blocks save little, and huff0 decodes them by a path that may allocate.
	const fewest = 1024
	if width == 0 || len(block) < fewest*width {
		return 0
	}
	c := takeCoder()
	defer c.release()
	count := len(block) / (Group * width) * Group
	split(c.exponents[:], body, block, width)
	c.huff.Reuse = huff0.ReusePolicyNone // Each block stands alone.
	coded, _, err := huff0.Compress4X(c.exponents[:count], &c.huff)
	if err != nil || len(coded) >= count {
		return 0
	}
	n := count * (width - 1)
	n += copy(body[n:], block[count*width:])
	return n + copy(body[n:], coded)
}

// Decode fills dst from a block of size bytes, starting at from. The range
// begins with a group, and ends with one or with the block.
func Decode(dst, body []byte, size, from, width int) error {
	if len(body) == size {
		copy(dst, body[from:])
		return nil
	}
	if width == 0 {
		return errors.New("it is shorter than its contents")
	}
	count := size / (Group * width) * Group
	if count == 0 || len(body) < size-count {
		return errors.New("it is shorter than its mantissas")
	}
	c := takeCoder()
	defer c.release()
	_, streams, err := huff0.ReadTable(body[size-count:], &c.huff)
	if err == nil {
		_, err = c.huff.Decoder().Decompress4X(c.exponents[:0:count], streams)
	}
	if err != nil {
		return fmt.Errorf("its exponents do not decode: %w", err)
	}
	skip := from / width
	merge(dst, c.exponents[skip:], body[skip*(width-1):], width)
	if tail := count*width - from; tail < len(dst) {
		copy(dst[tail:], body[count*(width-1):])
	}
	return nil
}
