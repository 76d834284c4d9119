package main

import (
	"encoding/binary"
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/sluice/sluice/execute/cpu/internal/kernel/gen/unpack"
)

// A translator writes the instructions for a program of package unpack.
type translator struct {
	isa
	from        rows
	dst, frame  reg.Register
	ahead, step reg.Register
	unfetched   int // The program has yet to prefetch this many lines.
	held        map[string]reg.VecPhysical
}

// unpack writes the pack kernel for a quantised format. Its k is a multiple of the span.
func (s isa) unpack(f unpack.Format, o operand) {
	program := f.To(unpack.Operand(o))
	s.text("pack"+f.Name+string(o), "(dst *float32, src *byte, stride, k int, ahead uintptr, step int)")
	Attributes(0) // The frame is too large for NOSPLIT.
	t := &translator{
		isa: s, dst: arg("dst"), frame: GP64(), ahead: arg("ahead"), step: arg("step"),
		unfetched: (s.lanes*f.Bytes + line - 1) / line, held: map[string]reg.VecPhysical{},
	}
	LEAQ(AllocLocal((program.Slots+1)*line).Offset(line-1), t.frame)
	ANDQ(I8(-line), t.frame)
	if o == int8s && s.lanes == panel {
		evenBytes := GP64()
		MOVQ(U64(0x5555555555555555), evenBytes)
		KMOVQ(evenBytes, reg.K1)
	}
	src := arg("src")
	stride := arg("stride")
	first := GP64()
	left := GP64()
	while("span", arg("k"), f.Values, func() {
		MOVQ(src, first)
		MOVQ(U32(panel), left)
		while("rows", left, s.lanes, func() {
			t.from = newRows(copyOf(first), stride, s.lanes)
			for _, step := range program.Steps {
				t.translate(step)
			}
			LEAQ(Mem{Base: first, Index: stride, Scale: 8}, first) // for AVX2's second trip
			ADDQ(U32(4*s.lanes), t.dst)
		})
		ADDQ(U32(f.Bytes), src)
		ADDQ(U32((program.Lines-1)*line), t.dst)
	})
	ret()
}

var oneInstruction = map[unpack.Op]func(...Op){
	unpack.And: VANDPS, unpack.Xor: VXORPS, unpack.MulWords: VPMULLD,
	unpack.Add: VADDPS, unpack.Mul: VMULPS, unpack.Div: VDIVPS, unpack.Max: VMAXPS, unpack.Min: VMINPS,
	unpack.MulAdd: VFMADD231PS, unpack.Affine: VFMADD213PS,
	unpack.AddHalves: VPADDW, unpack.MulHalves: VPMULLW, unpack.MaxBytes: VPMAXUB,
}

func (t *translator) translate(s unpack.Step) {
	to := t.v(int(s.To))
	a := t.v(int(s.A))
	b := t.value(s.B)
	spare := t.v(unpack.Registers)
	switch s.Op {
	case unpack.Transpose:
		t.transpose(s.Quad, s.N, 4)
	case unpack.TransposeHalves:
		t.transpose(s.Quad, s.N, 2)
	case unpack.Grid:
		t.grid(to, a)
	case unpack.Zip:
		zips[1][s.N](b, a, to)
	case unpack.Lookup:
		if IsMem(b) {
			VMOVUPS(b, spare)
			b = spare
		}
		VPSHUFB(a, b, to)
	case unpack.Load:
		VMOVUPS(b, to)
	case unpack.Store:
		VMOVUPS(a, b)
	case unpack.ShiftRight:
		if s.N < 0 {
			VPSLLD(U8(-s.N), a, to)
		} else {
			VPSRLD(U8(s.N), a, to)
		}
	case unpack.Merge:
		if t.lanes == panel {
			VPTERNLOGD(U8(0xf8), b, a, to)
		} else {
			VANDPS(b, a, spare)
			VORPS(spare, to, to)
		}
	case unpack.Byte:
		VPSHUFB(t.picks(0x80808000|uint32(s.N)), a, to)
		VCVTDQ2PS(to, to)
	case unpack.SignedByte:
		VPSLLD(U8(24-8*s.N), a, to)
		VPSRAD(U8(24), to, to)
		VCVTDQ2PS(to, to)
	case unpack.Half:
		narrow := t.part(int(s.To), 2*t.lanes)
		VPSHUFB(t.picks(0x80800100+0x0202*uint32(s.N)), a, to)
		if t.lanes == panel {
			VPMOVDW(to, narrow)
		} else {
			VPACKUSDW(to, to, to)
			VPERMQ(U8(0x08), to, to)
		}
		VCVTPH2PS(narrow, to)
	case unpack.Pair:
		evex("VCVTNE2PS2BF16", prefixF2, 0x72, a, b.(reg.VecPhysical), to)
		VPERMW(to, t.table("interleave", func(lane uint32) uint32 { return lane | (panel+lane)<<16 }), to)
	case unpack.LowHalf:
		VPSHUFB(t.picks(0x01000100), a, to)
	case unpack.OddBytes:
		VPSRLW(U8(8), a, to)
	case unpack.HighBytes:
		if t.lanes == panel {
			VPSHUFB(t.picks(0x03030101), a, reg.K1, to)
		} else {
			VPSRLW(U8(8), a, spare)
			VANDPS(t.value(unpack.Const(0xff00ff00)), to, to)
			VORPS(spare, to, to)
		}
	default:
		oneInstruction[s.Op](b, a, to)
	}
}

