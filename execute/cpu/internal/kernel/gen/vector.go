package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// each runs body over the parameter n, a multiple of 16, one register at a
// time. body gets the register's number within the 16 and a function that
// addresses an array parameter at the current element.
func (s isa) each(arrays []string, body func(part int, at address)) {
	base := map[string]reg.Register{}
	for _, name := range arrays {
		base[name] = arg(name)
	}
	i := GP64()
	XORQ(i, i)
	while("loop", arg("n"), panel, func() {
		for part := range panel / s.lanes {
			body(part, func(array string, size int) Mem {
				return Mem{Base: base[array], Index: i, Scale: uint8(size), Disp: part * s.lanes * size}
			})
		}
		ADDQ(U32(panel), i)
	})
}

type address = func(array string, size int) Mem

// broadcast fills r with a float32 parameter. Load would use an SSE instruction,
// and one of those among AVX code costs hundreds of cycles.
func (s isa) broadcast(name string, r int) reg.VecPhysical {
	param, err := Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	VBROADCASTSS(param.Addr, s.v(r))
	return s.v(r)
}

func (s isa) arithmetic() {
	x, y := s.v(0), s.v(1)
	for _, op := range []struct {
		name string
		emit func(...Op)
	}{{"add", VADDPS}, {"mul", VMULPS}} {
		s.text(op.name, "(dst, a, b *float32, n int)")
		s.each([]string{"dst", "a", "b"}, func(_ int, at address) {
			VMOVUPS(at("a", 4), x)
			op.emit(at("b", 4), x, x)
			VMOVUPS(x, at("dst", 4))
		})
		ret()
	}

	withScalar := func(name string, op func(...Op)) {
		s.text(name, "(dst, a *float32, by float32, n int)")
		by := s.broadcast("by", 2)
		s.each([]string{"dst", "a"}, func(_ int, at address) {
			op(at("a", 4), by, x)
			VMOVUPS(x, at("dst", 4))
		})
		ret()
	}
	withScalar("scale", VMULPS)
	withScalar("shift", VADDPS)

	s.text("rotate", "(lo, hi, cos, sin *float32, n int)")
	s.each([]string{"lo", "hi", "cos", "sin"}, func(_ int, at address) {
		lo, hi := s.v(2), s.v(3)
		VMOVUPS(at("lo", 4), lo)
		VMOVUPS(at("hi", 4), hi)
		VMULPS(at("cos", 4), lo, x)
		VMULPS(at("cos", 4), hi, y)
		VFNMADD231PS(at("sin", 4), hi, x)
		VFMADD231PS(at("sin", 4), lo, y)
		VMOVUPS(x, at("lo", 4))
		VMOVUPS(y, at("hi", 4))
	})
	ret()

	s.text("silu", "(dst, a *float32, n int)")
	exp, one := s.exponential()
	s.each([]string{"dst", "a"}, func(_ int, at address) {
		s.zero(x)
		VSUBPS(at("a", 4), x, x)
		exp(x)
		VADDPS(one, x, x)
		VMOVUPS(at("a", 4), y)
		VDIVPS(x, y, x)
		VMOVUPS(x, at("dst", 4))
	})
	ret()
}

// gelu is explained in package kernel's gelu.go.
func (s isa) gelu() {
	const terms = 7
	s.text("gelu", "(dst, a, series *float32, n int)")
	x := s.v(terms)
	t := s.v(terms + 1)
	root := s.v(terms + 2)
	zero := s.v(terms + 3)
	magnitude := s.v(terms + 4)
	series := arg("series")
	for i := range terms {
		VBROADCASTSS(Mem{Base: series, Disp: 4 * i}, s.v(i))
	}
	s.zero(zero)
	s.splat(0x7fffffff, magnitude)
	s.each([]string{"dst", "a"}, func(_ int, at address) {
		VMOVUPS(at("a", 4), x)
		VANDPS(magnitude, x, t)
		VMOVAPS(s.v(0), root)
		for i := 1; i < terms; i++ {
			VFMADD213PS(s.v(i), t, root)
		}
		for range 4 {
			VMULPS(root, root, root)
		}
		VDIVPS(root, t, t)
		VMAXPS(zero, x, x)
		VSUBPS(t, x, x)
		VMOVUPS(x, at("dst", 4))
	})
	ret()
}

