package cpu

import (
	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

// taskRows is the most rows in a task. Each task packs streamed weights again,
// which at this height costs under one per cent.
const taskRows = 576

// taskOutputs is the fewest outputs that are worth a task.
const taskOutputs = 512

// strip is the width in which a product's columns are divided: that of the widest
// tile, or of the output's grain.
func strip(out device.Operand) int { return max(2*kernel.Panel, out.Grain()) }

func planProduct(p *processor, key device.Key) plan {
	block := kernel.BlockFor(key.InType, key.Bucket, key.Depth)
	strip := strip(key.OutType)
	wide := ceilDiv(max(block.N, taskOutputs/key.Bucket), strip)
	// With several bands there are tasks enough to even the threads out.
	cuts := divide(ceilDiv(key.Width, strip), wide, p.threads, key.Bucket > 1 && key.Bucket < taskRows)
	scratch := block.Scratch(key.InType)
	if key.Kind == device.Gated {
		// The last row is where interleaved halves are parted.
		scratch += (min(key.Bucket, taskRows) + 1) * 2 * wide * strip
	}
	return plan{scratch: scratch, block: block, parts: len(cuts) - 1, cuts: cuts}
}

// divide returns the bounds of tasks that are at most wide strips each, in equal
// numbers for each thread. If they taper, each thread's last ones are single
// strips, which is what the others take from it when it falls behind.
func divide(strips, wide, threads int, taper bool) []int {
	threads = min(threads, strips)
	thin := 0
	if taper && strips/threads > 2*wide {
		thin = wide
	}
	parts := ceilDiv(ceilDiv(strips, threads)-thin, wide)
	cuts := []int{0}
	for t := range threads {
		lo, hi := share(strips, threads, t)
		for part := range parts {
			if _, end := share(hi-lo-thin, parts, part); lo+end > cuts[len(cuts)-1] {
				cuts = append(cuts, lo+end)
			}
		}
		for i := range thin {
			cuts = append(cuts, hi-thin+i+1)
		}
	}
	return cuts
}

// bands is the number of parts into which a product's rows are divided, in whole tiles.
func (l *launch) bands() int {
	height := l.set.Height(l.A.Type)
	return ceilDiv(l.Rows, taskRows/height*height)
}

func productTasks(l *launch) int { return l.bands() * l.parts }

// A piece is the rows and columns of a product's output that one task computes.
type piece struct{ row, rows, column, columns int }

func (l *launch) piece(task int) piece {
	height := l.set.Height(l.A.Type)
	strip := strip(l.Out.Type)
	row, rowEnd := share(ceilDiv(l.Rows, height), l.bands(), task/l.parts)
	column, columnEnd := l.cuts[task%l.parts], l.cuts[task%l.parts+1]
	row, column = row*height, column*strip
	return piece{row, min(rowEnd*height, l.Rows) - row, column, min(columnEnd*strip, l.Out.Width) - column}
}

// following returns the weights that the worker of a task is likely to read next:
// those of the next task in its range, or else of its share of the next product.
func (l *launch) following(task int) []byte {
	tasks := productTasks(l)
	workers := min(l.threads, tasks)
	worker := ((task+1)*workers - 1) / tasks
	if _, end := share(tasks, workers, worker); task+1 < end {
		w := l.weights[0]
		return w.Slice(l.piece(task+1).column*(w.N/l.Out.Width), w.N).Data
	}
	if len(l.ahead) == 0 {
		return nil
	}
	return l.ahead[len(l.ahead)/workers*worker:]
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

func linear(l *launch, task int, scratch []float32) {
	p := l.piece(task)
	l.project(l.out.From(p.row, p.column), 0, p, l.following(task), scratch)
}

// gated multiplies while both halves of a piece are still in this core's cache. The last half goes
// straight to an output of float32, where the product hides the wait for those lines.
func gated(l *launch, task int, scratch []float32) {
	p := l.piece(task)
	width := device.Pad(p.columns)
	gate := kernel.Rows{Data: scratch[l.block.Scratch(l.A.Type):], Stride: width}
	if l.Activation.Interleaved {
		l.gateInterleaved(gate.Data, p, l.following(task), scratch)
		return
	}
	last := gate.From(p.rows, 0)
	if l.Out.Type == device.Float32 {
		last = l.out.From(p.row, p.column)
	}
	hasUp := l.Weights[1].N > 0
	if hasUp {
		l.project(gate, 0, p, l.columns(1, p).Data, scratch)
		l.project(last, 1, p, l.following(task), scratch)
		l.activateGate(gate.Data[:p.rows*width])
	} else {
		l.project(last, 0, p, l.following(task), scratch)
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
