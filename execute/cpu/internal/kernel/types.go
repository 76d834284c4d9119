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

// The stored types, all little-endian, with the names that package dtype gives them.
// From Q80 on they are quantised, and a row is whole blocks that start at any address.
const (
	F32 Type = iota
	F16
	BF16
	E8M0 // Only scales have this type.

	// The values of these are small integers, times a scale, plus a base.
	Q80
	Q40
	Q50
	Q4K
	Q5K
	Q6K
	Q41
	Q51
	Q2K
	Q3K
	IQ4NL
	IQ4XS
	IQ3S
	MXFP4

	// These have their scales in a plane.
	FP8
	FP4
	Int4

	types
)

type format struct {
	name          dtype.Type
	values, bytes int // These are the sizes of a block.
	// An integral type has codes from 0 to top, of which zero stands for 0. If the
	// blocks store minima instead, zero is 0.
	zero, top int
}

var formats = [types]format{
	F32:   formatOf(dtype.F32, 0, 0),
	F16:   formatOf(dtype.F16, 0, 0),
	BF16:  formatOf(dtype.BF16, 0, 0),
	E8M0:  formatOf(dtype.E8M0, 0, 0),
	Q80:   formatOf(dtype.Q80, 128, 255),
	Q40:   formatOf(dtype.Q40, 8, 15),
	Q50:   formatOf(dtype.Q50, 16, 31),
	Q4K:   formatOf(dtype.Q4K, 0, 15),
	Q5K:   formatOf(dtype.Q5K, 0, 31),
	Q6K:   formatOf(dtype.Q6K, 32, 63),
	Q41:   formatOf(dtype.Q41, 0, 15),
	Q51:   formatOf(dtype.Q51, 0, 31),
	Q2K:   formatOf(dtype.Q2K, 0, 3),
	Q3K:   formatOf(dtype.Q3K, 4, 7),
	IQ4NL: formatOf(dtype.IQ4NL, 127, 254),
	IQ4XS: formatOf(dtype.IQ4XS, 127, 254),
	IQ3S:  formatOf(dtype.IQ3S, 15, 30),
	MXFP4: formatOf(dtype.MXFP4, 12, 24),
	FP8:   formatOf(dtype.FP8, 0, 0),
	FP4:   formatOf(dtype.FP4, 0, 0),
	Int4:  formatOf(dtype.Int4, 0, 0),
}

func formatOf(t dtype.Type, zero, top int) format {
	values, bytes := t.Block()
	return format{name: t, values: values, bytes: bytes, zero: zero, top: top}
}

// TypeOf returns the kernels' name for one of [dtype.Computed], and F32 for the type of an absent matrix.
func TypeOf(t dtype.Type) Type {
	for i := range formats {
		if formats[i].name == t {
			return Type(i)
		}
	}
	return F32
}

func (t Type) quantised() bool { return t >= Q80 }

// integral reports whether t decodes to [group] values, which become int8 with no floats between.
func (t Type) integral() bool { return formats[t].top > 0 }

func (t Type) scaled() bool { return t >= FP8 }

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
// The codes of a type with a plane of scales are left unscaled.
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
	case FP8:
		for i, code := range src[:n] {
			dst[i*gap] = fp8Values[code]
		}
	case FP4:
		widenNibbles(dst, gap, src[:n/2], &fp4Values)
	case Int4:
		widenNibbles(dst, gap, src[:n/2], &int4Values)
	default:
		t.widenBlocks(dst, gap, src, n)
	}
}

func narrowF16(dst []byte, src []float32) {
	for i, x := range src {
		binary.LittleEndian.PutUint16(dst[2*i:], float16.Fromfloat32(x).Bits())
	}
}

// Widen fills dst from whole blocks of a type that has no plane of scales. next, which
// may be nil, is what the caller will widen afterwards; it is fetched meanwhile.
func (s *Set) Widen(dst []float32, src []byte, t Type, next []byte) {
	src = src[:t.Bytes(len(dst))]
	if t == F32 {
		copy(device.Bytes(dst), src)
		return
	}
	n, whole := 0, s.widenF16
	if t == BF16 {
		whole = s.widenBF16
	}
	if (t == F16 || t == BF16) && whole != nil {
		n = body(dst)
	}
	if n > 0 {
		if next == nil {
			next = src
		}
		whole(&dst[0], &src[0], n, address(next))
	}
	t.widen(dst[n:], 1, src[t.Bytes(n):], len(dst)-n)
}

// Narrow stores src as type t, rounding to nearest even. That is F32, F16 or, if s multiplies it, BF16.
func (s *Set) Narrow(dst []byte, src []float32, t Type) {
	dst = dst[:len(src)*t.Size()]
	if t == F32 {
		copy(dst, device.Bytes(src))
		return
	}
	if t == BF16 {
		s.narrowBF16(device.View[uint16](dst), src)
		return
	}
	n := body(src)
	if n > 0 {
		s.narrowF16(&dst[0], &src[0], n)
	}
	narrowF16(dst[2*n:], src[n:])
}
