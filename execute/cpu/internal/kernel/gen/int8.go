package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The layouts are described in package kernel's int8.go.
const (
	blockValues = 64
	blockWords  = blockValues / 4
	line        = panel * 4 // A row of a panel has this many bytes.
	// A block has so many bytes in a row of a, and in a panel.
	rowBlockBytes   = blockValues + 8
	panelBlockBytes = (blockWords + 1) * line
	// Adding 2^23 + 128 rounds to an integer, and leaves that plus 128 in the low byte.
	roundToByte = 1<<23 + 128
)

// int8Height is the tallest int8 tile. On AVX-512 it leaves registers for two sums of each output.
const int8Height = 6

// sweepBlocks is sweep for int8 on VNNI. A block's sums are exact integers, which are then
// scaled and added to float32 totals.
func (t tiler) sweepBlocks(label string, panels int) {
	n := t.vectors(panels)
	total := func(acc reg.VecPhysical) reg.VecPhysical { return t.v(t.regs - 1 - int(acc.PhysicalIndex())) }
	while(label, t.left, panels, func() {
		t.start(label, n, total)
		stride := arg("panelStride")
		b := copyOf(t.done)
		IMULQ(stride, b)
		ADDQ(arg("b"), b)
		atB := func(j, row int) Mem {
			m := Mem{Base: b, Disp: row * line}
			if j > 0 {
				m.Index, m.Scale = stride, 1
			}
			return m
		}
		a := newRows(arg("a"), arg("lda"), t.height)
		while(label+"Block", arg("k"), 1, func() {
			t.block(n, a, atB, func() { t.blockVNNI(n, a, atB) }, func(_ Mem, acc, scale reg.VecPhysical) {
				VFMADD231PS(acc, scale, total(acc))
			})
			a.advance(rowBlockBytes)
			ADDQ(U32(panelBlockBytes), b)
		})
		t.outputs(n, func(m Mem, acc reg.VecPhysical) { VMOVUPS(total(acc), m) })
		ADDQ(U32(panels), t.done)
	})
}

// block has sum add up one block's products in the accumulators. It then gives add each of
// them, times its weights' scale, with its place in c and its row's scale.
func (t tiler) block(n int, a rows, atB func(j, row int) Mem, sum func(), add func(m Mem, acc, scale reg.VecPhysical)) {
	first := t.height * n
	// Each sum starts at the value that undoes the weights' offset of 128.
	for i := range first {
		VBROADCASTSS(a.at(i/n, blockValues+4), t.v(i))
	}
	sum()
	for j := range n {
		VMOVUPS(atB(j, blockWords), t.v(first+j))
	}
	scale, i := t.v(first+n), 0
	t.outputs(n, func(m Mem, acc reg.VecPhysical) {
		if i%n == 0 {
			VBROADCASTSS(a.at(i/n, blockValues), scale)
		}
		VCVTDQ2PS(acc, acc)
		VMULPS(t.v(first+i%n), acc, acc)
		add(m, acc, scale)
		i++
	})
}

func (t tiler) blockVNNI(n int, a rows, atB func(j, row int) Mem) {
	first := t.height * n
	for word := range blockWords {
		if word%2 == 1 {
			prefetch(t.ahead, t.step)
		}
		for j := range n {
			VMOVUPS(atB(j, word), t.v(first+j))
			if t.height == int8Height {
				PREFETCHT0(atB(j, word+8))
			}
		}
		for r := range t.height {
			x := t.v(first + n + r%4)
			VBROADCASTSS(a.at(r, 4*word), x)
			for j := range n {
				int8s.multiplyAdd(x, t.v(first+j), t.v(r*n+j))
			}
		}
	}
}

