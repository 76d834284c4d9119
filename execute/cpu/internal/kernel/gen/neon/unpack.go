package main

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/sluice/sluice/execute/cpu/internal/kernel/gen/unpack"
)

// A translator writes the instructions for a program of package unpack.
type translator struct {
	frame
	held      map[unpack.Value]vectors
	unfetched int // The program has yet to prefetch this many lines.
}

// firstRow and the three registers after it point to the rows that are being unpacked.
const firstRow gp = 6

const (
	lowByte unpack.Const = 0xff
	// TBL finds nothing from 16 on, so a Lookup must first drop the bits that it ignores.
	indexBits unpack.Const = 0x8f8f8f8f
)

var spare = span(unpack.Registers, 2)

// packQuantised writes the pack kernel for a quantised format. Its k is a multiple of the span.
func packQuantised(f unpack.Format, o unpack.Operand) {
	const line, left = 4 * panel, firstRow + lanes
	program := f.To(o)
	t := &translator{held: map[unpack.Value]vectors{}, unfetched: (lanes*f.Bytes + line - 1) / line}
	t.frame = framed("pack"+f.Name+string(o), packParams, "", slotOffset(program.Slots))
	t.hold(lowByte)
	// If there are too many constants, it is those of the scales, which come first, that go without.
	for _, step := range slices.Backward(program.Steps) {
		t.hold(step.B)
		if step.Op == unpack.Lookup {
			t.hold(indexBits)
		}
	}
	while("span", t.arg["k"], f.Values, func() {
		emit("MOVD %v, %v", t.arg["src"], firstRow)
		emit("MOVD $%d, %v", panel, left)
		while("rows", left, lanes, func() {
			for row := firstRow + 1; row < left; row++ {
				emit("ADD %v, %v, %v", t.arg["stride"], row-1, row)
			}
			for _, step := range program.Steps {
				t.translate(step)
			}
			emit("ADD %v, %v, %v", t.arg["stride"], left-1, firstRow)
			emit("ADD $%d, %v", 4*lanes, t.arg["dst"])
		})
		emit("ADD $%d, %v", f.Bytes, t.arg["src"])
		emit("ADD $%d, %v", (program.Lines-1)*line, t.arg["dst"])
	})
	emit("RET")
}

// hold gives a constant or a table a register, if one is left.
func (t *translator) hold(value unpack.Value) {
	switch next := unpack.Registers + len(spare) + len(t.held); value.(type) {
	case unpack.Const, unpack.Table:
		if t.held[value] == nil && next < regs {
			t.held[value] = v(next)
			fill(v(next), value)
		}
	}
}

// fill sets a register to a constant or a table.
func fill(to vectors, value unpack.Value) {
	table, ok := value.(unpack.Table)
	if !ok {
		splatBits(uint32(value.(unpack.Const)), to)
		return
	}
	for half := range 2 {
		emit("MOVD $0x%016x, R15", binary.LittleEndian.Uint64(table[8*half:]))
		emit("VMOV R15, V%d.D[%d]", to[0], half)
	}
}

// slotOffset passes over the saved link register.
func slotOffset(slot int) int { return 4 * lanes * (1 + slot) }

func (t *translator) address(value unpack.Value) string {
	if slot, ok := value.(unpack.Slot); ok {
		return fmt.Sprintf("%d(RSP)", slotOffset(int(slot)))
	}
	return fmt.Sprintf("%d(%v)", int(value.(unpack.Line))*4*panel, t.arg["dst"])
}

// register returns one that holds a value: the given one, if the value is in memory.
func (t *translator) register(value unpack.Value, otherwise vectors) vectors {
	switch value := value.(type) {
	case unpack.Reg:
		return v(int(value))
	case unpack.Const, unpack.Table:
		if t.held[value] != nil {
			return t.held[value]
		}
		fill(otherwise, value)
		return otherwise
	}
	emit("FMOVQ %s, F%d", t.address(value), otherwise[0])
	return otherwise
}

