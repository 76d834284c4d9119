package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// tile writes the matrix kernel for height rows of a. Each output has one
// accumulator, fed in order of k, so no choice of tile or block moves a bit.
// k counts 32-bit words of a, or for int8 its blocks.
func (s isa) tile(o operand, height int) {
	s.text(fmt.Sprint("tile", height, string(o)),
		"(a *float32, lda int, b *float32, ldb, panelStride int, c *float32, ldc, k, panels int, add bool, "+
			"ahead uintptr, step int)")
	t := tiler{
		isa:     s,
		operand: o,
		height:  height,
		ahead:   arg("ahead"),
		step:    arg("step"),
		left:    arg("panels"),
		done:    GP64(),
	}
	XORQ(t.done, t.done)
	// Two panels at a time where the accumulators, and the operands they share, fit.
	sweep, vectors := t.sweep, 2*panel/s.lanes
	wide := height*vectors+min(height, vectors)+1 <= s.regs
	if o == int8s {
		sweep = t.sweepBlocks
		wide = s.lanes == panel
	}
	if wide {
		sweep("wide", 2)
	}
	sweep("narrow", 1)
	ret()
}

type tiler struct {
	isa
	operand     operand
	height      int
	ahead, step reg.Register
	left, done  reg.Register // These count panels.
}

func (t tiler) vectors(panels int) int { return panels * panel / t.lanes }

// sweep computes the tile across the given number of panels at a time.
func (t tiler) sweep(label string, panels int) {
	n := t.vectors(panels)
	while(label, t.left, panels, func() {
		t.start(label, n, func(acc reg.VecPhysical) reg.VecPhysical { return acc })

		stride := arg("panelStride")
		b := copyOf(t.done)
		IMULQ(stride, b)
		ADDQ(arg("b"), b)
		a := newRows(arg("a"), arg("lda"), t.height)
		ldb := arg("ldb")
		k := arg("k")
		steps := func(count int) {
			for i := range count {
				if i%2 == 1 || t.operand == halves && n*t.lanes > panel {
					prefetch(t.ahead, t.step)
				}
				t.multiply(n, a, i*4, b, stride)
				ADDQ(ldb, b)
			}
			a.advance(count * 4)
		}
		while(label+"Four", k, 4, func() { steps(4) })
		while(label+"One", k, 1, func() { steps(1) })

		t.outputs(n, func(m Mem, acc reg.VecPhysical) { VMOVUPS(acc, m) })
		ADDQ(U32(panels), t.done)
	})
}

// start sets the register that sums each accumulator's output to what c holds if the
// tile adds, and otherwise to zero.
func (t tiler) start(label string, vectors int, sum func(acc reg.VecPhysical) reg.VecPhysical) {
	add := Load(Param("add"), GP8())
	TESTB(add, add)
	JZ(LabelRef(label + "Zero"))
	t.outputs(vectors, func(m Mem, acc reg.VecPhysical) { VMOVUPS(m, sum(acc)) })
	JMP(LabelRef(label + "Start"))
	Label(label + "Zero")
	for i := range t.height * vectors {
		t.zero(sum(t.v(i)))
	}
	Label(label + "Start")
}

// outputs visits each accumulator with its place in c.
func (t tiler) outputs(vectors int, visit func(Mem, reg.VecPhysical)) {
	c := copyOf(t.done)
	SHLQ(U8(6), c) // A panel is 64 bytes wide.
	ADDQ(arg("c"), c)
	ldc := arg("ldc")
	for r := range t.height {
		for j := range vectors {
			visit(Mem{Base: c, Disp: j * t.lanes * 4}, t.v(r*vectors+j))
		}
		ADDQ(ldc, c)
	}
}

// multiply adds one column of a times one row of b to the accumulators. The
// shorter side stays in registers while the longer passes through the rest.
func (t tiler) multiply(vectors int, a rows, offset int, b, panelStride reg.Register) {
	loadA := func(r int, to reg.VecPhysical) { VBROADCASTSS(a.at(r, offset), to) }
	loadB := func(j int, to reg.VecPhysical) {
		m := Mem{Base: b, Disp: j * t.lanes % panel * 4}
		if j*t.lanes >= panel {
			m.Index, m.Scale = panelStride, 1
		}
		if t.operand == halves {
			m.Disp /= 2
			VCVTPH2PS(m, to)
			return
		}
		VMOVUPS(m, to)
		// A tall tile's b comes from L2, faster than the hardware fetches it.
		if t.height >= 8 {
			m.Disp += 8 * panel * 4
			PREFETCHT0(m)
		}
	}
	held := vectors
	hold := loadB
	passed := t.height
	pass := loadA
	acc := func(h, p int) int { return p*vectors + h }
	if t.height < vectors {
		held = t.height
		hold = loadA
		passed = vectors
		pass = loadB
		acc = func(h, p int) int { return h*vectors + p }
	}
	first := t.height * vectors
	for h := range held {
		hold(h, t.v(first+h))
	}
	for p := range passed {
		through := t.v(first + held + p%(t.regs-first-held))
		// A broadcast inside the multiply saves an issue slot, which a core shared
		// between two threads is short of. With an index register it would not.
		if t.operand == f32 && t.height >= 8 && a.at(p, offset).Index == nil {
			for h := range held {
				VFMADD231PS_BCST(a.at(p, offset), t.v(first+h), t.v(acc(h, p)))
			}
			continue
		}
		pass(p, through)
		for h := range held {
			t.operand.multiplyAdd(through, t.v(first+h), t.v(acc(h, p)))
		}
	}
}
