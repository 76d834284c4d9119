package unpack

// A Format is one of the layouts that package kernel's quantised.go and scaled.go
// describe. It is read a span at a time: a block, or 64 values if blocks are shorter.
type Format struct {
	Name          string
	Values, Bytes int // These are the sizes of a span.
	run           int // This many values share a scale.
	zero, top     int // These are the code of zero (0 if there are bases), and the largest code.
	// read fills a span of the panel. For an integral format it stores every scale and base, calls
	// unpacker.prepare, and puts every code.
	read func(u *unpacker)
}

// Formats has the names of package kernel's types.
var Formats = []Format{
	{"Q80", 64, 2 * 34, 32, 128, 255, readQ80},
	{"Q40", 64, 2 * 18, 32, 8, 15, readQ4},
	{"Q50", 64, 2 * 22, 32, 16, 31, readQ5},
	{"Q4K", 256, 144, 32, 0, 15, readWithMinima},
	{"Q5K", 256, 176, 32, 0, 31, readWithMinima},
	{"Q6K", 256, 210, 16, 32, 63, readQ6K},
	{"Q41", 64, 2 * 20, 32, 0, 15, readQ4},
	{"Q51", 64, 2 * 24, 32, 0, 31, readQ5},
	{"Q2K", 256, 84, 16, 0, 3, readQ2K},
	{"Q3K", 256, 110, 16, 4, 7, readQ3K},
	{"IQ4NL", 64, 2 * 18, 32, 127, 254, readIQ4NL},
	{"IQ4XS", 256, 136, 32, 127, 254, readIQ4XS},
	{"IQ3S", 256, 110, 32, 15, 30, readIQ3S},
	{"MXFP4", 64, 2 * 17, 32, 12, 24, readMXFP4},
	{"FP8", 64, 64, 32, 0, 0, readFP8},
	{"FP4", 64, 32, 32, 0, 0, readFP4},
	{"Int4", 64, 32, 32, 0, 0, readInt4},
}

// Integral reports whether f's codes are integers, from which an [Int8] panel can be made.
func (f Format) Integral() bool { return f.top > 0 }

// These tables give the code of each nibble of IQ4_NL and IQ4_XS, and of MXFP4.
var (
	iq4Codes = Table{0, 23, 44, 62, 78, 92, 105, 117, 128, 140, 152, 165, 180, 196, 216, 240}
	fp4Codes = Table{12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0}
)

const everyByte = 0x01010101

// shortHeads prepares the scales and bases of a span's two blocks, and returns the first two words of each.
func (u *unpacker) shortHeads() (words []Reg) {
	for block := range 2 {
		head := u.transpose(block * u.Bytes / 2)
		u.store(u.scale(block), u.convert(Half, head[0], 0))
		if u.zero == 0 {
			u.store(u.base(block), u.convert(Half, head[0], 1))
		}
		words = append(words, head[:2]...)
		u.free(head[2:]...)
	}
	u.prepare()
	return words
}

func readQ80(u *unpacker) {
	u.free(u.shortHeads()...)
	for group := range 4 {
		signed := u.transpose(group/2*34 + 2 + group%2*groupValues)
		u.put(group, func(word int, to Reg) { u.do(Xor, to, signed[word], Const(0x80*everyByte)) })
		u.free(signed...)
	}
}

func readQ4(u *unpacker) {
	u.free(u.shortHeads()...)
	u.shortNibbles(nil)
}

func readQ5(u *unpacker) {
	heads := u.shortHeads()
	u.shortNibbles(func(group, word int, to Reg) {
		at := 8*(u.Bytes/2-20) + group%2*groupValues // The fifth bits are the four bytes before the nibbles.
		bits := u.take()
		u.field(And, bits, heads[group/2*2+at/32], at%32+4*word, 0xf)
		u.do(MulWords, bits, bits, Const(1<<4|1<<11|1<<18|1<<25)) // bit i lands on bit 4 of byte i
		u.field(Merge, to, bits, 0, 0x10*everyByte)
		u.free(bits)
	})
}

