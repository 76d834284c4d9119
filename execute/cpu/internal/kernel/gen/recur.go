package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// decay writes the update of a recurrence's state, which package kernel's recur.go explains.
func (s isa) decay() {
	s.text("decay", "(dst, src, key, value *float32, by float32, rows, n int, ahead uintptr)")
	x, key := s.v(0), s.v(1)
	by := s.broadcast("by", 2)
	dst, src, keys, ahead := arg("dst"), arg("src"), arg("key"), arg("ahead")
	offset := GP64()
	XORQ(offset, offset)
	while("row", arg("rows"), 1, func() {
		VBROADCASTSS(Mem{Base: keys}, key)
		ADDQ(U32(4), keys)
		value := arg("value")
		while("column", arg("n"), panel, func() {
			PREFETCHT1(Mem{Base: ahead, Index: offset, Scale: 1})
			for part := range panel / s.lanes {
				within := 4 * part * s.lanes
				VMULPS(Mem{Base: src, Index: offset, Scale: 1, Disp: within}, by, x)
				VFMADD231PS(Mem{Base: value, Disp: within}, key, x)
				VMOVUPS(x, Mem{Base: dst, Index: offset, Scale: 1, Disp: within})
			}
			ADDQ(U32(4*panel), offset)
			ADDQ(U32(4*panel), value)
		})
	})
	ret()
}

// gates writes the functions that open and bound a gate.
func (s isa) gates() {
	x := s.v(0)
	s.text("sigmoid", "(dst, a *float32, n int)")
	exp, one := s.exponential()
	s.splat(math.Float32bits(-1), s.v(1))
	s.each([]string{"dst", "a"}, func(_ int, at address) {
		VMULPS(at("a", 4), s.v(1), x)
		exp(x)
		VADDPS(one, x, x)
		VDIVPS(x, one, x)
		VMOVUPS(x, at("dst", 4))
	})
	ret()

	s.text("clamp", "(dst, a *float32, low, high float32, n int)")
	low, high := s.broadcast("low", 1), s.broadcast("high", 2)
	s.each([]string{"dst", "a"}, func(_ int, at address) {
		// In this order of operands, a NaN stays.
		VMAXPS(at("a", 4), low, x)
		VMINPS(x, high, x)
		VMOVUPS(x, at("dst", 4))
	})
	ret()
}
