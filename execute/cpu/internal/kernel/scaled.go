package kernel

import (
	"encoding/binary"
	"math"

	"github.com/sluice/sluice/internal/device"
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

const (
	// scaledColumns is the number of columns for which a pack kernel takes one scale.
	scaledColumns = 32
	// fp8ScaleLimit is the least scale that would overflow in the pack kernels of FP8.
	fp8ScaleLimit = 0x1p22
)

// placeScales prepares a panel for a pack kernel: the scales of each run of [scaledColumns]
// go where the run's first column will. It reports whether the kernels can take these scales.
func (w *Weights) placeScales(panel []float32, o device.Operand, k, depth int) bool {
	p := &w.scales
	if p.columns%scaledColumns != 0 && p.columns < w.K {
		return false
	}
	start, within := p.first/p.rows*p.stride, p.first%p.rows
	shared := within+Panel <= p.rows
	var starts [Panel]int
	for lane := 0; lane < Panel && !shared; lane++ {
		starts[lane] = start
		within++
		if within == p.rows {
			start, within = start+p.stride, 0
		}
	}
	gap := panelRows(o, scaledColumns) * Panel
	for at, block, end := 0, k/p.columns, k+depth; k < end; block++ {
		var scales [Panel]float32
		distinct := scales[:]
		if shared {
			x := p.typ.at(p.data[start:], block)
			scales, distinct = [Panel]float32{x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x}, scales[:1]
		} else {
			p.gather(&scales, &starts, block)
		}
		if w.Type == FP8 && !allBelow(distinct, fp8ScaleLimit) {
			return false
		}
		for stop := min(end, (block+1)*p.columns); k < stop; k, at = k+scaledColumns, at+gap {
			*(*[Panel]float32)(panel[at:]) = scales
		}
	}
	return true
}

// gather reads one column of the plane, from the rows that start at the given bytes.
// The types of the formats with the most scales have loops of their own.
func (p *plane) gather(dst *[Panel]float32, starts *[Panel]int, column int) {
	switch src := p.data[p.typ.Bytes(column):]; p.typ {
	case E8M0:
		for lane, start := range starts {
			dst[lane] = e8m0Values[src[start]]
		}
	case BF16:
		for lane, start := range starts {
			dst[lane] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[start:start+2])) << 16)
		}
	default:
		for lane, start := range starts {
			dst[lane] = p.typ.at(src[start:], 0)
		}
	}
}

// allBelow reports whether every magnitude is less than limit.
func allBelow(values []float32, limit float32) bool {
	for _, x := range values {
		if math.Float32bits(x)&math.MaxInt32 >= math.Float32bits(limit) {
			return false
		}
	}
	return true
}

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
	return e8m0Values[src[i]]
}

// These tables give the value of each code.
var (
	fp4Values  = [16]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}
	int4Values = [16]float32{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7}
	fp8Values  = e4m3()
	e8m0Values = e8m0()
)

// e8m0 lists the powers of two from 2^-127 on, and then NaN.
func e8m0() (values [256]float32) {
	for code := range 255 {
		values[code] = float32(math.Ldexp(1, code-127))
	}
	values[255] = float32(math.NaN())
	return values
}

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
