package kernel

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"github.com/sluice/sluice/internal/dtype"
)

const (
	// longestBlock is the most values that any type stores together.
	longestBlock = 256
	// groupValues is the fewest values that share a scale.
	groupValues = 16
)

// A group is what every integral type comes down to: value = scale × code + base.
// The product is always exact, so it does not matter whether the two are fused.
type group struct {
	codes       [groupValues]uint8
	scale, base float32
}

// decode fills groups from as many whole blocks of an integral type.
func (t Type) decode(groups []group, src []byte) {
	f := &formats[t]
	for ; len(groups) > 0; groups, src = groups[f.values/groupValues:], src[f.bytes:] {
		block := groups[:f.values/groupValues]
		switch t {
		case Q4K, Q5K:
			decodeWithMinima(block, src[:f.bytes], t == Q5K)
		case Q2K:
			decodeQ2K(block, src)
		case Q3K:
			decodeQ3K(block, src)
		case Q6K:
			decodeQ6K(block, src)
		case IQ3S:
			decodeIQ3S(block, src)
		case IQ4XS:
			decodeIQ4XS(block, src)
		default:
			decodeShort(block, src[:f.bytes], t)
		}
		if f.zero == 0 {
			continue
		}
		for g := range block {
			block[g].base = block[g].scale * -float32(f.zero)
		}
	}
}

// decodeShort reads a scale, for Q4_1 and Q5_1 a base, and 32 codes. Q8_0's are signed
// bytes. The others keep the first 16 in low nibbles and the rest in high ones, and Q5_0
// and Q5_1 put 32 fifth bits before those.
func decodeShort(block []group, src []byte, t Type) {
	scale := half(src)
	if t == MXFP4 {
		scale = e8m0Values[src[0]] / 2 // Its codes count halves.
	}
	nibbles := len(src) - groupValues
	for g := range block {
		to := &block[g]
		to.scale = scale
		switch t {
		case Q80:
			to.set(field(src[2+groupValues*g:], 0, 0xff), codes{}, 0x80)
		case Q50, Q51:
			fifth := src[nibbles-4+2*g:]
			to.set(field(src[nibbles:], 4*g, 0xf), codes{spread(fifth[0]), spread(fifth[1])}, 0)
		default:
			to.set(field(src[nibbles:], 4*g, 0xf), codes{}, 0)
		}
		switch t {
		case Q41, Q51:
			to.base = half(src[2:])
		case IQ4NL:
			to.lookUp(&iq4Codes)
		case MXFP4:
			to.lookUp(&fp4Codes)
		}
	}
}

// decodeWithMinima reads Q4_K or Q5_K: two scales; twelve bytes that hold, for each
// run of 32 values, a six-bit multiple of either; for Q5_K, 32 bytes with a bit for
// each run; and 32 bytes of nibbles for each two runs.
func decodeWithMinima(block []group, src []byte, fifthBit bool) {
	scale := half(src)
	minimum := half(src[2:])
	multiples := src[4:16]
	nibbles := src[len(src)-128:]
	for g := range block {
		run, at := g/2, g%2*groupValues
		a, b := multiples[run]&0x3f, multiples[run+4]&0x3f
		if run >= 4 {
			a = multiples[run+4]&0xf | multiples[run-4]>>6<<4
			b = multiples[run+4]>>4 | multiples[run]>>6<<4
		}
		block[g].scale, block[g].base = scale*float32(a), -minimum*float32(b)
		var high codes
		if fifthBit {
			high = field(src[16+at:], run, 1)
		}
		block[g].set(field(nibbles[run/2*32+at:], run%2*4, 0xf), high, 0)
	}
}

// decodeQ6K reads 64 bytes of nibbles for each four runs of 32 values, then 32 bytes
// of upper bit pairs for each four, a signed multiple for each group, and the scale.
func decodeQ6K(block []group, src []byte) {
	scale := half(src[208:])
	for g := range block {
		four, run, at := g/8, g/2%4, g%2*groupValues
		block[g].scale = scale * float32(int8(src[192+g]))
		block[g].set(field(src[64*four+run%2*32+at:], run/2*4, 0xf), field(src[128+32*four+at:], 2*run, 3), 0)
	}
}

