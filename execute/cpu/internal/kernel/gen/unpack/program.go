// Package unpack describes, once for every instruction set, how rows of quantised
// weights become a panel. The generators translate its programs step by step.
//
// A program transposes the bytes while they are still packed, when they are
// fewest. From then on a 32-bit lane is a row, so the scales of all rows are worked
// on together, and nothing depends on the number of lanes.
package unpack

import "math"

// A Program has no branches, and unpacks one span of as many rows as there are lanes.
type Program struct {
	Steps []Step
	Slots int // It uses this many of [Slot].
	Lines int // It fills this many of [Line].
}

// Registers is the most that a program uses. Every set has two more, for a step's own needs.
const Registers = 14

// A Value is a vector: one of the five types below.
type Value any

type (
	// A Reg is a register.
	Reg int
	// A Const has the same bits in every lane.
	Const uint32
	// A Table has the same 16 bytes in every four lanes.
	Table [16]byte
	// A Slot is a place in the kernel's frame.
	Slot int
	// A Line is a row of the panel.
	Line int
)

func float(f float32) Const { return Const(math.Float32bits(f)) }

// A Step is an operation and those operands that it needs.
type Step struct {
	Op    Op
	To, A Reg
	B     Value
	N     int
	Quad  Quad
}

// A Quad is four words of every row.
type Quad []Reg

// An Op is something that every set does in a few instructions.
type Op int

// The operations. Those that are only named set To = A op B.
const (
	Transpose Op = iota // Quad = the 16 bytes of each row from byte N on
	// TransposeHalves reads the same bytes, but no lane is a row until [Zip] has had them. In Quad[i],
	// four rows share 16 bytes: half 2i of each, and then half 2i + 1 of each.
	TransposeHalves
	Load  // To = B
	Store // B = A

	ShiftRight // To = A >> N, or A << -N
	And
	Xor
	Merge // To |= A & B
	MulWords
	Grid // To = word A of package kernel's iq3Codes. The registers must differ.

	Byte       // To = byte N of A, as a float32
	SignedByte // To = signed byte N of A, as a float32
	Half       // To = the F16 that is half N of A, as a float32
	Add
	Mul
	Div
	Max
	Min
	MulAdd // To += A × B, fused
	Affine // To = To × A + B, where the product is exact
	Pair   // To = A and B, rounded to BF16

	// These work on both 16-bit halves of a lane.
	LowHalf   // To = the low half of A
	OddBytes  // To = A >> 8
	HighBytes // To = To & 0xff00 | A >> 8
	AddHalves
	MulHalves

	// These work on every byte.
	Lookup // To = byte A % 16 of table B, or 0 if A is 128 or more
	MaxBytes
	Zip // To = A's and B's bytes in turn: the first eight of each 16, or if N is 1 the others
)

// A builder writes a program, and lends it registers.
type builder struct {
	Program
	spare []Reg
}

func (b *builder) take() Reg {
	r := b.spare[0]
	b.spare = b.spare[1:]
	return r
}

func (b *builder) free(r ...Reg) { b.spare = append(b.spare, r...) }

func (b *builder) do(op Op, to, a Reg, with Value) {
	b.Steps = append(b.Steps, Step{Op: op, To: to, A: a, B: with})
}

func (b *builder) doN(op Op, to, a Reg, n int) {
	b.Steps = append(b.Steps, Step{Op: op, To: to, A: a, N: n})
}

// convert is doN into a register that it takes.
func (b *builder) convert(op Op, from Reg, n int) Reg {
	to := b.take()
	b.doN(op, to, from, n)
	return to
}

func (b *builder) zip(low, high Reg, n int) Reg {
	to := b.take()
	b.Steps = append(b.Steps, Step{Op: Zip, To: to, A: low, B: high, N: n})
	return to
}

func (b *builder) transpose(offset int) Quad { return b.quad(Transpose, offset) }

func (b *builder) quad(op Op, offset int) Quad {
	q := Quad{b.take(), b.take(), b.take(), b.take()}
	b.Steps = append(b.Steps, Step{Op: op, N: offset, Quad: q})
	return q
}

func (b *builder) load(from Value) Reg {
	to := b.take()
	b.do(Load, to, to, from)
	return to
}

// store also frees the register.
func (b *builder) store(to Value, from Reg) {
	b.do(Store, from, from, to)
	b.free(from)
}

// field sets to = from >> shift & mask, if op is And, or merges that into it.
func (b *builder) field(op Op, to, from Reg, shift int, mask Const) {
	if shift != 0 {
		from = b.convert(ShiftRight, from, shift)
		defer b.free(from)
	}
	b.do(op, to, from, mask)
}
