package main

import "fmt"

const tileParams = "a *float32, lda int, b *float32, ldb int, panelStride int, c *float32, ldc int, k int, " +
	"panels int, add bool, ahead uintptr, step int"

// tile writes the matrix kernel for height rows of a. Each output has one
// accumulator, fed in order of k.
//
// A register holds four columns of one row of a, and the multiplies pick their
// lane from it, so nothing is broadcast. The tallest tile has 24 accumulators,
// which cover the latency of four multiply pipes, and loads 22 registers for 96 multiplies.
func tile(height int) {
	t := tiler{height: height, frame: text(fmt.Sprint("tile", height), tileParams, "")}
	// Two panels at a time where they fit beside a and a pair of b.
	if height*2*panel/lanes+height+2 <= regs {
		t.sweep("wide", 2)
	}
	t.sweep("narrow", 1)
	emit("RET")
}

type tiler struct {
	frame
	height int
}

// A tile's registers, after its parameters.
const (
	bRow  gp = 12 // A second panel has the register after it.
	kLeft gp = 14
	cRow  gp = 15
	aRow  gp = 19 // Each further row has the next register.
)

// sweep computes the tile across the given number of panels at a time.
func (t tiler) sweep(name string, panels int) {
	width, arg := panels*panel/lanes, t.arg
	while(name, arg["panels"], panels, func() {
		emit("CBZ %v, %sZero", arg["add"], name)
		t.outputs(width, "FLDPQ %[1]s, %[2]s")
		emit("B %sStart", name)
		label(name + "Zero")
		zero.on(span(0, t.height*width))
		label(name + "Start")

		t.rewind(panels)
		while(name+"Four", kLeft, lanes, func() { t.multiply(panels, lanes, "FMOVQ") })
		while(name+"One", kLeft, 1, func() { t.multiply(panels, 1, "FMOVS") })

		t.outputs(width, "FSTPQ %[2]s, %[1]s")
		emit("ADD $%d, %v", panels*panel*4, arg["c"])
	})
}

// rewind goes to the start of k, in every row of a and in the next panels of b.
func (t tiler) rewind(panels int) {
	emit("MOVD %v, %v", t.arg["a"], aRow)
	for r := range gp(t.height - 1) {
		emit("ADD %v, %v, %v", t.arg["lda"], aRow+r, aRow+r+1)
	}
	for p := range gp(panels) {
		emit("MOVD %v, %v", t.arg["b"], bRow+p)
		emit("ADD %v, %v", t.arg["panelStride"], t.arg["b"])
	}
	emit("MOVD %v, %v", t.arg["k"], kLeft)
}

// outputs writes format with the place in c of each pair of accumulators, and the pair.
func (t tiler) outputs(width int, format string) {
	emit("MOVD %v, %v", t.arg["c"], cRow)
	for r := range t.height {
		if r > 0 {
			emit("ADD %v, %v", t.arg["ldc"], cRow)
		}
		for j := 0; j < width; j += 2 {
			emit(format, fmt.Sprintf("%d(%v)", 16*j, cRow), fmt.Sprintf("(F%d, F%d)", r*width+j, r*width+j+1))
		}
	}
}

// multiply adds some columns of a times as many rows of b to the accumulators.
// b passes through the registers that are left, a pair at a time.
func (t tiler) multiply(panels, columns int, loadA string) {
	const perPanel = panel / lanes
	width := panels * perPanel
	a := span(t.height*width, t.height)
	for r := range a {
		emit("%s.P %d(%v), F%d", loadA, 4*columns, aRow+gp(r), a[r])
	}
	free := a[t.height-1] + 1
	pairs := (regs - free) / 2
	for column := range columns {
		if column%2 == 1 {
			t.prefetch()
		}
		for j := 0; j < width; j += 2 {
			b := span(free+(column*width+j)/2%pairs*2, 2)
			emit("FLDPQ %d(%v), (F%d, F%d)", j%perPanel*16, bRow+gp(j/perPanel), b[0], b[1])
			for r := range a {
				fmlaBy.lane(column).on(span(r*width+j, 2), b, v(a[r]))
			}
		}
		for p := range gp(panels) {
			emit("ADD %v, %v", t.arg["ldb"], bRow+p)
		}
	}
}