// blocksAVX2 multiplies in 16 bits, because VPMADDUBSW would saturate. Even and odd bytes are
// widened apart: b's as they are loaded, and a's on the stack, once for all the panels. No
// register is left for the totals, so they stay in c.
func (t tiler) blocksAVX2() {
	n := t.vectors(1)
	eachPanel := func(label string, body func()) {
		XORQ(t.done, t.done)
		while(label, copyOf(t.left), 1, func() {
			body()
			INCQ(t.done)
		})
	}
	add := Load(Param("add"), GP8())
	TESTB(add, add)
	JNZ(LabelRef("start"))
	t.zero(t.v(0))
	eachPanel("zero", func() { t.outputs(n, func(m Mem, _ reg.VecPhysical) { VMOVUPS(t.v(0), m) }) })
	Label("start")

	Attributes(0) // The frame is too large for NOSPLIT.
	wide := GP64()
	LEAQ(AllocLocal(t.height*2*blockValues+32).Offset(31), wide)
	ANDQ(I8(-32), wide)
	atA := func(r, odd, word int) Mem { return Mem{Base: wide, Disp: (2*r+odd)*blockValues + 4*word} }
	a := newRows(arg("a"), arg("lda"), t.height)
	block := arg("b")
	while("block", arg("k"), 1, func() {
		x, y := t.v(0), t.v(1)
		for r := range t.height {
			for word := 0; word < blockWords; word += t.lanes {
				VMOVDQU(a.at(r, 4*word), x)
				VPSLLW(U8(8), x, y)
				for odd, v := range []reg.VecPhysical{y, x} {
					VPSRAW(U8(8), v, v)
					VMOVDQU(v, atA(r, odd, word))
				}
			}
		}
		b := copyOf(block)
		atB := func(j, row int) Mem { return Mem{Base: b, Disp: row*line + j*t.lanes*4} }
		eachPanel("panel", func() {
			t.block(n, a, atB, func() { t.blockAVX2(n, atA, atB) }, func(m Mem, acc, scale reg.VecPhysical) {
				VFMADD213PS(m, scale, acc)
				VMOVUPS(acc, m)
			})
			ADDQ(arg("panelStride"), b)
		})
		a.advance(rowBlockBytes)
		ADDQ(U32(panelBlockBytes), block)
	})
}

func (t tiler) blockAVX2(n int, atA func(r, odd, word int) Mem, atB func(j, row int) Mem) {
	first := t.height * n
	x, y := t.v(first+n), t.v(first+n+1)
	wide, b := atA(0, 0, 0).Base, atB(0, 0).Base
	left := GP64()
	MOVQ(U32(blockWords), left)
	while("words", left, 2, func() {
		prefetch(t.ahead, t.step)
		for step := range 4 {
			word, odd := step/2, step%2
			for j := range n {
				if w := t.v(first + j); odd == 1 {
					VMOVDQU(atB(j, word), w)
					VPSRLW(U8(8), w, w)
				} else {
					t.splat(0x00ff00ff, w)
					VPAND(atB(j, word), w, w)
				}
			}
			for r := range t.height {
				VBROADCASTSS(atA(r, odd, word), x)
				VPMADDWD(x, t.v(first), y)
				VPMADDWD(x, t.v(first+1), x)
				VPADDD(y, t.v(r*n), t.v(r*n))
				VPADDD(x, t.v(r*n+1), t.v(r*n+1))
			}
		}
		ADDQ(U8(2*4), wide)
		ADDQ(U32(2*line), b)
	})
	SUBQ(U8(blockWords*4), wide)
	SUBQ(U32(blockWords*line), b)
}

// A quantizer holds the constants of quantisation, in registers 11 to 15.
type quantizer struct {
	isa
	magnitude, round, most, step, least reg.VecPhysical
}

func (s isa) quantizer() quantizer {
	q := quantizer{s, s.v(11), s.v(12), s.v(13), s.v(14), s.v(15)}
	s.splat(0x7fffffff, q.magnitude)
	s.splat(math.Float32bits(roundToByte), q.round)
	s.splat(math.Float32bits(127), q.most)
	s.splat(math.Float32bits(1.0/127), q.step)
	s.splat(math.Float32bits(1e-30), q.least)
	return q
}

// largest leaves in register 0 each lane's largest magnitude among count vectors.
// They are compared as integers, so that a NaN wins and spoils the scale.
func (q quantizer) largest(count int, at func(i int) Mem) reg.VecPhysical {
	VMOVAPS(q.least, q.v(0))
	VMOVAPS(q.least, q.v(1))
	for i := range count {
		VANDPS(at(i), q.magnitude, q.v(2))
		VPMAXUD(q.v(2), q.v(i%2), q.v(i%2))
	}
	VPMAXUD(q.v(1), q.v(0), q.v(0))
	return q.v(0)
}

