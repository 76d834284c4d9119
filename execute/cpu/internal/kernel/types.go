package kernel

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/x448/float16"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// A Type is a way of storing numbers.
type Type uint8

// The stored types, all little-endian. From Q80 on they are quantised, in the blocks
// of ggml's Q8_0 and so on, and a row is whole blocks that start at any address.
const (
	F32 Type = iota
	F16
	BF16
	Q80
	Q40
	Q50
	Q4K
	Q5K
	Q6K
	types
)

type format struct {
	values, bytes int // These are the sizes of a block.
	// A quantised type has codes from 0 to top, of which zero stands for 0. If the
	// blocks store minima instead, zero is 0.
	zero, top int
}

var formats = [types]format{
	F32:  formatOf(dtype.F32, 0, 0),
	F16:  formatOf(dtype.F16, 0, 0),
	BF16: formatOf(dtype.BF16, 0, 0),
	Q80:  formatOf(dtype.Q80, 128, 255),
	Q40:  formatOf(dtype.Q40, 8, 15),
	Q50:  formatOf(dtype.Q50, 16, 31),
	Q4K:  formatOf(dtype.Q4K, 0, 15),
	Q5K:  formatOf(dtype.Q5K, 0, 31),
	Q6K:  formatOf(dtype.Q6K, 32, 63),
}

func formatOf(t dtype.Type, zero, top int) format {
	values, bytes := t.Block()
	return format{values: values, bytes: bytes, zero: zero, top: top}
}

func (t Type) quantised() bool { return t >= Q80 }

// Bytes is the size of n values, which must be whole blocks.
func (t Type) Bytes(n int) int {
	// Blocks are powers of two, and a division would show in the products of one row.
	return n >> bits.TrailingZeros(uint(formats[t].values)) * formats[t].bytes
}

// span is the number of columns that t's pack kernels take at a time.
func (t Type) span() int {
	if t.quantised() {
		return max(formats[t].values, blockValues)
	}
	return packColumns
}

// Size is the number of bytes in one value of a type that is not quantised.
func (t Type) Size() int { return t.Bytes(1) }

// widen stores n values of src in every gap-th element of dst. It is exact.
func (t Type) widen(dst []float32, gap int, src []byte, n int) {
	switch t {
	case F32:
		for i := range n {
			dst[i*gap] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]))
		}
	case F16:
		for i := range n {
			dst[i*gap] = half(src[2*i:])
		}
	case BF16:
		for i := range n {
			dst[i*gap] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[2*i:])) << 16)
		}
	default:
		t.widenBlocks(dst, gap, src, n)
	}
}

func narrowF16(dst []byte, src []float32) {
	for i, x := range src {
		binary.LittleEndian.PutUint16(dst[2*i:], float16.Fromfloat32(x).Bits())
	}
}

// Widen fills dst from whole blocks of type t. next, which may be nil, is what
// the caller will widen afterwards; it is fetched meanwhile.
func (s *Set) Widen(dst []float32, src []byte, t Type, next []byte) {
	src = src[:t.Bytes(len(dst))]
	if t == F32 {
		copy(device.Bytes(dst), src)
		return
	}
	n := 0
	if t == F16 {
		n = body(dst)
	}
	if n > 0 {
		if next == nil {
			next = src
		}
		s.widenF16(&dst[0], &src[0], n, address(next))
	}
	t.widen(dst[n:], 1, src[t.Bytes(n):], len(dst)-n)
}

// Narrow stores src as type t, F32 or F16, rounding to nearest even.
func (s *Set) Narrow(dst []byte, src []float32, t Type) {
	dst = dst[:len(src)*t.Size()]
	if t == F32 {
		copy(dst, device.Bytes(src))
		return
	}
	n := body(src)
	if n > 0 {
		s.narrowF16(&dst[0], &src[0], n)
	}
	narrowF16(dst[2*n:], src[n:])
}
