package main

import (
	"fmt"
	"math"
)

// The layouts are described in package kernel's int8.go.
const (
	blockValues = 64
	blockWords  = blockValues / 4
)

// tileInt8 writes the int8 matrix kernel for height rows of a, which needs the
// dot-product extension. A block's sums are exact integers, and fill the
// registers, so the float32 sums of the blocks are kept in c.
func tileInt8(height int) {
	t := tiler{height: height, frame: text(fmt.Sprint("tile", height, "Int8"), tileParams, "")}
	const width = panel / lanes
	sums := span(0, height*width)
	a := span(len(sums), height)
	b := span(len(sums)+height, width)
	topBits := v(regs - 1)
	emit("VMOVI $128, V%d.B16", topBits[0])
	while("panel", t.arg["panels"], 1, func() {
		emit("CBNZ %v, start", t.arg["add"])
		zero.on(sums)
		t.outputs(width, "FSTPQ %[2]s, %[1]s")
		label("start")
		t.rewind(1)
		while("block", kLeft, 1, func() {
			zero.on(sums)
			for word := range blockWords {
				if word%lanes == 0 {
					for r := range a {
						emit("FMOVQ.P 16(%v), F%d", aRow+gp(r), a[r])
					}
				}
				if word%2 == 1 {
					t.prefetch()
				}
				load(bRow, b)
				eor.on(b, b, topBits) // takes off the weights' offset of 128
				for r := range a {
					sdot.lane(word%lanes).on(sums[r*width:][:width], b, v(a[r]))
				}
			}
			load(bRow, b)
			scvtf.on(sums, sums)
			fmul.on(sums, sums, b)
			emit("MOVD %v, %v", t.arg["c"], cRow)
			for r := range a {
				emit("FMOVS.P 8(%v), F%d", aRow+gp(r), a[r]) // the scale, and past the offset
				emit("VLD1 (%v), %v", cRow, b)
				fmlaBy.lane(0).on(b, sums[r*width:][:width], v(a[r]))
				emit("VST1 %v, (%v)", b, cRow)
				emit("ADD %v, %v", t.arg["ldc"], cRow)
			}
		})
		emit("ADD $%d, %v", panel*4, t.arg["c"])
	})
	emit("RET")
}

// A quantizer is a kernel that rounds blocks to int8, with its constants in registers 28 to 31.
type quantizer struct {
	frame
	round, most, step, least vectors
}

// quantize starts a kernel whose values come out plus offset. Adding 1.5 × 2^23
// rounds to an integer, and leaves that in the low byte.
func quantize(name string, offset float32) quantizer {
	q := quantizer{text(name, "dst *float32, src *float32, blocks int", ""), v(28), v(29), v(30), v(31)}
	splat(3<<22+offset, q.round)
	splat(math.MaxInt8, q.most)
	splat(1.0/math.MaxInt8, q.step)
	splat(1e-30, q.least)
	return q
}

// keepLargest compares magnitudes as integers, so that a NaN wins and spoils the scale.
func keepLargest(largest, from, temporary vectors) {
	fabs.on(temporary, from)
	umax.on(largest, largest, temporary)
}

func (q quantizer) rounded(to, from, by vectors) {
	move(to, q.round)
	fmla.on(to, from, by)
}

// quantizePanel writes the kernel that turns blocks of a float32 panel into int8.
func quantizePanel() {
	q := quantize("quantizePanel", 128)
	const row, left gp = 3, 4
	dst := q.arg["dst"]
	src := q.arg["src"]
	by := span(12, 4)
	word := span(16, 4)
	while("block", q.arg["blocks"], 1, func() {
		move(z, q.least)
		emit("MOVD %v, %v", src, row)
		emit("MOVD $%d, %v", blockValues, left)
		while("largest", left, 1, func() {
			load(row, x)
			keepLargest(z, x, x)
		})
		fdiv.on(by, q.most, z)
		emit("MOVD $%d, %v", blockWords, left)
		while("word", left, 1, func() {
			load(src, x)
			q.rounded(word, x, by)
			for i := 1; i < 4; i++ {
				load(src, x)
				q.rounded(y, x, by)
				sli(8*i).on(word, y)
			}
			store(word, dst)
		})
		fmul.on(z, z, q.step)
		store(z, dst)
	})
	emit("RET")
}

// quantizeRow writes the kernel that turns blocks of a row into int8.
func quantizeRow() {
	q := quantize("quantizeRow", 0)
	block, temporary, packed := span(0, blockValues/lanes), span(16, 4), span(20, 4)
	largest, by, sum := v(24), v(25), v(26)
	while("block", q.arg["blocks"], 1, func() {
		move(packed, q.least)
		for i := range packed {
			load(q.arg["src"], block[4*i:][:4])
			keepLargest(packed, block[4*i:][:4], temporary)
		}
		umax.on(packed[:2], packed[:2], packed[2:])
		umax.on(largest, packed[:1], packed[1:2])
		umaxv.on(largest, largest)
		emit("VDUP V%d.S[0], V%[1]d.S4", largest[0])
		fdiv.on(by, q.most, largest)
		zero.on(sum)
		for i := range packed {
			t := temporary
			q.rounded(t, block[4*i:][:4], by)
			evenHalves.on(t[:2], vectors{t[0], t[2]}, vectors{t[1], t[3]})
			evenBytes.on(v(packed[i]), t[:1], t[1:2])
			sadalp.on(sum, v(packed[i]))
		}
		store(packed, q.arg["dst"])
		fmul.on(largest, largest, q.step)
		saddlv.on(sum, sum)
		neg.on(sum, sum)
		shl(7).on(sum, sum)
		emit("FSTPS.P (F%d, F%d), 8(%v)", largest[0], sum[0], q.arg["dst"])
	})
	emit("RET")
}
