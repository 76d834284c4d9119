package engine

import (
	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/prefetch"
)

const (
	// manyRows stands for the rows to come, where there is no telling how many. More would not change a plan.
	manyRows = 100_000
	// tolerated is the factor by which calls may differ from those that a plan was made for.
	tolerated = 2
)

// demands is those of one or more of the engine's calls together, without a budget or fixed uses.
func (e *engine) demands(calls []*Call) prefetch.Demands {
	all := calls[0].demands
	all.Fixed = nil
	for _, c := range calls[1:] {
		all.Rows = jointRows(all.Rows, c.demands.Rows)
		all.Shape = jointShape(all.Shape, c.demands.Shape)
		all.RowBytes = max(all.RowBytes, c.demands.RowBytes)
		all.Guessing = all.Guessing || c.demands.Guessing
		all.EndsEarly = all.EndsEarly || c.demands.EndsEarly
	}
	// A caller that has stalled gives none of its rows back, so a plan must leave them their room.
	all.RowBytes = max(all.RowBytes, e.queue.Held())
	return all
}

func jointRows(a, b prefetch.Rows) prefetch.Rows {
	return prefetch.Rows{
		Count:   a.Count + b.Count,
		Prompt:  max(a.Prompt, b.Prompt),
		Shared:  min(a.Shared, b.Shared),
		Output:  max(a.Output, b.Output),
		Bytes:   max(a.Bytes, b.Bytes),
		Heap:    max(a.Heap, b.Heap),
		Scored:  a.Scored && b.Scored,
		Rewinds: a.Rewinds || b.Rewinds,
	}
}

func jointShape(a, b execute.Shape) execute.Shape {
	return execute.Shape{
		Candidates:  max(a.Candidates, b.Candidates),
		Probes:      max(a.Probes, b.Probes),
		Adjustments: max(a.Adjustments, b.Adjustments),
	}
}

// suits reports whether the load can meet some demands about as fast as one that was planned for them.
func (l *load) suits(d prefetch.Demands, spare int64) bool {
	shape := l.plan.Shape
	was, is := l.share.demands.Rows, d.Rows
	switch {
	case jointShape(shape, d.Shape) != jointShape(shape, shape),
		!l.hasRoomForRows(d, spare),
		min(is.Count, manyRows) > tolerated*was.Count,
		was.Scored && !is.Scored,
		is.Rewinds && !was.Rewinds && l.plan.StateSlots > 0,
		is.Scored && shape.Tokens > tolerated*shape.Sequences:
		return false
	case l.plan.Mode == prefetch.Resident: // The lengths of the rows took nothing from the wave.
		return true
	}
	return is.Prompt <= tolerated*was.Prompt && is.Output <= tolerated*max(was.Output, 1)
}

func (l *load) hasRoomForRows(d prefetch.Demands, spare int64) bool {
	return l.rowBytes(spare) >= max(d.RowBytes, l.plan.RowBytes/tolerated)
}

// rowBytes is the memory for rows in flight. They give way if the budget has less than nothing to spare.
func (l *load) rowBytes(spare int64) int64 { return max(l.plan.RowBytes+min(spare, 0), 0) }

// footprint is the memory that the load's plan controls.
func (l *load) footprint() int64 { return l.plan.Bytes() - execute.Total(l.share.demands.Fixed) }