func readWithMinima(u *unpacker) {
	head, multiples := u.transpose(0), u.take()
	for which, slot := range []func(int) Slot{u.scale, u.base} {
		unit := u.convert(Half, head[0], which)
		if which == 1 {
			u.do(Xor, unit, unit, Const(1<<31)) // a minimum is subtracted
		}
		for run := range 8 {
			switch run {
			case 0:
				u.field(And, multiples, head[1+which], 0, 0x3f*everyByte)
			case 4:
				u.field(And, multiples, head[3], 4*which, 0xf*everyByte)
				u.field(Merge, multiples, head[1+which], 2, 0x30*everyByte)
			}
			x := u.convert(Byte, multiples, run%4)
			u.do(Mul, x, x, unit)
			u.store(slot(run), x)
		}
		u.free(unit)
	}
	u.free(append(head, multiples)...)
	u.prepare()
	for side := range 2 {
		var fifth Quad
		var upper finisher
		if u.top > 15 {
			fifth = u.transpose(16 + side*groupValues)
			upper = func(group, word int, to Reg) { u.field(Merge, to, fifth[word], group/2-4, 0x10*everyByte) }
		}
		for pair := range 4 {
			u.nibbles(u.Bytes-128+32*pair+side*groupValues, 4*pair+side, 2, upper)
		}
		u.free(fifth...)
	}
}

func readQ6K(u *unpacker) {
	tail, multiples := u.transpose(u.Bytes-16), u.transpose(192)
	unit := u.convert(Half, tail[3], 1)
	for run := range 16 {
		x := u.convert(SignedByte, multiples[run/4], run%4)
		u.do(Mul, x, x, unit)
		u.store(u.scale(run), x)
	}
	u.free(tail...)
	u.free(append(multiples, unit)...)
	u.prepare()
	for four := range 2 {
		for side := range 2 {
			pairs := u.transpose(128 + 32*four + side*groupValues)
			for i := range 2 {
				u.nibbles(64*four+32*i+side*groupValues, 8*four+2*i+side, 4, func(group, word int, to Reg) {
					u.field(Merge, to, pairs[word], group/2%4*2-4, 0x30*everyByte)
				})
			}
			u.free(pairs...)
		}
	}
}

func readQ2K(u *unpacker) {
	tail, multiples := u.transpose(u.Bytes-16), u.transpose(0)
	for which, slot := range []func(int) Slot{u.scale, u.base} {
		unit, nibbles := u.convert(Half, tail[3], which), u.take()
		if which == 1 {
			u.do(Xor, unit, unit, Const(1<<31)) // A minimum is subtracted.
		}
		for run := range 16 {
			if run%4 == 0 {
				u.field(And, nibbles, multiples[run/4], 4*which, 0xf*everyByte)
			}
			x := u.convert(Byte, nibbles, run%4)
			u.do(Mul, x, x, unit)
			u.store(slot(run), x)
		}
		u.free(unit, nibbles)
	}
	u.free(append(tail, multiples...)...)
	u.prepare()
	for side := range 2 {
		u.bitPairs(16, side, nil)
	}
}

func readQ3K(u *unpacker) {
	tail, packed := u.transpose(u.Bytes-16), u.transpose(92) // The multiples are its last three words.
	unit, multiples := u.convert(Half, tail[3], 1), u.take()
	for run := range 16 {
		if four := run / 4; run%4 == 0 {
			u.field(And, multiples, packed[1+four%2], four/2*4, 0xf*everyByte)
			u.field(Merge, multiples, packed[3], 2*four-4, 0x30*everyByte)
		}
		u.storeMultiple(run, u.convert(Byte, multiples, run%4), unit)
	}
	u.free(append(tail, packed...)...)
	u.free(unit, multiples)
	u.prepare()
	for side := range 2 {
		third := u.transpose(side * groupValues)
		u.bitPairs(32, side, func(group, word int, to Reg) { u.field(Merge, to, third[word], group/2-2, 4*everyByte) })
		u.free(third...)
	}
}

func readIQ4NL(u *unpacker) {
	u.free(u.shortHeads()...)
	u.shortNibbles(u.lookUp(iq4Codes))
}

func readIQ4XS(u *unpacker) {
	head := u.transpose(0)
	unit := u.convert(Half, head[0], 0)
	for run := range 8 {
		x := u.take()
		u.field(And, x, head[1], 4*run, 0xf)
		u.field(Merge, x, head[0], 16+2*run-4, 0x30)
		u.doN(Byte, x, x, 0)
		u.storeMultiple(run, x, unit)
	}
	u.free(append(head, unit)...)
	u.prepare()
	for run := range 8 {
		u.nibbles(8+16*run, 2*run, 1, u.lookUp(iq4Codes))
	}
}