// decodeQ2K reads a byte for each group, whose nibbles are multiples of the scale and of the
// minimum; 32 bytes of bit pairs for each four runs of 32 values; and the scale and the minimum.
func decodeQ2K(block []group, src []byte) {
	scale := half(src[80:])
	minimum := half(src[82:])
	for g := range block {
		block[g].scale, block[g].base = scale*float32(src[g]&0xf), -minimum*float32(src[g]>>4)
		block[g].set(bitPairs(src[16:], g), codes{}, 0)
	}
}

// decodeQ3K reads 32 bytes with a third bit for each run of 32 values; bit pairs as in Q2_K; the low
// nibbles and then the upper two bits of a multiple for each group, which is 32 too great; and the scale.
func decodeQ3K(block []group, src []byte) {
	scale := half(src[108:])
	for g := range block {
		multiple := src[96+g%8]>>(g/8*4)&0xf | src[104+g%4]>>(g/4*2)&3<<4
		block[g].scale = scale * float32(int(multiple)-32)
		low, third := bitPairs(src[32:], g), field(src[g%2*groupValues:], g/2, 1)
		block[g].set(codes{low[0] | third[0]<<2, low[1] | third[1]<<2}, codes{}, 0)
	}
}

// bitPairs returns the two low bits of the codes of group g of Q2_K or Q3_K.
func bitPairs(src []byte, g int) codes { return field(src[g/8*32+g%2*groupValues:], g/2%4*2, 3) }

// decodeIQ4XS reads the scale; the upper two bits and then the low nibbles of a multiple for each
// run of 32 values, which is 32 too great; and each run's nibbles, as in IQ4_NL.
func decodeIQ4XS(block []group, src []byte) {
	scale := half(src)
	for g := range block {
		run := g / 2
		multiple := src[4+run/2]>>(run%2*4)&0xf | src[2+run/4]>>(run%4*2)&3<<4
		block[g].scale = scale * float32(int(multiple)-32)
		block[g].set(field(src[8+16*run:], g%2*4, 0xf), codes{}, 0)
		block[g].lookUp(&iq4Codes)
	}
}

// decodeIQ3S reads the scale; the low byte, and then the ninth bit, of an index into the grid for
// each four values; a sign for each value; and for each run of 32 a nibble n, for the multiple 2n + 1.
func decodeIQ3S(block []group, src []byte) {
	scale := half(src)
	for g := range block {
		block[g].scale = scale * float32(src[106+g/4]>>(g/2%2*4)&0xf*2+1)
		var positive, negate codes
		for i := range 4 {
			word := 4*g + i
			index := int(src[2+word]) | int(src[66+word/8]>>(word%8)&1)<<8
			positive[i/2] |= uint64(iq3Codes[index]) << (i % 2 * 32)
			negate[i/2] = spread(src[74+word/2]) * 30
		}
		block[g].set(codes{positive[0] ^ negate[0], positive[1] ^ negate[1]}, codes{}, 0)
	}
}

// iq3Codes has the four codes of each point of the grid of IQ3_S. The vector kernels read it too.
// Magnitudes are odd, so flipping the bits of 30 gives the code of the opposite value.
var iq3Codes = func() (words [512]uint32) {
	for index, point := range dtype.IQ3SGrid {
		for i := range 4 {
			words[index] |= uint32(15+point>>(4*i)&0xf) << (8 * i)
		}
	}
	return words
}()

// These tables give the code of each nibble of IQ4_NL and IQ4_XS, and of MXFP4.
var (
	iq4Codes = [16]uint8{0, 23, 44, 62, 78, 92, 105, 117, 128, 140, 152, 165, 180, 196, 216, 240}
	fp4Codes = [16]uint8{12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0}
)

