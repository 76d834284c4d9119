package sluice

import (
	"slices"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/size"
	"github.com/sluice/sluice/prefetch"
)

const (
	// manyRows stands for the rows to come, where there is no telling how many. More would not change a plan.
	manyRows = 100_000
	// runtimeBytes is the program's code, the Go runtime and the garbage that it lets build up.
	runtimeBytes = 28 * size.MiB
	// threadBytes is a thread's stacks and its share of the allocator's caches.
	threadBytes = size.MiB / 2
	// callBytes is a call's goroutines and channels, and the one ordinary row that it may always
	// have. There is room for those of freeCalls in what the queue holds back.
	callBytes = 128 << 10
	freeCalls = 4
	// tolerated is the factor by which calls may differ from those that a plan was made for.
	tolerated = 2
)

// The names of the uses that all of a model's calls share.
const (
	tokenizerUse = "tokenizer"
	parsingUse   = "config and headers"
	runtimeUse   = "runtime"
)

// onHeap counts half as much again, for the collector's slack.
func onHeap(name string, bytes int64) execute.Use {
	return execute.Use{Name: name, Bytes: bytes + bytes/2}
}

// fixedUses lists the memory that no plan controls, with the given number of tokenizers.
func (c *call) fixedUses(tokenizers int, own ...execute.Use) []execute.Use {
	m := c.model
	uses := slices.Concat(
		[]execute.Use{onHeap(tokenizerUse, int64(tokenizers)*m.tokenizerBytes), c.parsingUse()}, own,
		[]execute.Use{{Name: runtimeUse, Bytes: runtimeBytes + int64(m.options.Threads)*threadBytes}}, c.recipe.uses)
	return slices.DeleteFunc(uses, func(u execute.Use) bool { return u.Bytes == 0 })
}

// demand works out what the planner must provide for the call.
func (c *call) demand(fixed []execute.Use) {
	m, r := c.model, c.recipe
	job := prefetch.Demands{
		Lane: c.lane, Policy: m.options.Policy, Threads: m.options.Threads, Fixed: fixed, RowBytes: c.found.RowBytes, Rows: c.found.Work,
		Eager: m.options.NoCapture, ScratchDir: m.options.ScratchDir, Shape: execute.Shape{Candidates: r.sampling.MaxCandidates(c.lane.Vocabulary()), Probes: r.probes},
	}
	job.Shape.Adjustments = r.rules.MaxAdjustments(c.lane.Context())
	if r.draws > 0 {
		job.Rows.Output = float64(r.draws)
	}
	whole, _ := c.lane.Whole()
	if job.Rows.Scored = r.scored; m.options.NoSharing || r.scored || whole {
		job.Rows.Shared = 0
	}
	c.demands = job
}

// jointDemands is those of some calls on one lane together, with what others have
// borrowed. With no calls it has only that. The engine is locked.
func (e *engine) jointDemands(calls []*call) (all prefetch.Demands) {
	if len(calls) > 0 {
		all = planningDemands(calls)
	}
	for _, c := range e.borrowers {
		if !slices.Contains(calls, c) {
			all.Fixed = addUses(all.Fixed, c.borrowed)
		}
	}
	if len(calls) > freeCalls {
		all.Fixed = append(all.Fixed, execute.Use{Name: "calls", Bytes: int64(len(calls)-freeCalls) * callBytes})
	}
	// A caller that has stalled gives none of its rows back, so a plan must leave them their room.
	all.RowBytes = max(all.RowBytes, e.queue.Held())
	return all
}

// planningDemands is those of one or more calls together.
func planningDemands(calls []*call) prefetch.Demands {
	all := calls[0].demands
	all.Fixed = slices.Clone(all.Fixed)
	for _, c := range calls[1:] {
		a, b := all.Rows, c.demands.Rows
		all.Rows = prefetch.Rows{
			Count: a.Count + b.Count, Prompt: max(a.Prompt, b.Prompt), Shared: min(a.Shared, b.Shared), Output: max(a.Output, b.Output),
			Bytes: max(a.Bytes, b.Bytes), Heap: max(a.Heap, b.Heap), Scored: a.Scored && b.Scored,
		}
		all.Shape, all.RowBytes = jointShape(all.Shape, c.demands.Shape), max(all.RowBytes, c.demands.RowBytes)
		all.Fixed = addUses(all.Fixed, c.demands.Fixed)
	}
	return all
}

// addUses adds one call's fixed uses to those of others.
func addUses(all, more []execute.Use) []execute.Use {
	for _, use := range more {
		switch i := slices.IndexFunc(all, func(u execute.Use) bool { return u.Name == use.Name }); {
		case i < 0:
			all = append(all, use)
		case use.Name == tokenizerUse || use.Name == parsingUse || use.Name == runtimeUse: // Calls share these.
			all[i].Bytes = max(all[i].Bytes, use.Bytes)
		default:
			all[i].Bytes += use.Bytes
		}
	}
	return all
}

func jointShape(a, b execute.Shape) execute.Shape {
	return execute.Shape{
		Candidates: max(a.Candidates, b.Candidates), Probes: max(a.Probes, b.Probes), Adjustments: max(a.Adjustments, b.Adjustments),
	}
}

// suits reports whether the load can meet some demands on its lane, about as
// fast as one that was planned for them.
func (l *load) suits(job prefetch.Demands) bool {
	shape, was, is := l.plan.Shape, l.planned.Rows, job.Rows
	switch {
	case job.Shape.Candidates > shape.Candidates, job.Shape.Probes > shape.Probes, job.Shape.Adjustments > shape.Adjustments,
		l.rowBytes(job) < max(job.RowBytes, l.plan.RowBytes/tolerated),
		min(is.Count, manyRows) > tolerated*was.Count,
		was.Scored && !is.Scored, is.Scored && shape.Tokens > tolerated*shape.Sequences:
		return false
	}
	// Where every weight stays, the lengths of the rows took nothing from the wave.
	return l.plan.Mode == prefetch.Resident || is.Prompt <= tolerated*was.Prompt && is.Output <= tolerated*max(was.Output, 1)
}

// spareBytes is what the budget has beyond the plan, with the given fixed uses in place of those planned.
func (l *load) spareBytes(job prefetch.Demands) int64 {
	return l.plan.Budget - l.plan.Bytes() + execute.Total(l.planned.Fixed) - execute.Total(job.Fixed)
}

// rowBytes is the memory for rows in flight. They give way to other fixed uses than were planned.
func (l *load) rowBytes(job prefetch.Demands) int64 {
	return max(l.plan.RowBytes+min(l.spareBytes(job), 0), 0)
}
