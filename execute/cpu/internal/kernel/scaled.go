package kernel

import (
	"encoding/binary"
	"math"
)

// A plane is the scales of a matrix, as [device.Scales] describes them.
type plane struct {
	data          []byte
	typ           Type
	stride        int // A row of the plane has this many bytes.
	rows, columns int // A block of this many rows and columns shares a scale.
	first         int // The matrix starts this many rows after the start of the first block.
}

// row returns the scales of one of the matrix's rows.
func (p *plane) row(row int) []byte { return p.data[(p.first+row)/p.rows*p.stride:][:p.stride] }

// at returns value i of src, for a type that is not quantised.
func (t Type) at(src []byte, i int) float32 {
	switch t {
	case F32:
		return math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]))
	case BF16:
		return math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[2*i:])) << 16)
	case F16:
		return half(src[2*i:])
	}
	return e8m0(src[i])
}

// e8m0 is 2^(e - 127), but 255 stands for NaN.
func e8m0(e byte) float32 {
	switch e {
	case 0:
		return 0x1p-127
	case 255:
		return float32(math.NaN())
	}
	return math.Float32frombits(uint32(e) << 23)
}

// These tables give the value of each code.
var (
	fp4Values  = [16]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}
	int4Values = [16]float32{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7}
	fp8Values  = e4m3()
)

// e4m3 lists the floats with four bits of exponent, biased by 7, and three of fraction.
// They have no infinity, and what would be the largest magnitude is NaN.
func e4m3() (values [256]float32) {
	for code := range 128 {
		exponent, fraction := code>>3, float64(code&7)/8
		x := math.Ldexp(1+fraction, exponent-7)
		switch {
		case exponent == 0:
			x = math.Ldexp(fraction, -6)
		case code == 127:
			x = math.NaN()
		}
		values[code], values[code+128] = float32(x), float32(-x)
	}
	return values
}

// widenNibbles looks up the low and then the high half of each byte.
func widenNibbles(dst []float32, gap int, src []byte, values *[16]float32) {
	for i, pair := range src {
		dst[2*i*gap] = values[pair&0xf]
		dst[(2*i+1)*gap] = values[pair>>4]
	}
}