// lookUp replaces nibbles by their codes.
func (g *group) lookUp(table *[16]uint8) {
	for i, nibble := range &g.codes {
		g.codes[i] = table[nibble&0xf]
	}
}

// codes is a group's bytes, so that eight are worked on at a time.
type codes [2]uint64

const everyByte = 0x0101010101010101

// field takes the same bits from each of 16 bytes.
func field(src []byte, shift int, mask uint64) codes {
	return codes{
		binary.LittleEndian.Uint64(src) >> shift & (mask * everyByte),
		binary.LittleEndian.Uint64(src[8:]) >> shift & (mask * everyByte),
	}
}

// spread gives each bit a byte of its own.
func spread(bits uint8) uint64 {
	return (uint64(bits)*everyByte&0x8040201008040201 + 0x7f*everyByte) >> 7 & everyByte
}

// set puts high above the nibbles of low, and flips some bits of every code.
func (g *group) set(low, high codes, flip uint64) {
	for i := range low {
		binary.LittleEndian.PutUint64(g.codes[8*i:], (low[i]|high[i]<<4)^flip*everyByte)
	}
}

func half(src []byte) float32 { return float16.Frombits(binary.LittleEndian.Uint16(src)).Float32() }

// widenBlocks is widen for an integral type.
func (t Type) widenBlocks(dst []float32, gap int, src []byte, n int) {
	var buffer [longestBlock / groupValues]group
	for done := 0; done < n; done += longestBlock {
		groups := buffer[:min(longestBlock, n-done)/groupValues]
		t.decode(groups, src[t.Bytes(done):])
		for g := range groups {
			from := &groups[g]
			to := dst[(done+g*groupValues)*gap:]
			for i, code := range &from.codes {
				to[i*gap] = from.scale*float32(code) + from.base
			}
		}
	}
}

// rescaleRows is packRows from an integral type to int8.
func rescaleRows(dst []panelBlock, w *Weights, k, depth int) {
	t := w.Type
	const perBlock = blockValues / groupValues
	var buffer [longestBlock / groupValues]group
	clear(dst[:ceilDiv(depth, blockValues)])
	for r := range w.N {
		for done := 0; done < depth; done += longestBlock {
			groups := buffer[:min(longestBlock, depth-done)/groupValues]
			t.decode(groups, w.from(r, k+done))
			for g := 0; g < len(groups); g += perBlock {
				rescale(&dst[done/blockValues+g/perBlock], r, groups[g:min(g+perBlock, len(groups))], &formats[t])
			}
		}
	}
}

// rescale brings the groups of one int8 block to a common step, without looking at
// the values: the step is the least at which any code would fit in a byte. A code
// then becomes a byte by one multiplication and one addition, in 16 bits of which
// eight are a fraction. The vector kernels give the same bits.
func rescale(dst *panelBlock, lane int, groups []group, f *format) {
	step, spoilt := float32(1e-30), float32(0) // the floor keeps the inverse finite
	for g := range groups {
		first := groups[g].base
		last := groups[g].scale*float32(f.top) + first
		step = max(step, max(first, last)*(1.0/127), min(first, last)*(-1.0/128))
		spoilt += 0 * last
	}
	dst.scales[lane] = step + spoilt
	by := float64(256 / step)
	fixed := func(x float32) uint16 { return uint16(int32(math.RoundToEven(float64(x) * by))) }
	for g := range groups {
		const middle = 128<<8 + 1<<7 // This is the panel's offset, and a half for rounding.
		slope := fixed(groups[g].scale)
		start := middle - slope*uint16(f.zero) // so that zero stays exact
		if f.zero == 0 {
			start += fixed(groups[g].base)
		}
		for i, code := range &groups[g].codes {
			dst.values[g*groupValues/4+i/4][lane][i%4] = uint8((uint16(code)*slope + start) >> 8)
		}
	}
}
