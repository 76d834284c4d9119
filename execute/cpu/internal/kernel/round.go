package kernel

import (
	"math"

	"github.com/sluice/sluice/internal/device"
)

// Operand is the fastest type in which s multiplies weights without rounding them
// or, if they are quantised, with far less rounding than they have had.
func (s *Set) Operand(weights Type) device.Operand {
	if s.bf16 != nil && s.bf16.pack[weights] != nil {
		return device.BFloat16
	}
	return device.Float32
}

// Round stores src at the start of dst in the given type. Unless that is float32,
// it fills up the last grain with zeros.
func (s *Set) Round(dst, src []float32, o device.Operand) {
	dst = dst[:o.Words(len(src))]
	switch o {
	case device.BFloat16:
		halves := device.View[uint16](device.Bytes(dst))
		s.narrowBF16(halves, src)
		clear(halves[len(src):])
	case device.Int8:
		n := len(src) &^ (o.Grain() - 1)
		if n > 0 {
			s.int8.row(&dst[0], &src[0], n/blockValues)
		}
		if n < len(src) {
			quantizeBlock(&device.View[rowBlock](device.Bytes(dst))[n/blockValues], src[n:])
		}
	default:
		copy(dst, src)
	}
}

// narrowBF16 may write over the start of src.
func (s *Set) narrowBF16(dst []uint16, src []float32) {
	n := body(src)
	if n > 0 {
		s.bf16.round(&device.View[float32](device.Bytes(dst[:n]))[0], &src[0], n)
	}
	for i := n; i < len(src); i++ {
		dst[i] = roundBF16(src[i])
	}
}

// roundBF16 rounds to nearest, ties to even.
func roundBF16(x float32) uint16 {
	bits := math.Float32bits(x)
	if math.IsNaN(float64(x)) {
		return uint16(bits>>16) | 0x40 // whichever of its low bits made it one
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}
