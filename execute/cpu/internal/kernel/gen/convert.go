package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// conversions writes the kernels that change the type of a row.
func (s isa) conversions() {
	x := s.v(0)
	widen := func(stored string, convert func(from Mem)) {
		s.text("widen"+stored, "(dst *float32, src *byte, n int, ahead uintptr)")
		s.each([]string{"dst", "src", "ahead"}, func(part int, at address) {
			if part == 0 {
				PREFETCHT1(at("ahead", 2))
			}
			convert(at("src", 2))
			VMOVUPS(x, at("dst", 4))
		})
		ret()
	}
	widen("F16", func(from Mem) { VCVTPH2PS(from, x) })
	widen("BF16", func(from Mem) {
		VPMOVZXWD(from, x)
		VPSLLD(U8(16), x, x)
	})
	s.widenFP8()

	s.text("narrowF16", "(dst *byte, src *float32, n int)")
	s.each([]string{"dst", "src"}, func(_ int, at address) {
		VMOVUPS(at("src", 4), x)
		VCVTPS2PH(U8(0), x, at("dst", 2)) // It rounds to nearest, with ties to even.
	})
	ret()
}

// widenFP8 goes by way of F16. A code that is shifted left by seven is its value over 256, but
// for a second sign where the exponent's top bit belongs. That bit must be set only for NaN,
// which is the one code that carries into it when it is increased.
func (s isa) widenFP8() {
	s.text("widenFP8", "(dst *float32, src *byte, n int, scale float32)")
	narrow := func(i int) reg.VecPhysical { return s.part(i, 2*s.lanes) }
	x, codes, carry, scale := s.v(0), narrow(0), narrow(1), s.broadcast("scale", 2)
	s.splat(0x00800080, s.v(3))
	s.splat(0x40004000, s.v(4))
	s.splat(math.Float32bits(256), s.v(5))
	s.each([]string{"dst", "src"}, func(_ int, at address) {
		VPMOVSXBW(at("src", 1), codes)
		VPSLLW(U8(7), codes, codes)
		VPADDW(narrow(3), codes, carry)
		VPAND(narrow(4), carry, carry)
		VPXOR(carry, codes, codes)
		VCVTPH2PS(codes, x)
		VMULPS(s.v(5), x, x)
		VMULPS(scale, x, x)
		VMOVUPS(x, at("dst", 4))
	})
	ret()
}
