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

	tiles  []tile            // The tallest is first, and the last has a height of one.
	pack   [types]packFunc   // Any packFunc may be nil, here and below.
	direct [types]directFunc // Any of these may be nil.
	// halfTiles read a b of F16, and prefetch once for each 64 bytes of it. May be nil.
	halfTiles []tile
	bf16      *bf16Kernels // This is nil if the set has no such kernels.
	int8      *int8Kernels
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

func (s *Set) tilesFor(o device.Operand) []tile {
	switch o {
	case device.BFloat16:
		return s.bf16.tiles
	case device.Int8:
		return s.int8.tiles
	}
	return s.tiles
}

func (s *Set) packFor(o device.Operand, t Type) packFunc {
	switch o {
	case device.BFloat16:
		return s.bf16.pack[t]
	case device.Int8:
		return s.int8.pack[t]
	}
	return s.pack[t]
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
func (s *Set) Height(o device.Operand) int { return s.tilesFor(o)[0].height }

// address is for prefetching only, which never faults.
func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
