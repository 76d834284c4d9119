package main

import (
	"fmt"
	"strings"
)

// vectors is a group of vector registers that go through the same instructions
// side by side, so that each hides the others' latency.
type vectors []int

// span returns n registers, from first on.
func span(first, n int) vectors {
	if first+n > regs {
		panic(fmt.Sprint("there is no register ", first+n-1))
	}
	v := make(vectors, n)
	for i := range v {
		v[i] = first + i
	}
	return v
}

func v(i int) vectors { return span(i, 1) }

// String lists consecutive registers for VLD1 and VST1.
func (v vectors) String() string {
	names := make([]string, len(v))
	for i, r := range v {
		names[i] = fmt.Sprintf("V%d.S4", r)
	}
	return "[" + strings.Join(names, ", ") + "]"
}

// An instruction is a vector operation that is encoded here, since Go's
// assembler lacks most of them. Its operands are in Arm's order: Rd, Rn, Rm.
type instruction struct {
	bits   uint32 // This is the encoding with every register zero.
	syntax string // This is Arm's syntax, for a comment in the output.
}

var (
	fadd  = instruction{0x4e20d400, "fadd v%d.4s, v%d.4s, v%d.4s"}
	fsub  = instruction{0x4ea0d400, "fsub v%d.4s, v%d.4s, v%d.4s"}
	fmul  = instruction{0x6e20dc00, "fmul v%d.4s, v%d.4s, v%d.4s"}
	fdiv  = instruction{0x6e20fc00, "fdiv v%d.4s, v%d.4s, v%d.4s"}
	fmla  = instruction{0x4e20cc00, "fmla v%d.4s, v%d.4s, v%d.4s"}
	fmls  = instruction{0x4ea0cc00, "fmls v%d.4s, v%d.4s, v%d.4s"}
	fmax  = instruction{0x4e20f400, "fmax v%d.4s, v%d.4s, v%d.4s"}
	fmin  = instruction{0x4ea0f400, "fmin v%d.4s, v%d.4s, v%d.4s"}
	fcmgt = instruction{0x6ea0e400, "fcmgt v%d.4s, v%d.4s, v%d.4s"}
	fneg  = instruction{0x6ea0f800, "fneg v%d.4s, v%d.4s"}
	fabs  = instruction{0x4ea0f800, "fabs v%d.4s, v%d.4s"}

	zero = instruction{0x6f00e400, "movi v%d.2d, #0"}
	and  = instruction{0x4e201c00, "and v%d.16b, v%d.16b, v%d.16b"}
	orr  = instruction{0x4ea01c00, "orr v%d.16b, v%d.16b, v%d.16b"}
	bit  = instruction{0x6ea01c00, "bit v%d.16b, v%d.16b, v%d.16b"}
	eor  = instruction{0x6e201c00, "eor v%d.16b, v%d.16b, v%d.16b"}

	neg        = instruction{0x6ea0b800, "neg v%d.4s, v%d.4s"}
	umax       = instruction{0x6ea06400, "umax v%d.4s, v%d.4s, v%d.4s"}
	umaxv      = instruction{0x6eb0a800, "umaxv s%d, v%d.4s"}
	sadalp     = instruction{0x4e206800, "sadalp v%d.8h, v%d.16b"}
	saddlv     = instruction{0x4e703800, "saddlv s%d, v%d.8h"}
	evenHalves = instruction{0x4e401800, "uzp1 v%d.8h, v%d.8h, v%d.8h"}
	evenBytes  = instruction{0x4e001800, "uzp1 v%d.16b, v%d.16b, v%d.16b"}

	mulWords      = instruction{0x4ea09c00, "mul v%d.4s, v%d.4s, v%d.4s"}
	mulHalves     = instruction{0x4e609c00, "mul v%d.8h, v%d.8h, v%d.8h"}
	addHalves     = instruction{0x4e608400, "add v%d.8h, v%d.8h, v%d.8h"}
	highOfHalves  = instruction{0x6f180400, "ushr v%d.8h, v%d.8h, #8"}
	trnEvenHalves = instruction{0x4e402800, "trn1 v%d.8h, v%d.8h, v%d.8h"}
	trnOddBytes   = instruction{0x4e006800, "trn2 v%d.16b, v%d.16b, v%d.16b"}

	maxBytes   = instruction{0x6e206400, "umax v%d.16b, v%d.16b, v%d.16b"}
	tbl        = instruction{0x4e000000, "tbl v%d.16b, {v%d.16b}, v%d.16b"}
	sshll7     = instruction{0x0f0fa400, "sshll v%d.8h, v%d.8b, #7"}
	sshll7High = instruction{0x4f0fa400, "sshll2 v%d.8h, v%d.16b, #7"}

	// These two need a lane.
	fmlaBy = instruction{0x4f801000, "fmla v%d.4s, v%d.4s, v%d.s"}
	sdot   = instruction{0x4f80e000, "sdot v%d.4s, v%d.16b, v%d.4b"}

	scvtf  = instruction{0x4e21d800, "scvtf v%d.4s, v%d.4s"}
	fcvtl  = instruction{0x0e217800, "fcvtl v%d.4s, v%d.4h"}
	fcvtl2 = instruction{0x4e217800, "fcvtl2 v%d.4s, v%d.8h"}
	fcvtn  = instruction{0x0e216800, "fcvtn v%d.4h, v%d.4s"}
	fcvtn2 = instruction{0x4e216800, "fcvtn2 v%d.8h, v%d.4s"}
	shll   = instruction{0x2e613800, "shll v%d.4s, v%d.4h, #16"}
	shll2  = instruction{0x6e613800, "shll2 v%d.4s, v%d.8h, #16"}
)