// rounded sets x to a vector times by, plus roundToByte.
func (q quantizer) rounded(m Mem, by, x reg.VecPhysical) {
	VMOVAPS(q.round, x)
	VFMADD231PS(m, by, x)
}

// quantizePanel writes the kernel that turns blocks of a float32 panel into int8.
func (s isa) quantizePanel() {
	s.text("quantizePanel", "(dst, src *float32, blocks int)")
	dst := arg("dst")
	src := arg("src")
	q := s.quantizer()
	low := s.v(10)
	s.splat(0xff, low)
	while("block", arg("blocks"), 1, func() {
		for lane := 0; lane < panel; lane += s.lanes {
			from := func(row int) Mem { return Mem{Base: src, Disp: row*line + 4*lane} }
			to := func(row int) Mem { return Mem{Base: dst, Disp: row*line + 4*lane} }
			by := q.largest(blockValues, from)
			word := s.v(1)
			x := s.v(2)
			VMULPS(q.step, by, x)
			VMOVUPS(x, to(blockWords))
			VDIVPS(by, q.most, by)
			for row := range blockWords {
				q.rounded(from(4*row), by, word)
				VANDPS(low, word, word)
				for i := 1; i < 4; i++ {
					q.rounded(from(4*row+i), by, x)
					VPSLLD(U8(8*i), x, x) // which shifts the exponent out
					VORPS(x, word, word)
				}
				VMOVUPS(word, to(row))
			}
		}
		ADDQ(U32(blockValues*line), src)
		ADDQ(U32(panelBlockBytes), dst)
	})
	ret()
}

// quantizeRow writes the kernel that turns blocks of a row into int8. It is for
// AVX2, and serves AVX-512 too: most of its time goes into folding lanes.
func (s isa) quantizeRow() {
	s.text("quantizeRow", "(dst, src *float32, blocks int)")
	dst := arg("dst")
	src := arg("src")
	q := s.quantizer()
	// Packing works within each half of a register, and this order undoes that.
	order := s.v(10)
	indices := GLOBL("packedOrder", RODATA|NOPTR)
	for i, from := range []U32{0, 4, 1, 5, 2, 6, 3, 7} {
		DATA(4*i, from)
	}
	VMOVDQU(indices, order)
	// spread leaves in every lane of x what op makes of them all.
	spread := func(op func(...Op), x reg.VecPhysical) {
		other := s.v(2)
		VPERM2I128(U8(1), x, x, other)
		op(other, x, x)
		for _, swap := range []U8{0x4e, 0xb1} {
			VPSHUFD(swap, x, other)
			op(other, x, x)
		}
	}
	from := func(i int) Mem { return Mem{Base: src, Disp: 32 * i} }
	while("block", arg("blocks"), 1, func() {
		by := q.largest(blockValues/8, from)
		sum := s.v(1)
		spread(VPMAXUD, by)
		VMULPS(q.step, by, sum)
		VMOVSS(s.part(1, 16), Mem{Base: dst, Disp: blockValues})
		VDIVPS(by, q.most, by)
		s.zero(sum)
		for half := range 2 {
			for i := range 4 {
				x := s.v(3 + i)
				q.rounded(from(4*half+i), by, x)
				VPSUBD(q.round, x, x)
				VPSUBD(x, sum, sum)
			}
			VPACKSSDW(s.v(4), s.v(3), s.v(3))
			VPACKSSDW(s.v(6), s.v(5), s.v(5))
			VPACKSSWB(s.v(5), s.v(3), s.v(3))
			VPERMD(s.v(3), order, s.v(3))
			VMOVDQU(s.v(3), Mem{Base: dst, Disp: 32 * half})
		}
		spread(VPADDD, sum)
		VPSLLD(U8(7), sum, sum)
		VMOVSS(s.part(1, 16), Mem{Base: dst, Disp: blockValues + 4})
		ADDQ(U32(4*blockValues), src)
		ADDQ(U32(rowBlockBytes), dst)
	})
	ret()
}