var oneInstruction = map[unpack.Op]instruction{
	unpack.And: and, unpack.Xor: eor, unpack.MulWords: mulWords,
	unpack.Add: fadd, unpack.Mul: fmul, unpack.Div: fdiv, unpack.Max: fmax, unpack.Min: fmin, unpack.MulAdd: fmla,
	unpack.AddHalves: addHalves, unpack.MulHalves: mulHalves, unpack.MaxBytes: maxBytes,
}

func (t *translator) translate(s unpack.Step) {
	to, a := v(int(s.To)), v(int(s.A))
	switch s.Op {
	case unpack.Transpose:
		t.transpose(s.Quad, s.N, 4)
	case unpack.TransposeHalves:
		t.transpose(s.Quad, s.N, 2)
	case unpack.Grid:
		emit("MOVD $·iq3Codes(SB), R14")
		for lane := range lanes {
			emit("VMOV V%d.S[%d], R15", s.A, lane)
			emit("MOVWU (R14)(R15<<2), R15")
			emit("VMOV R15, V%d.S[%d]", s.To, lane)
		}
	case unpack.Zip:
		zip(s.N, 1).on(to, a, t.register(s.B, spare[:1]))
	case unpack.Lookup:
		and.on(spare[1:], a, t.held[indexBits])
		tbl.on(to, t.register(s.B, spare[:1]), spare[1:])
	case unpack.Load:
		if from := t.register(s.B, to); from[0] != to[0] {
			move(to, from)
		}
	case unpack.Store:
		emit("FMOVQ F%d, %s", s.A, t.address(s.B))
	case unpack.ShiftRight:
		shifted(to, a, s.N)
	case unpack.Merge:
		and.on(spare[:1], a, t.register(s.B, spare[:1]))
		orr.on(to, to, spare)
	case unpack.Byte:
		a = shifted(to, a, 8*s.N)
		if s.N < 3 {
			and.on(to, a, t.held[lowByte])
		}
		scvtf.on(to, to)
	case unpack.SignedByte:
		sshr(24).on(to, shifted(to, a, 8*s.N-24))
		scvtf.on(to, to)
	case unpack.Half:
		a = shifted(to, a, 16*s.N)
		evenHalves.on(to, a, a)
		fcvtl.on(to, to)
	case unpack.Affine:
		fmul.on(to, to, a)
		fadd.on(to, to, t.register(s.B, spare[:1]))
	case unpack.LowHalf:
		trnEvenHalves.on(to, a, a)
	case unpack.OddBytes:
		highOfHalves.on(to, a)
	case unpack.HighBytes:
		trnOddBytes.on(to, a, to)
	default:
		in, ok := oneInstruction[s.Op]
		if !ok {
			panic(fmt.Sprint("NEON lacks operation ", s.Op))
		}
		in.on(to, a, t.register(s.B, spare[:1]))
	}
}

// shifted returns from shifted to the right: in to, unless by is zero.
func shifted(to, from vectors, by int) vectors {
	switch {
	case by == 0:
		return from
	case by > 0:
		ushr(by).on(to, from)
	default:
		shl(-by).on(to, from)
	}
	return to
}

func (t *translator) transpose(quad unpack.Quad, offset, size int) {
	q := make(vectors, len(quad))
	for i, r := range quad {
		q[i] = int(r)
		emit("FMOVQ %d(%v), F%d", offset, firstRow+gp(i), r)
	}
	if t.unfetched > 0 {
		t.prefetch()
		t.unfetched--
	}
	even, odd := vectors{q[0], q[2]}, vectors{q[1], q[3]}
	for half := range 2 {
		zip(half, size).on(v(spare[half]), v(q[0]), v(q[1]))
	}
	for half := range 2 {
		zip(half, size).on(v(odd[half]), v(q[2]), v(q[3]))
	}
	zip(0, 2*size).on(even, spare, odd)
	zip(1, 2*size).on(odd, spare, odd)
}
