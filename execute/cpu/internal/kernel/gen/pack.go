package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A transposer reads 16 stored rows as squares of 32-bit words, and turns them
// so that a register holds one column. A word of BF16 is two columns, which are
// parted afterwards at half the shuffles. Pairs is BF16 whose words stay whole,
// for multiplying in that type.
type transposer struct {
	isa
	stored      string
	columns     int // A square has this many columns.
	bytes       int // Each row of a square has this many bytes.
	from        rows
	ahead, step reg.Register
}

func (s isa) transposer(stored string) transposer {
	t := transposer{
		isa:     s,
		stored:  stored,
		columns: s.lanes,
		bytes:   4 * s.lanes,
		from:    newRows(arg("src"), arg("stride"), panel),
		ahead:   arg("ahead"),
		step:    arg("step"),
	}
	switch stored {
	case "F16":
		t.bytes /= 2
	case "BF16":
		s.splat(highHalf, s.v(s.regs-1))
		fallthrough
	case "Pairs":
		t.columns *= 2
	}
	return t
}

// words is the number of words that a square gives each output.
func (t transposer) words() int {
	if t.stored == "BF16" {
		return 2 * t.lanes
	}
	return t.lanes
}

// pack writes the kernel that turns 16 stored rows of k values into a panel.
func (s isa) pack(stored string) {
	s.text("pack"+stored, "(dst *float32, src *byte, stride, k int, ahead uintptr, step int)")
	t, dst := s.transposer(stored), arg("dst")
	t.squares(false, func(first, word int, column reg.VecPhysical) {
		VMOVUPS(column, Mem{Base: dst, Disp: (word*panel + first) * 4})
	}, func() { ADDQ(U32(t.words()*panel*4), dst) })
	ret()
}

// direct writes the kernel that multiplies one row by 16 stored rows. It sums as
// a tile does, but a weight that is used once is not worth storing in a panel.
func (s isa) direct(stored string) {
	s.text("direct"+stored, "(c, a *float32, src *byte, stride, k int, ahead uintptr, step int)")
	t := s.transposer(stored)
	a := arg("a")
	o := f32
	if stored == "Pairs" {
		o = bf16
	}
	x := s.v(s.lanes + 1)
	acc := func(first int) reg.VecPhysical { return s.v(s.lanes + 2 + first/s.lanes) }
	for first := 0; first < panel; first += s.lanes {
		s.zero(acc(first))
	}
	t.squares(true, func(first, word int, column reg.VecPhysical) {
		VBROADCASTSS(Mem{Base: a, Disp: 4 * word}, x)
		o.multiplyAdd(x, column, acc(first))
	}, func() { ADDQ(U32(4*t.words()), a) })
	c := arg("c")
	for first := 0; first < panel; first += s.lanes {
		VMOVUPS(acc(first), Mem{Base: c, Disp: 4 * first})
	}
	ret()
}

// squares gives use every column of the parameter k, for the rows from first on. A
// word counts from the last advance, which must move on by a square's words.
//
// Rows that are a multiple of 4 KiB apart share a set of L1, which may have only
// eight ways. So where a square is eight rows, the upper eight run a line ahead.
func (t transposer) squares(inOrder bool, use func(first, word int, column reg.VecPhysical), advance func()) {
	square := func(first, nth int) {
		t.square(first, nth*t.bytes, inOrder, func(word int, column reg.VecPhysical) {
			use(first, nth*t.words()+word, column)
		})
	}
	k, lead := arg("k"), 0
	if t.lanes < panel {
		lead = line / t.bytes
		SUBQ(U32(lead*t.columns), k)
	}
	for nth := range lead {
		square(0, nth)
	}
	while("loop", k, t.columns, func() {
		square(0, lead)
		if lead > 0 {
			square(t.lanes, 0)
		}
		t.from.advance(t.bytes)
		advance()
	})
	for nth := range lead {
		square(t.lanes, nth)
	}
}

// square transposes the square that starts at a row and a byte, in the registers up to
// s.lanes, and gives use each column. Loads, shuffles and uses are mingled,
// because a core overlaps only what lies close together.
func (t transposer) square(first, offset int, inOrder bool, use func(word int, column reg.VecPhysical)) {
	r := make([]reg.VecPhysical, t.lanes)
	spare := t.v(t.lanes)
	// mix replaces two registers by their low and high mixes.
	mix := func(i, j int, low, high func(...Op)) {
		low(r[j], r[i], spare)
		high(r[j], r[i], r[j])
		r[i], spare = spare, r[i]
	}
	for i := 0; i < len(r); i += 4 {
		for j := i; j < i+4; j++ {
			r[j] = t.v(j)
			if t.stored == "F16" {
				VCVTPH2PS(t.from.at(first+j, offset), r[j])
			} else {
				VMOVUPS(t.from.at(first+j, offset), r[j])
			}
		}
		mix(i, i+1, VPUNPCKLDQ, VPUNPCKHDQ)
		mix(i+2, i+3, VPUNPCKLDQ, VPUNPCKHDQ)
		for range 4 * t.bytes / 64 {
			prefetch(t.ahead, t.step)
		}
		mix(i, i+2, VPUNPCKLQDQ, VPUNPCKHQDQ)
		mix(i+1, i+3, VPUNPCKLQDQ, VPUNPCKHQDQ)
		r[i+1], r[i+2] = r[i+2], r[i+1]
	}
	give := func(c int) {
		if t.stored != "BF16" {
			use(c, r[c])
			return
		}
		VPSLLD(U8(16), r[c], spare)
		use(2*c, spare)
		VANDPS(t.v(t.regs-1), r[c], r[c])
		use(2*c+1, r[c])
	}
	picking := func(op func(pick, a, b, to Op), pick U8) func(...Op) {
		return func(o ...Op) { op(pick, o[0], o[1], o[2]) }
	}
	for c := range 4 {
		if t.lanes == 8 {
			mix(c, c+4, picking(VPERM2F128, 0x20), picking(VPERM2F128, 0x31))
		} else {
			shuffle := func(pick, a, b, to Op) { VSHUFF32X4(pick, a, b, to) }
			for _, pair := range [][2]int{{0, 4}, {8, 12}, {0, 8}, {4, 12}} {
				mix(c+pair[0], c+pair[1], picking(shuffle, 0x88), picking(shuffle, 0xdd))
			}
		}
		give(c)
		for later := c + 4; later < len(r) && !inOrder; later += 4 {
			give(later)
		}
	}
	for c := 4; c < len(r) && inOrder; c++ {
		give(c)
	}
}