func readIQ3S(u *unpacker) {
	head, tail := u.transpose(0), u.transpose(u.Bytes-16)
	unit := u.convert(Half, head[0], 0)
	for run := range 8 {
		x := u.take()
		u.field(And, x, tail[3], 4*run-1, 0xf<<1)
		u.doN(Byte, x, x, 0)
		u.do(Add, x, x, float(1))
		u.do(Mul, x, x, unit)
		u.store(u.scale(run), x)
	}
	u.free(append(head, tail...)...)
	u.free(unit)
	u.prepare()
	for quarter := range 4 {
		ninth, signs := u.transpose(66+2*quarter), u.transpose(66+8*quarter)
		u.free(ninth[1], ninth[2], ninth[3], signs[0], signs[1])
		for i, indices := range u.transpose(2 + 16*quarter) {
			u.put(4*quarter+i, func(word int, to Reg) {
				x := u.take()
				u.field(And, x, indices, 8*word, 0xff)
				u.field(Merge, x, ninth[0], 4*i+word-8, 1<<8)
				u.do(Grid, to, x, nil)
				u.field(And, x, signs[2+i/2], i%2*16+4*word, 0xf)
				u.do(MulWords, x, x, Const(1|1<<7|1<<14|1<<21)) // Bit i lands on bit 0 of byte i.
				u.do(And, x, x, Const(everyByte))
				u.do(MulHalves, x, x, Const(30*bothHalves))
				u.do(Xor, to, to, x)
				u.free(x)
			})
			u.free(indices)
		}
		u.free(ninth[0], signs[2], signs[3])
	}
}

func readMXFP4(u *unpacker) {
	for block := range 2 {
		head, scale := u.transpose(block*17), u.take()
		u.field(And, scale, head[0], -23, 0xff<<23)
		u.do(Max, scale, scale, float(0x1p-127)) // The least exponent does not stand for zero.
		u.do(Mul, scale, scale, float(0.5))      // The codes count halves.
		u.store(u.scale(block), scale)
		u.free(head...)
	}
	u.prepare()
	u.shortNibbles(u.lookUp(fp4Codes))
}

// storeMultiple sets a run's scale from a multiple of unit that is stored 32 too great.
func (u *unpacker) storeMultiple(run int, multiple, unit Reg) {
	u.do(Add, multiple, multiple, float(-32))
	u.do(Mul, multiple, multiple, unit)
	u.store(u.scale(run), multiple)
}

// A finisher completes one word of a group's codes, whose low bits are in a register.
type finisher func(group, word int, to Reg)

func (u *unpacker) lookUp(codes Table) finisher {
	return func(_, _ int, to Reg) { u.do(Lookup, to, to, codes) }
}

// shortNibbles puts the nibbles with which each of a span's two blocks ends.
func (u *unpacker) shortNibbles(finish finisher) {
	for block := range 2 {
		u.nibbles((block+1)*u.Bytes/2-groupValues, 2*block, 1, finish)
	}
}

// bitPairs puts the even or the odd groups of Q2_K or Q3_K, whose bit pairs start at offset.
func (u *unpacker) bitPairs(offset, side int, finish finisher) {
	for four := range 2 {
		u.fields(2, offset+32*four+side*groupValues, 8*four+side, 2, finish)
	}
}

// nibbles is fields of four bits.
func (u *unpacker) nibbles(offset, first, apart int, finish finisher) {
	u.fields(4, offset, first, apart, finish)
}

// fields puts the lowest bits of 16 bytes as one group, the next as a group some way
// after it, and so on. finish may be nil.
func (u *unpacker) fields(bits, offset, first, apart int, finish finisher) {
	packed := u.transpose(offset)
	for i := range 8 / bits {
		group := first + i*apart
		u.put(group, func(word int, to Reg) {
			u.field(And, to, packed[word], bits*i, (1<<bits-1)*everyByte)
			if finish != nil {
				finish(group, word, to)
			}
		})
	}
	u.free(packed...)
}