func (t *translator) grid(to, indices reg.VecPhysical) {
	defer Load(Param("step"), t.step) // No other register is left for the address.
	words := Mem{Base: t.step, Index: indices, Scale: 4}
	LEAQ(NewDataAddr(Symbol{Name: "·iq3Codes"}, 0), words.Base)
	t.zero(to) // A gather would wait for what the register held.
	if t.lanes == panel {
		KXNORW(reg.K2, reg.K2, reg.K2)
		VPGATHERDD(words, reg.K2, to)
		return
	}
	all := t.v(unpack.Registers)
	VPCMPEQD(all, all, all)
	VPGATHERDD(all, words, to)
}

// zips interleave the low and the high elements of so many bytes.
var zips = map[int][2]func(...Op){
	1: {VPUNPCKLBW, VPUNPCKHBW}, 2: {VPUNPCKLWD, VPUNPCKHWD},
	4: {VPUNPCKLDQ, VPUNPCKHDQ}, 8: {VPUNPCKLQDQ, VPUNPCKHQDQ},
}

// transpose moves elements of size bytes. It leaves to its loads the part that crosses 128-bit lanes.
func (t *translator) transpose(quad unpack.Quad, offset, size int) {
	var q [4]reg.VecPhysical
	for i, r := range quad {
		q[i] = t.v(int(r))
		VMOVUPS(t.from.at(i, offset), t.part(int(r), 16))
		for lane := 1; lane < t.lanes/4; lane++ {
			if m := t.from.at(4*lane+i, offset); t.lanes == panel {
				VINSERTI32X4(U8(lane), m, q[i], q[i])
			} else {
				VINSERTI128(U8(lane), m, q[i], q[i])
			}
		}
		if t.unfetched > 0 && i < t.lanes/4 {
			prefetch(t.ahead, t.step)
			t.unfetched--
		}
	}
	low, high := t.v(unpack.Registers), t.v(unpack.Registers+1)
	zips[size][0](q[1], q[0], low)
	zips[size][1](q[1], q[0], high)
	zips[size][0](q[3], q[2], q[1])
	zips[size][1](q[3], q[2], q[3])
	for i, upper := range []reg.VecPhysical{low, high} {
		zips[2*size][0](q[2*i+1], upper, q[2*i])
		zips[2*size][1](q[2*i+1], upper, q[2*i+1])
	}
}

func (t *translator) value(v unpack.Value) Op {
	switch v := v.(type) {
	case unpack.Reg:
		return t.v(int(v))
	case unpack.Const:
		return t.table(fmt.Sprintf("words%08x", v), func(uint32) uint32 { return uint32(v) })
	case unpack.Table:
		return t.table(fmt.Sprintf("bytes%x", v), func(lane uint32) uint32 {
			return binary.LittleEndian.Uint32(v[lane%4*4:])
		})
	case unpack.Slot:
		return Mem{Base: t.frame, Disp: int(v) * line}
	case unpack.Line:
		return Mem{Base: t.dst, Disp: int(v) * line}
	}
	return nil
}

// picks makes VPSHUFB choose among the bytes of each lane. 0x80 picks a zero.
func (t *translator) picks(bytes uint32) Op {
	return t.table(fmt.Sprintf("picks%08x", bytes), func(lane uint32) uint32 { return bytes + lane%4*0x04040404 })
}

var tables = map[string]Mem{}

// table returns a constant vector as a register, which is loaded at its first
// use, or as memory if none is left.
func (t *translator) table(name string, word func(lane uint32) uint32) Op {
	if _, ok := tables[name]; !ok {
		tables[name] = GLOBL(name, RODATA|NOPTR)
		for lane := uint32(0); lane < panel; lane += 2 {
			DATA(int(4*lane), U64(word(lane))|U64(word(lane+1))<<32)
		}
	}
	if _, ok := t.held[name]; !ok {
		next := unpack.Registers + 2 + len(t.held)
		if next == t.regs {
			return tables[name]
		}
		t.held[name] = t.v(next)
		VMOVUPS(tables[name], t.held[name])
	}
	return t.held[name]
}
