package unpack

// A Format is one of ggml's block layouts, which package kernel's quantised.go
// describes. It is read a span at a time: a block, or two if they are short.
type Format struct {
	Name          string
	Values, Bytes int // These are the sizes of a span.
	run           int // This many values share a scale.
	zero, top     int // These are the code of zero (0 if there are bases), and the largest code.
	// read stores every scale and base, calls unpacker.prepare, and puts every code.
	read func(u *unpacker)
}

// Formats has the names of package kernel's types.
var Formats = []Format{
	{"Q80", 64, 2 * 34, 32, 128, 255, readQ80},
	{"Q40", 64, 2 * 18, 32, 8, 15, readQ40},
	{"Q50", 64, 2 * 22, 32, 16, 31, readQ50},
	{"Q4K", 256, 144, 32, 0, 15, readWithMinima},
	{"Q5K", 256, 176, 32, 0, 31, readWithMinima},
	{"Q6K", 256, 210, 16, 32, 63, readQ6K},
}

const everyByte = 0x01010101

// shortHeads prepares the scales of a span's two blocks, and returns the first two words of each.
func (u *unpacker) shortHeads() (words []Reg) {
	for block := range 2 {
		head := u.transpose(block * u.Bytes / 2)
		u.store(u.scale(block), u.convert(Half, head[0], 0))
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

func readQ40(u *unpacker) {
	u.free(u.shortHeads()...)
	for block := range 2 {
		u.nibbles(block*18+2, 2*block, 1, nil)
	}
}

func readQ50(u *unpacker) {
	fifth := u.shortHeads() // each has one group's bits
	for block := range 2 {
		u.nibbles(block*22+6, 2*block, 1, func(group, word int, to Reg) {
			bits := u.take()
			u.field(And, bits, fifth[group], (1-group%2)*16+4*word, 0xf)
			u.do(MulWords, bits, bits, Const(1<<4|1<<11|1<<18|1<<25)) // bit i lands on bit 4 of byte i
			u.field(Merge, to, bits, 0, 0x10*everyByte)
			u.free(bits)
		})
	}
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
		var upper func(group, word int, to Reg)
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

// nibbles puts the low nibbles of 16 bytes as one group, and the high ones as a
// group some way after it. upper, if there is one, adds further bits to their codes.
func (u *unpacker) nibbles(offset, first, apart int, upper func(group, word int, to Reg)) {
	packed := u.transpose(offset)
	for high := range 2 {
		group := first + high*apart
		u.put(group, func(word int, to Reg) {
			u.field(And, to, packed[word], 4*high, 0xf*everyByte)
			if upper != nil {
				upper(group, word, to)
			}
		})
	}
	u.free(packed...)
}
