// Command gen writes the amd64 kernels. One description of each kernel serves
// both AVX2 and AVX-512, so the two sets round and reduce in the same order.
package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/sluice/sluice/execute/cpu/internal/kernel/gen/unpack"
)

// panel is the width, in float32 values, of a packed weight panel and of every
// reduction, whatever the width of a register.
const panel = 16

// An isa is a vector instruction set.
type isa struct {
	name  string
	lanes int   // A register holds this many float32 values.
	regs  int   // There are this many vector registers.
	tiles []int // The matrix tiles have these heights.
}

func main() {
	for _, s := range []isa{
		{"AVX2", 8, 16, []int{1, 2, 3, 4, 5, 6}},
		{"AVX512", 16, 32, []int{1, 2, 3, 4, 6, 8, 12}},
	} {
		for _, rows := range s.tiles {
			s.tile(f32, rows)
			s.pagedTiles(f32, rows)
			s.pagedTiles(halves, rows)
			if s.lanes == panel {
				s.tile(bf16, rows)
				s.pagedTiles(bf16, rows)
			} else {
				s.tile(pairs, rows)
			}
		}
		for rows := range int8Height {
			s.tile(int8s, rows+1)
		}
		for _, t := range []string{"F32", "F16", "BF16"} {
			s.pack(t)
			s.direct(t)
		}
		s.pack("Pairs")
		for _, f := range unpack.Formats {
			s.unpack(f, f32)
			if f.Integral() {
				s.unpack(f, int8s)
			}
			if s.lanes == panel {
				s.unpack(f, bf16)
			}
		}
		s.quantizePanel()
		s.peak(f32)
		s.peak(int8s)
		if s.lanes == panel {
			s.direct("Pairs")
			s.roundBF16()
			s.peak(bf16)
		} else {
			s.quantizeRow()
		}
		s.conversions()
		s.arithmetic()
		s.gelu()
		s.decay()
		s.gates()
		s.reductions()
	}
	TEXT("Pause", NOSPLIT, "func()")
	Doc("Pause tells the core that its thread is only waiting, so that another thread on it runs faster.")
	PAUSE()
	RET()
	Generate()
}

// text starts the kernel called name, with the set's name as a suffix.
func (s isa) text(name, params string) {
	TEXT(name+s.name, NOSPLIT, "func"+params)
	Pragma("noescape")
}

// ret ends a kernel, clearing the upper halves so that Go's SSE code pays no
// transition penalty.
func ret() {
	VZEROUPPER()
	RET()
}

// v returns vector register i. Registers are numbered by hand because avo's
// allocator would hand an AVX2 kernel Y16 and up rather than fail.
func (s isa) v(i int) reg.VecPhysical { return s.part(i, s.lanes*4) }

// part returns the low bytes of vector register i.
func (s isa) part(i, bytes int) reg.VecPhysical {
	if i >= s.regs {
		panic(fmt.Sprintf("%s has no register %d", s.name, i))
	}
	spec := map[int]reg.Spec{16: reg.S128, 32: reg.S256, 64: reg.S512}[bytes]
	return reg.Vector.Lookup(reg.Index(i), spec).(reg.VecPhysical)
}

func (s isa) zero(r reg.VecPhysical) { VXORPS(r, r, r) }

// splat fills r with a 32-bit pattern.
func (s isa) splat(bits uint32, r reg.VecPhysical) { VBROADCASTSS(constant(bits), r) }

var constants = map[uint32]Mem{}

func constant(bits uint32) Mem {
	m, ok := constants[bits]
	if !ok {
		m = ConstData(fmt.Sprintf("k%08x", bits), U32(bits))
		constants[bits] = m
	}
	return m
}

func arg(name string) reg.Register { return Load(Param(name), GP64()) }

func copyOf(r reg.Register) reg.Register {
	c := GP64()
	MOVQ(r, c)
	return c
}

// rows addresses n rows that lie stride bytes apart, three to a base register.
type rows struct {
	bases  []reg.Register
	stride reg.Register
}

// newRows takes over first as its first base.
func newRows(first, stride reg.Register, n int) rows {
	r := rows{[]reg.Register{first}, stride}
	for len(r.bases)*3 < n {
		next := GP64()
		LEAQ(Mem{Base: r.bases[len(r.bases)-1], Index: stride, Scale: 2}, next)
		ADDQ(stride, next)
		r.bases = append(r.bases, next)
	}
	return r
}

func (r rows) at(row, offset int) Mem {
	m := Mem{Base: r.bases[row/3], Disp: offset}
	if row%3 > 0 {
		m.Index = r.stride
		m.Scale = uint8(row % 3)
	}
	return m
}

func (r rows) advance(bytes int) {
	for _, b := range r.bases {
		ADDQ(U32(bytes), b)
	}
}

// while runs body for as long as n holds at least step, taking step from it
// each time.
func while(label string, n reg.Register, step int, body func()) {
	CMPQ(n, U32(step))
	JL(LabelRef(label + "Done"))
	Label(label)
	body()
	SUBQ(U32(step), n)
	CMPQ(n, U32(step))
	JGE(LabelRef(label))
	Label(label + "Done")
}

// prefetch asks for the line at ahead and moves on by step bytes.
func prefetch(ahead, step reg.Register) {
	PREFETCHT1(Mem{Base: ahead})
	ADDQ(step, ahead)
}
