package unpack

// An Operand is the type of a panel, as it appears in the kernels' names.
type Operand string

// The operand types.
const (
	Float32 Operand = ""
	BF16    Operand = "BF16"
	Int8    Operand = "Int8"
)

const (
	// groupValues codes, four to a word, are put at a time.
	groupValues = 16
	// The layout of int8 is described in package kernel's int8.go.
	blockValues = 64
	blockWords  = blockValues / 4
	// middle is an int8 panel's offset and a half for rounding, with eight bits of fraction.
	middle = 128<<8 + 1<<7

	bothHalves = 0x00010001
)

// An unpacker turns the codes, scales and bases that a format reads into a panel.
type unpacker struct {
	builder
	Format
	operand Operand
}

// To returns the program that makes a panel of the given type.
func (f Format) To(o Operand) Program {
	u := &unpacker{Format: f, operand: o}
	for r := range Reg(Registers) {
		u.free(r)
	}
	u.Slots = 2 * f.Values / f.run
	u.Lines = map[Operand]int{Float32: f.Values, BF16: f.Values / 2, Int8: f.Values / blockValues * (blockWords + 1)}[o]
	f.read(u)
	return u.Program
}

func (u *unpacker) scale(run int) Slot { return Slot(2 * run) }
func (u *unpacker) base(run int) Slot  { return Slot(2*run + 1) }

// prepare does nothing for floats. For int8 it stores each block's step, and replaces
// scales and bases by 16-bit slopes and starts, as package kernel's rescale does.
func (u *unpacker) prepare() {
	if u.operand != Int8 {
		return
	}
	runs := blockValues / u.run
	for block := range u.Values / blockValues {
		step := u.chooseStep(block)
		by := u.load(float(256))
		u.do(Div, by, by, step)
		fix := func(slot Slot, plus float32) {
			x := u.load(float(3<<22 + plus)) // adding this leaves an integer in the low bits
			u.do(MulAdd, x, by, slot)
			u.do(LowHalf, x, x, nil)
			u.store(slot, x)
		}
		for run := block * runs; run < (block+1)*runs; run++ {
			fix(u.scale(run), 0)
			if u.zero == 0 {
				fix(u.base(run), middle)
			}
		}
		u.free(step, by)
	}
}

// chooseStep stores and returns the scale of an int8 block.
func (u *unpacker) chooseStep(block int) Reg {
	high, low, spoilt := u.take(), u.take(), u.take()
	runs := blockValues / u.run
	for i := range runs {
		run := block*runs + i
		x := u.load(u.scale(run))
		ends := []Value{x}
		if u.zero == 0 {
			u.do(Mul, x, x, float(float32(u.top)))
			u.do(Add, x, x, u.base(run))
			ends = append(ends, u.base(run))
		}
		if i == 0 {
			u.do(Load, high, high, x)
			u.do(Load, low, low, x)
			u.do(Mul, spoilt, x, float(0))
			ends = ends[1:]
		} else if u.Values == blockValues { // a second short block, whose scale may be spoilt alone
			u.do(MulAdd, spoilt, x, float(0))
		}
		for _, end := range ends {
			u.do(Max, high, high, end)
			u.do(Min, low, low, end)
		}
		u.free(x)
	}
	up, down := float32(1.0/127), float32(-1.0/128)
	// Without bases, high and low are scales.
	switch zero := float32(u.zero); {
	case u.top == 2*u.zero: // The codes reach equally far on both sides.
		u.do(Mul, high, high, float(zero))
		u.do(Mul, low, low, float(zero))
		down = -up
	case zero > 0: // Code 0 is the farthest from zero.
		up, down = -zero*down, -zero*up
	}
	u.do(Mul, high, high, float(up))
	u.do(Mul, low, low, float(down))
	u.do(Max, high, high, low)
	u.do(Max, high, high, float(1e-30))
	u.do(Add, spoilt, spoilt, high)
	u.store(Line(block*(blockWords+1)+blockWords), spoilt)
	u.free(low)
	return high
}

// put stores a group in the panel. get must set a register to one word of its codes.
func (u *unpacker) put(group int, get func(word int, to Reg)) {
	run := group * groupValues / u.run
	scale := u.load(u.scale(run))
	base := u.take()
	switch {
	case u.zero == 0:
		u.do(Load, base, base, u.base(run))
	case u.operand == Int8:
		u.do(MulHalves, base, scale, Const(uint16(-u.zero))*bothHalves)
		u.do(AddHalves, base, base, Const(middle*bothHalves))
	default:
		u.do(Mul, base, scale, float(float32(-u.zero)))
	}
	for i := range groupValues / 4 {
		codes := u.take()
		word := group*groupValues/4 + i
		get(i, codes)
		if u.operand == Int8 {
			u.putBytes(Line(word+word/blockWords), codes, scale, base)
		} else {
			u.putFloats(4*word, codes, scale, base)
		}
		u.free(codes)
	}
	u.free(scale, base)
}

func (u *unpacker) putBytes(to Line, codes, slope, start Reg) {
	even, odd := u.take(), u.take()
	u.do(And, even, codes, Const(0xff*bothHalves))
	u.do(OddBytes, odd, codes, nil)
	for _, x := range []Reg{even, odd} {
		u.do(MulHalves, x, x, slope)
		u.do(AddHalves, x, x, start)
	}
	u.do(HighBytes, odd, even, nil)
	u.store(to, odd)
	u.free(even)
}

func (u *unpacker) putFloats(column int, codes, scale, base Reg) {
	for i := 0; i < 4; i += 2 {
		x, y := u.convert(Byte, codes, i), u.convert(Byte, codes, i+1)
		u.do(Affine, x, scale, base)
		u.do(Affine, y, scale, base)
		u.putPair(column+i, x, y)
	}
}

// putPair stores an even column and the next, and frees their registers.
func (u *unpacker) putPair(column int, x, y Reg) {
	if u.operand == BF16 {
		u.do(Pair, x, x, y)
		u.store(u.line(column), x)
		u.free(y)
	} else {
		u.store(u.line(column), x)
		u.store(u.line(column+1), y)
	}
}

// line is the row of a panel of floats that holds a column.
func (u *unpacker) line(column int) Line { return Line(column * u.Lines / u.Values) }
