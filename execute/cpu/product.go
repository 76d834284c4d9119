package cpu

import (
	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

// A product's rows are divided into bands of between so many rows. Each band packs stored weights again,
// at the cost of about three rows. Packed weights allow bands whose input and output stay in L2.
var (
	storedBands = bandRows{least: 144, most: 576}
	packedBands = bandRows{least: 48, most: 192}
)

type bandRows struct{ least, most int }

// pieceOutputs is the fewest outputs that are worth a piece of their own.
const pieceOutputs = 512

// threadTasks for each thread are enough to even the threads out.
const threadTasks = 8

// narrowestStrip is the least width into which a product's columns are divided: that of the widest
// tile, or of the output's grain.
func narrowestStrip(out device.Operand) int { return max(2*kernel.Panel, out.Grain()) }

func planProduct(_ *processor, key device.Key) plan {
	block := kernel.BlockFor(key.InType, key.Bucket, key.Depth)
	strip := narrowestStrip(key.OutType)
	wide := ceilDiv(max(block.N, pieceOutputs/key.Bucket), strip)
	scratch := block.Scratch(key.InType)
	if key.Kind == device.Gated {
		halves := 1
		if key.Interleaved || key.OutType != device.Float32 {
			halves = 2
		}
		// The last row is where interleaved halves are parted.
		scratch += (min(key.Bucket, storedBands.most) + 1) * halves * wide * strip
	}
	return plan{scratch: scratch, block: block, wide: wide}
}

// A division cuts a product's output into bands of rows, and those into strips. Each strip of a band is a task.
type division struct {
	bands, strips int
	strip         int // A strip has this many columns.
	height        int // A band is whole tiles of this many rows.
}

// divide chooses the launch's division for its live rows, and returns the number of tasks.
func (l *launch) divide() int {
	rows := storedBands
	if l.weights[0].IsPacked() {
		rows = packedBands
	}
	d := division{strip: narrowestStrip(l.Out.Type), height: l.set.Height(l.A.Type)}
	d.strips = ceilDiv(l.Out.Width, d.strip)
	fewest := ceilDiv(l.Rows, rows.most/d.height*d.height)
	d.bands = max(fewest, min(ceilDiv(threadTasks*l.threads, d.strips), l.Rows/rows.least))
	// A thin slice is divided by rows alone, or each thread would read all the input for a few columns.
	if d.strips <= l.wide && l.Rows >= rows.least*l.threads {
		d.strip *= d.strips
		d.strips = 1
		d.bands = max(ceilDiv(fewest, l.threads), min(threadTasks, l.Rows/rows.least/l.threads)) * l.threads
	}
	l.division = d
	return d.bands * d.strips
}

// A piece is the rows and columns of a product's output that are computed at one go.
type piece struct{ row, rows, column, columns int }

// piece returns the piece of some consecutive tasks of one band.
func (l *launch) piece(task, tasks int) piece {
	first, end := share(ceilDiv(l.Rows, l.height), l.bands, task/l.strips)
	p := piece{row: first * l.height, column: task % l.strips * l.strip}
	p.rows = min(end*l.height, l.Rows) - p.row
	p.columns = min(tasks*l.strip, l.Out.Width-p.column)
	return p
}

// columns returns the rows of Weights[i] that give a piece's columns.
func (l *launch) columns(i int, p piece) kernel.Weights {
	return l.weights[i].Slice(p.column, p.column+p.columns)
}

// project computes a piece of A × Weights[i]ᵀ + Vectors[i] at the start of out.
func (l *launch) project(out kernel.Rows, i int, p piece, next []byte, scratch []float32) {
	l.set.Linear(out, l.a.From(p.row, 0), l.A.Type, p.rows, l.columns(i, p), next, l.block, scratch)
	if bias := l.vectors[i]; bias != nil {
		for r := range p.rows {
			row := out.Row(r, p.columns)
			l.set.Add(row, row, bias[p.column:])
		}
	}
}

func linear(l *launch, p piece, next []byte, scratch []float32) {
	l.project(l.out.From(p.row, p.column), 0, p, next, scratch)
}

// gated multiplies while both halves of a piece are still in this core's cache. The last half goes
// straight to an output of float32, where the product hides the wait for those lines.
func gated(l *launch, p piece, next []byte, scratch []float32) {
	width := device.Pad(p.columns)
	gate := kernel.Rows{Data: scratch[l.block.Scratch(l.A.Type):], Stride: width}
	if l.Activation.Interleaved {
		l.gateInterleaved(gate.Data, p, next, scratch)
		return
	}
	last := gate.From(p.rows, 0)
	if l.Out.Type == device.Float32 {
		last = l.out.From(p.row, p.column)
	}
	hasUp := l.Weights[1].N > 0
	if hasUp {
		l.project(gate, 0, p, l.columns(1, p).Data, scratch)
		l.project(last, 1, p, next, scratch)
		l.activateGate(gate.Data[:p.rows*width])
	} else {
		l.project(last, 0, p, next, scratch)
	}
	for r := range p.rows {
		row := last.Row(r, width)
		if hasUp {
			l.applyGate(row, gate.Row(r, width))
		} else {
			l.activateGate(row)
		}
		if l.Out.Type != device.Float32 {
			l.put(p.row+r, p.column, row[:p.columns])
		}
	}
}

// gateInterleaved computes a piece whose two halves come of one product, which goes in room.
func (l *launch) gateInterleaved(room []float32, p piece, next []byte, scratch []float32) {
	width := device.Pad(p.columns)
	both := kernel.Rows{Data: room, Stride: 2 * width}
	l.project(both, 0, piece{p.row, p.rows, 2 * p.column, 2 * p.columns}, next, scratch)
	halves := both.Row(p.rows, 2*width)
	gate, up := halves[:width], halves[width:]
	for r := range p.rows {
		split(gate, up, both.Row(r, 2*width))
		l.activateGate(gate)
		l.applyGate(up, gate)
		l.put(p.row+r, p.column, up[:p.columns])
	}
}
