// Package kernel holds the single-threaded arithmetic of the CPU device: one
// [Set] of kernels per instruction set, and a plain Go twin that runs anywhere.
//
// Every output of a matrix product has one accumulator, fed in order of k.
// Every other reduction runs over 16 lanes by the element's own index. Results
// therefore depend on the shapes of the operands and never on how a caller
// blocks, batches or divides the work. A Set is immutable and safe for
// concurrent use.
package kernel

import (
	"unsafe"

	"github.com/sluice/sluice/internal/device"
)

// Panel is the number of float32 values that the kernels take at a time.
const Panel = device.Lanes

// A Set is the kernels of one instruction set. Its functions take bare pointers
// and multiples of [Panel]; its methods check bounds and take any length.
type Set struct {
	Name string

	tiles  []tile                // The tallest is first, and the last has a height of one.
	pack   [types]packFunc       // Any packFunc may be nil, here and below.
	direct [types]directFunc     // Any of these may be nil.
	paged  [BF16 + 1][]pagedTile // These are by the type of the cache, in the order of tiles, and may be nil.
	pairs  *pairKernels          // This and the next are nil if the set has no such kernels.
	bf16   *bf16Kernels
	int8   *int8Kernels
	// peaks do n multiply-adds, each a panel wide, and touch no memory. Any may be nil.
	peaks [device.Operands]func(n int)

	widenF16     func(dst *float32, src *byte, n int, ahead uintptr)
	widenBF16    func(dst *float32, src *byte, n int, ahead uintptr) // This and the next may be nil.
	widenFP8     func(dst *float32, src *byte, n int, scale float32)
	narrowF16    func(dst *byte, src *float32, n int)
	add, mul     func(dst, a, b *float32, n int)
	scale, shift func(dst, a *float32, by float32, n int)
	rotate       func(lo, hi, cos, sin *float32, n int)
	silu         func(dst, a *float32, n int)
	gelu         func(dst, a, series *float32, n int)

	gates gateKernels

	sum, sumSquares, max func(a *float32, n int) float32
	expSum               func(dst, a *float32, shift, by float32, n int) float32
}

// pairKernels multiply float32 rows by BF16 weights that are packed two to a word, and widened in
// registers. Such panels fit where the stored rows were. A set has them if the widening is free,
// which it is where the units that do it are not the multipliers.
type pairKernels struct {
	tiles []tile
	pack  packFunc
}

type bf16Kernels struct {
	tiles  []tile
	pack   [types]packFunc // These keep two values in a word.
	direct directFunc
	round  func(dst, src *float32, n int)
}

type int8Kernels struct {
	tiles      []tile
	row, panel func(dst, src *float32, blocks int) // These quantise a row and a panel.
	pack       [types]packFunc                     // Only integral types have these.
}

// A product is how a set multiplies one type of input by one type of weights.
type product struct {
	input, panels device.Operand // These are the types of the two sides.
	tiles         []tile
	pack          packFunc
}

func (s *Set) productOf(o device.Operand, t Type) product {
	switch {
	case o == device.BFloat16:
		return product{o, o, s.bf16.tiles, s.bf16.pack[t]}
	case o == device.Int8:
		return product{o, o, s.int8.tiles, s.int8.pack[t]}
	case t == BF16 && s.pairs != nil:
		return product{o, device.BFloat16, s.pairs.tiles, s.pairs.pack}
	}
	return product{o, o, s.tiles, s.pack[t]}
}

// A tile computes height rows of c = a × b, or adds them to c, across a number
// of panels. Strides are in bytes, and k counts words of a or, for int8, blocks.
// While it runs it prefetches from ahead onwards, step bytes at every second word
// of each sweep.
type tile struct {
	height int
	sweep  int // It takes this many panels at a time.
	run    func(
		a *float32, lda int, b *float32, ldb, panelStride int, c *float32, ldc, k, panels int,
		add bool, ahead uintptr, step int,
	)
}

// A packFunc turns [Panel] stored rows of k values, k a multiple of their type's
// span, into a panel. It prefetches once per 64 bytes read. For a type with a plane
// of scales, [Weights.placeScales] must have put those in the panel.
type packFunc func(dst *float32, src *byte, stride, k int, ahead uintptr, step int)

// A directFunc is a packFunc and a tile of one row in one, with no panel between.
type directFunc func(c, a *float32, src *byte, stride, k int, ahead uintptr, step int)

const packColumns = 32

// Sets returns the sets that this processor can run, fastest first.
func Sets() []*Set { return append(vectorSets(), plain) }

// Height is the height of the tallest tile. Row counts that it divides run best.
func (s *Set) Height(o device.Operand) int { return s.productOf(o, F32).tiles[0].height }

// address is for prefetching only, which never faults.
func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