// lane picks the 32 bits of Rm that an instruction multiplies by.
func (in instruction) lane(i int) instruction {
	return instruction{in.bits | uint32(i&1<<21|i>>1<<11), fmt.Sprintf("%s[%d]", in.syntax, i)}
}

func shl(by int) instruction {
	return instruction{0x4f205400 | uint32(by<<16), fmt.Sprintf("shl v%%d.4s, v%%d.4s, #%d", by)}
}

func ushr(by int) instruction {
	return instruction{0x6f000400 | uint32((64-by)<<16), fmt.Sprintf("ushr v%%d.4s, v%%d.4s, #%d", by)}
}

func sshr(by int) instruction {
	return instruction{0x4f000400 | uint32((64-by)<<16), fmt.Sprintf("sshr v%%d.4s, v%%d.4s, #%d", by)}
}

// sli is shl, but Rd keeps the bits that the shift leaves empty.
func sli(by int) instruction {
	return instruction{0x6f205400 | uint32(by<<16), fmt.Sprintf("sli v%%d.4s, v%%d.4s, #%d", by)}
}

// zip interleaves the low (0) or high (1) halves of two registers, in elements of size bytes.
func zip(half, size int) instruction {
	code := map[int]int{1: 0, 2: 1, 4: 2, 8: 3}[size]
	operand := "v%d." + map[int]string{1: "16b", 2: "8h", 4: "4s", 8: "2d"}[size]
	syntax := fmt.Sprintf("zip%d %[2]s, %[2]s, %[2]s", half+1, operand)
	return instruction{0x4e003800 | uint32(code<<22|half<<14), syntax}
}

// ext takes 16 bytes of Rn followed by Rm, from the given one on.
func ext(from int) instruction {
	return instruction{0x6e000000 | uint32(from<<11), fmt.Sprintf("ext v%%d.16b, v%%d.16b, v%%d.16b, #%d", from)}
}

// on writes the instruction for each register of the first operand. A shorter
// operand is repeated.
func (in instruction) on(operands ...vectors) {
	for i := range operands[0] {
		bits, numbers := in.bits, []any{}
		for place, operand := range operands {
			r := operand[i%len(operand)]
			bits |= uint32(r) << []int{0, 5, 16}[place]
			numbers = append(numbers, r)
		}
		emit("WORD $0x%08x // %s", bits, fmt.Sprintf(in.syntax, numbers...))
	}
}

func move(to, from vectors) { orr.on(to, from, from) }

// load fills consecutive registers from an address, and moves the address past them.
func load(from gp, to vectors) { emit("VLD1.P %d(%v), %v", 16*len(to), from, to) }

// store is the reverse of load.
func store(from vectors, to gp) { emit("VST1.P %v, %d(%v)", from, 16*len(from), to) }
