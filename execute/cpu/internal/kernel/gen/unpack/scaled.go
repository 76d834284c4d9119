package unpack

import "math"

// The formats in this file have a plane of scales. The caller leaves the scales of each
// run of columns in the panel, in the line that the run's first column will take.
//
// They put each float32 together from two bytes, since a conversion is slower.

func readFP4(u *unpacker) {
	u.scaledNibbles([16]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6})
}

func readInt4(u *unpacker) {
	u.scaledNibbles([16]float32{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7})
}

// scaledNibbles looks up both bytes of each nibble's value as a BF16, which must hold it exactly.
func (u *unpacker) scaledNibbles(values [16]float32) {
	var lower, upper Table
	for i, x := range values {
		lower[i], upper[i] = byte(math.Float32bits(x)>>16), byte(math.Float32bits(x)>>24)
	}
	for first := 0; first < u.Values; first += u.run {
		scale := u.load(u.line(first))
		for i, packed := range u.quad(TransposeHalves, first/2) {
			var words [2][2]Reg // A word has the values of one nibble of two bytes.
			for nibble := range 2 {
				low, high := u.take(), u.take()
				u.field(And, low, packed, 4*nibble, 0xf*everyByte)
				u.do(Lookup, high, low, upper)
				u.do(Lookup, low, low, lower)
				words[0][nibble], words[1][nibble] = u.zip(low, high, 0), u.zip(low, high, 1)
				u.free(low, high)
			}
			u.free(packed)
			for half, w := range words {
				column := first + 8*i + 4*half
				u.putScaled(column, u.convert(ShiftRight, w[0], -16), u.convert(ShiftRight, w[1], -16), scale)
				u.do(And, w[0], w[0], Const(0xffff0000))
				u.do(And, w[1], w[1], Const(0xffff0000))
				u.putScaled(column+2, w[0], w[1], scale)
			}
		}
		u.free(scale)
	}
}

// fp8Bias is added to the exponent of a code of FP8, which makes room below it for the subnormal
// codes: processors multiply subnormal floats slowly, and Intel's a hundred times more so.
// With this bias the magnitudes below 16 are also the only ones that Lookup finds.
const fp8Bias = 14

// readFP8 makes a float of each code that has the opposite sign and is 2^106 times too small,
// and makes up for both in the scale. That must therefore be less than 2^22.
func readFP8(u *unpacker) {
	var positive, normalise Table
	for code := range 16 {
		positive[code] = 1 << 3 // Beside a magnitude, this is where the sign belongs.
		if code < 8 {
			bits := math.Float32bits(float32(math.Ldexp(float64(code), fp8Bias-127-2)))
			normalise[code] = byte(code+fp8Bias<<3) ^ byte(bits>>20)
		}
	}
	signs, subnormals, largest := u.load(positive), u.load(normalise), u.load(Const(0))
	bias, magnitude := u.load(Const(fp8Bias<<3*everyByte)), u.load(Const(0x7f*everyByte))
	for first := 0; first < u.Values; first += u.run {
		scale := u.load(u.line(first))
		u.do(Mul, scale, scale, float(-0x1p106))
		for column := first; column < first+u.run; column += groupValues {
			for i, codes := range u.quad(TransposeHalves, column) {
				x, change := u.take(), u.take()
				u.do(And, x, codes, magnitude)
				u.do(MaxBytes, largest, largest, x)
				u.do(AddHalves, x, x, bias)
				u.do(Lookup, change, x, subnormals)
				u.do(Xor, x, x, change)
				u.do(Lookup, codes, codes, signs)
				u.free(change)
				for half := range 2 {
					odd := u.zip(x, codes, half)
					even := u.convert(ShiftRight, odd, -20)
					u.do(MulHalves, odd, odd, Const(1<<20)) // This shifts the upper half, and clears the lower.
					u.putScaled(column+4*i+2*half, even, odd, scale)
				}
				u.free(x, codes)
			}
		}
		u.free(scale)
	}
	u.spoilRowsWithNaN(largest)
}

// spoilRowsWithNaN makes a NaN of the span's last value in each row that has had FP8's code for
// one. A product is then what it would be with the NaN in its own column, at far less cost.
func (u *unpacker) spoilRowsWithNaN(largestMagnitudes Reg) {
	var full Table
	for i := range full {
		full[i] = 0xff
	}
	// Only the greatest magnitude, which is that code's, becomes 128 and finds nothing.
	found := largestMagnitudes
	u.do(AddHalves, found, found, Const(everyByte))
	u.do(Lookup, found, found, full)
	u.do(Xor, found, found, Const(0xff*everyByte))
	last := u.load(u.line(u.Values - 1))
	for half := range 2 {
		rows := u.zip(found, found, half)
		u.field(Merge, last, rows, 0, 0xffff0000)
		u.field(Merge, last, rows, -16, 0xffff0000)
	}
	u.store(u.line(u.Values-1), last)
}

func (u *unpacker) putScaled(column int, x, y, scale Reg) {
	u.do(Mul, x, x, scale)
	u.do(Mul, y, y, scale)
	u.putPair(column, x, y)
}
