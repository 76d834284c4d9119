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
	t := s.tiler(o, height)
	t.ahead = arg("ahead")
	t.step = arg("step")
	switch {
	case o != int8s:
		t.sweeps(t.sweep)
	case s.lanes == panel:
		t.sweepBlocks("wide", 2)
		t.sweepBlocks("narrow", 1)
	default:
		t.blocksAVX2()
	}
	ret()
}

type tiler struct {
	isa
	operand     operand
	height      int
	ahead, step reg.Register
	left, done  reg.Register // These count panels.
}

func (s isa) tiler(o operand, height int) tiler {
	t := tiler{isa: s, operand: o, height: height, left: arg("panels"), done: GP64()}
	XORQ(t.done, t.done)
	return t
}

func (t tiler) vectors(panels int) int { return panels * panel / t.lanes }

// spare is the number of registers that are left beside the accumulators and the operands that they share.
func (t tiler) spare(vectors int) int { return t.regs - t.height*vectors - min(t.height, vectors) }

// sweeps takes two panels at a time where the registers allow it, and then one.
func (t tiler) sweeps(sweep func(label string, panels int)) {
	if t.spare(t.vectors(2)) > 0 {
		sweep("wide", 2)
	}
	sweep("narrow", 1)
}

// sweep computes the tile across the given number of panels at a time.
func (t tiler) sweep(label string, panels int) {
	n := t.vectors(panels)
	if t.holdsMask(n) {
		t.splat(highHalf, t.v(t.regs-1))
	}
	while(label, t.left, panels, func() {
		t.start(label, n, accumulator)
		stride := arg("panelStride")
		b := copyOf(t.done)
		IMULQ(stride, b)
		ADDQ(arg("b"), b)
		a := newRows(arg("a"), arg("lda"), t.height)
		ldb := arg("ldb")
		k := arg("k")
		if t.height == t.tiles[len(t.tiles)-1] {
			t.lines(label, n, a, b, stride, ldb, k)
		}
		counts := []int{4, 1}
		if t.operand == pairs {
			counts = []int{4, 2, 1} // Only the last step may leave a pair unfinished.
		}
		for _, count := range counts {
			while(fmt.Sprint(label, count), k, count, func() {
				for i := range count {
					if i%2 == 1 {
						prefetch(t.ahead, t.step)
					}
					t.multiply(n, a, i, Mem{Base: b}, stride)
					if t.operand != pairs || i%2 == 1 {
						ADDQ(ldb, b)
					}
				}
				a.advance(count * 4)
			})
		}
		t.finish(n, panels)
	})
}

// lines is the tallest tile's main loop, which takes a cache line of each row of a at a time. It does
// little but load and multiply, since a core that two threads share is short of issue slots. So it needs
// b to be a packed panel, and is passed over if the prefetches must come often.
//
// It also asks for the same line of each row of the next tile. With few panels, a is read too
// fast and in too short runs for the hardware to fetch it in time.
func (t tiler) lines(label string, vectors int, a rows, b, panelStride, ldb, k reg.Register) {
	const stepsPerFetch = 8
	skip := LabelRef(label + "LineDone")
	CMPQ(ldb, U8(line))
	JNE(skip)
	CMPQ(t.step, U8(line/(stepsPerFetch/2)))
	JG(skip)
	t.outputs(vectors, func(m Mem, _ reg.VecPhysical) {
		if m.Disp%line == 0 {
			PREFETCHT0(m)
		}
	})
	stepsPerRow := 1
	if t.operand == pairs {
		stepsPerRow = 2
	}
	while(label+"Line", k, panel, func() {
		next := GP64()
		LEAQ(a.at(t.height-1, 0), next)
		for i := range panel {
			if i < t.height && i%2 == 0 {
				PREFETCHT1(Mem{Base: next, Index: a.stride, Scale: 1})
			} else if i < t.height {
				LEAQ(Mem{Base: next, Index: a.stride, Scale: 2}, next)
				PREFETCHT1(Mem{Base: next})
			}
			if i%stepsPerFetch == stepsPerFetch-1 {
				PREFETCHT1(Mem{Base: t.ahead})
				LEAQ(Mem{Base: t.ahead, Index: t.step, Scale: stepsPerFetch / 2}, t.ahead)
			}
			t.multiply(vectors, a, i, Mem{Base: b, Disp: i / stepsPerRow * line}, panelStride)
		}
		ADDQ(U32(panel/stepsPerRow*line), b)
		a.advance(line)
	})
}

func accumulator(acc reg.VecPhysical) reg.VecPhysical { return acc }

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

// finish stores the accumulators, and counts their panels as done.
func (t tiler) finish(vectors, panels int) {
	t.outputs(vectors, func(m Mem, acc reg.VecPhysical) { VMOVUPS(acc, m) })
	ADDQ(U32(panels), t.done)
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

// highHalf keeps the second BF16 of a word, which is then that value as a float32.
const highHalf = 0xffff0000

// holdsMask reports whether the last register holds highHalf throughout a sweep.
func (t tiler) holdsMask(vectors int) bool { return t.operand == pairs && t.spare(vectors) > 1 }

// loadB sets a register to vector j of a step's row of b, as the operand multiplies it.
func (t tiler) loadB(vectors, step, j int, b Mem, panelStride reg.Register, to reg.VecPhysical) {
	m := b.Offset(j * t.lanes % panel * 4)
	if j*t.lanes >= panel {
		m.Index, m.Scale = panelStride, 1
	}
	switch {
	case t.operand == halves:
		m.Disp /= 2
		VCVTPH2PS(m, to)
	case t.operand == pairs && step%2 == 0 && m.Disp%line == 0:
		VMOVUPS(m, to)
		VPSLLD(U8(16), to, to)
	case t.operand == pairs:
		// A mask can go to any unit, where a shift may take a multiplier's turn. So the
		// first values of words are read as the second ones, from two bytes earlier in the line.
		m.Disp -= 2 * (1 - step%2)
		mask := t.v(t.regs - 1)
		if !t.holdsMask(vectors) {
			mask = to
			t.splat(highHalf, mask)
		}
		VANDPS(m, mask, to)
	default:
		VMOVUPS(m, to)
		// A tall tile's b comes from L2, faster than the hardware fetches it.
		if t.height >= 8 {
			m.Disp += 8 * line
			PREFETCHT0(m)
		}
	}
}

// multiply adds one column of a times one row of b to the accumulators. The
// shorter side stays in registers while the longer passes through the rest.
func (t tiler) multiply(vectors int, a rows, step int, b Mem, panelStride reg.Register) {
	offset := 4 * step
	loadA := func(r int, to reg.VecPhysical) { VBROADCASTSS(a.at(r, offset), to) }
	loadB := func(j int, to reg.VecPhysical) { t.loadB(vectors, step, j, b, panelStride, to) }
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
	spare := t.spare(vectors)
	if t.holdsMask(vectors) {
		spare--
	}
	for p := range passed {
		through := t.v(first + held + p%spare)
		// A broadcast inside the multiply saves an issue slot, which a core shared
		// between two threads is short of. With an index register it would not.
		if t.operand != bf16 && t.height >= 8 && a.at(p, offset).Index == nil {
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