func (s isa) reductions() {
	x := s.v(0)
	acc := func(part int) reg.VecPhysical { return s.v(1 + part) }

	s.text("sum", "(a *float32, n int) float32")
	s.zero(acc(0))
	s.zero(acc(1))
	s.each([]string{"a"}, func(part int, at address) { VADDPS(at("a", 4), acc(part), acc(part)) })
	s.fold(VADDPS)

	s.text("sumSquares", "(a *float32, n int) float32")
	s.zero(acc(0))
	s.zero(acc(1))
	s.each([]string{"a"}, func(part int, at address) {
		VMOVUPS(at("a", 4), x)
		VFMADD231PS(x, x, acc(part))
	})
	s.fold(VADDPS)

	s.text("max", "(a *float32, n int) float32")
	s.splat(math.Float32bits(float32(math.Inf(-1))), acc(0))
	VMOVUPS(acc(0), acc(1))
	s.each([]string{"a"}, func(part int, at address) {
		VMOVUPS(at("a", 4), x)
		VMAXPS(acc(part), x, acc(part)) // This keeps acc when x is NaN.
	})
	s.fold(VMAXPS)

	s.text("expSum", "(dst, a *float32, shift, by float32, n int) float32")
	s.zero(acc(0))
	s.zero(acc(1))
	shift, by := s.broadcast("shift", 3), s.broadcast("by", 4)
	exp, _ := s.exponential()
	s.each([]string{"dst", "a"}, func(part int, at address) {
		VMOVUPS(at("a", 4), x)
		VSUBPS(shift, x, x)
		VMULPS(by, x, x)
		exp(x)
		VMOVUPS(x, at("dst", 4))
		VADDPS(x, acc(part), acc(part))
	})
	s.fold(VADDPS)
}

// fold halves the 16 lanes that start in register 1 down to one, and returns it.
func (s isa) fold(op func(...Op)) {
	y, x, other := s.part(1, 32), s.part(1, 16), s.part(2, 16)
	if s.lanes == panel {
		VEXTRACTF64X4(U8(1), s.v(1), s.part(2, 32))
	}
	op(s.part(2, 32), y, y)
	VEXTRACTF128(U8(1), y, other)
	op(other, x, x)
	VMOVHLPS(x, x, other)
	op(other, x, x)
	VMOVSHDUP(x, other)
	op(other, x, x)
	VZEROUPPER()
	Store(x, ReturnIndex(0))
	RET()
}

// exponential loads its constants into registers 8 to 15 and returns the code
// for x = e^x, which uses 5 to 7, and a register of ones.
//
// With n = round(x / ln 2), e^x is 2^n times a Taylor series in x - n ln 2,
// good to two units in the last place. x is held to ±88, where 2^n has the
// exponent bits of zero or of the largest binade, so e^-Inf is exactly 0.
// NaN stays NaN.
func (s isa) exponential() (exp func(x reg.VecPhysical), one reg.VecPhysical) {
	next := 8
	held := func(f float32) reg.VecPhysical {
		s.splat(math.Float32bits(f), s.v(next))
		next++
		return s.v(next - 1)
	}
	// ln2Hi has nine significant bits, so that n × ln2Hi is exact.
	const ln2Hi = 355.0 / 512
	low, high, log2e := held(-88), held(88), held(math.Log2E)
	hi, lo, half := held(ln2Hi), held(math.Ln2-ln2Hi), held(0.5)
	// Adding 1.5 × 2^23 rounds to an integer and leaves it in the low bits;
	// the 127 is the exponent's bias.
	round := held(3<<22 + 127)
	one = held(1)
	n, p, t := s.v(5), s.v(6), s.v(7)
	return func(x reg.VecPhysical) {
		VMAXPS(x, low, x)
		VMINPS(x, high, x)
		VMOVAPS(round, n)
		VFMADD231PS(log2e, x, n)
		VSUBPS(round, n, t)
		VFNMADD231PS(hi, t, x)
		VFNMADD231PS(lo, t, x)
		s.splat(math.Float32bits(1.0/5040), p)
		for _, factorial := range []float32{720, 120, 24, 6} {
			s.splat(math.Float32bits(1/factorial), t)
			VFMADD213PS(t, x, p)
		}
		VFMADD213PS(half, x, p)
		VFMADD213PS(one, x, p)
		VFMADD213PS(one, x, p)
		VPSLLD(U8(23), n, n)
		VMULPS(n, p, x)
	}, one
}
