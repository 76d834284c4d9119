package cpu

import (
	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

// headRows is the most rows in a task of a product by heads.
const headRows = 288

func planHeadProduct(_ *processor, key device.Key) plan {
	rows := min(key.Bucket, headRows)
	if key.Kind == device.HeadLinearT {
		return plan{scratch: (rows + key.Group) * device.Pad(key.Inner)}
	}
	block := kernel.BlockFor(device.Float32, key.Bucket, key.Inner)
	return plan{scratch: rows*device.Pad(key.Group) + block.Scratch(device.Float32), block: block}
}

func (l *launch) heads() int { return l.Weights[0].N / l.Group }

func headProductTasks(l *launch) int { return l.heads() * ceilDiv(l.Rows, headRows) }

// headProduct multiplies some rows of one head in scratch, since a product writes whole panels.
func headProduct(l *launch, task int, scratch []float32) {
	head, first := task%l.heads(), task/l.heads()*headRows
	rows := min(headRows, l.Rows-first)
	depth, width := l.A.Width/l.heads(), l.Out.Width/l.heads()
	a := l.a.From(first, head*depth)
	out := kernel.Rows{Data: scratch, Stride: device.Pad(width)}
	rest := out.From(rows, 0)
	top := head*l.Group + l.First
	if l.Kind == device.HeadLinearT {
		l.set.WidenRows(rest, l.weights[0].Slice(top, top+depth))
		w := kernel.Panels{
			Data: rest.Data, Depth: depth,
			Count: rest.Stride / kernel.Panel, RowStride: rest.Stride, PanelStride: kernel.Panel,
		}
		l.set.Multiply(out, a, rows, w, false)
	} else {
		l.set.Linear(out, a, device.Float32, rows, l.weights[0].Slice(top, top+width), nil, l.block, rest.Data)
	}
	for r := range rows {
		copy(l.out.From(first+r, head*width).Data, out.Row(r, width))
	}
}
