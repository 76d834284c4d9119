package main

import (
	"encoding/binary"
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// An operand is a type in which tiles multiply, as it appears in their names.
type operand string

const (
	f32   operand = ""
	bf16  operand = "BF16"
	int8s operand = "Int8"
	// halves is f32, with a b of F16 that is widened as it is loaded.
	halves operand = "F16"
	// pairs is f32, with a b of BF16, two rows to a word, that is widened as it is loaded.
	pairs operand = "Pairs"
)

// multiplyAdd adds to each lane of acc the products of the values in that lane of a and b.
func (o operand) multiplyAdd(a, b, acc reg.VecPhysical) {
	switch o {
	case bf16:
		evex("VDPBF16PS", prefixF3, 0x52, a, b, acc)
	case int8s:
		VPDPBUSD(a, b, acc) // a is signed, and b is not
	default:
		VFMADD231PS(a, b, acc)
	}
}

// The codes of the prefixes that are part of an opcode.
const (
	prefixF3 = 2
	prefixF2 = 3
)

// evex encodes an AVX512-BF16 instruction on registers, which Go's assembler does
// not know: EVEX.512.pp.0F38.W0, with the operands in Go's order. v may be nil.
func evex(name string, pp, opcode byte, rm, v, dst reg.VecPhysical) {
	m := byte(rm.PhysicalIndex())
	r := byte(dst.PhysicalIndex())
	second := byte(0)
	text := rm.Asm()
	if v != nil {
		second = byte(v.PhysicalIndex())
		text = text + ", " + v.Asm()
	}
	// The prefix holds the high bits of the registers' numbers, inverted.
	prefix := []byte{0x62, ^(r&8<<4|m&16<<2|m&8<<2|r&16)&0xf0 | 0x02, ^second&15<<3 | 0x04 | pp, ^second&16>>1 | 0x40}
	Comment(fmt.Sprintf("%s %s, %s", name, text, dst.Asm()))
	Instruction(&ir.Instruction{Opcode: "LONG", Operands: []Op{U32(binary.LittleEndian.Uint32(prefix))}})
	rest := []byte{opcode, 0xc0 | r&7<<3 | m&7}
	Instruction(&ir.Instruction{Opcode: "WORD", Operands: []Op{U16(binary.LittleEndian.Uint16(rest))}})
}

func (s isa) roundBF16() {
	s.text("roundBF16", "(dst, src *float32, n int)")
	s.each([]string{"dst", "src"}, func(_ int, at address) {
		VMOVUPS(at("src", 4), s.v(0))
		evex("VCVTNEPS2BF16", prefixF3, 0x72, s.v(0), nil, s.part(0, 32))
		VMOVUPS(s.part(0, 32), at("dst", 2))
	})
	ret()
}

// peak writes a loop that does nothing but n vectors' worth of independent
// multiply-adds, each a panel wide, to measure the processor's limit.
func (s isa) peak(o operand) {
	const chains = 12 // This is more than any processor's latency times its throughput.
	s.text("peak"+string(o), "(n int)")
	for i := range chains + 2 {
		s.splat(0x3c3c3c3c, s.v(i))
	}
	while("loop", arg("n"), 2*chains*s.lanes/panel, func() {
		for i := range 2 * chains {
			if o == int8s && s.lanes < panel { // which has only pairs of 16 bits
				for range 2 {
					VPMADDWD(s.v(chains), s.v(chains+1), s.v(chains+2))
					VPADDD(s.v(chains+2), s.v(i%chains), s.v(i%chains))
				}
				continue
			}
			o.multiplyAdd(s.v(chains), s.v(chains+1), s.v(i%chains))
		}
	})
	ret()
}
