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
	n := len(src) &^ (o.Grain() - 1)
	switch o {
	case device.BFloat16:
		if n > 0 {
			s.bf16.round(&dst[0], &src[0], n)
		}
		if n < len(src) {
			rest := device.View[uint16](device.Bytes(dst[n/2:]))
			clear(rest)
			for i, x := range src[n:] {
				rest[i] = roundBF16(x)
			}
		}
	case device.Int8:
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

// roundBF16 rounds to nearest, ties to even.
func roundBF16(x float32) uint16 {
	bits := math.Float32bits(x)
	if math.IsNaN(float64(x)) {
		return uint16(bits>>16) | 0x40 // whichever of its low bits made it one
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}
