package cpu

import (
	"math/bits"
	"slices"
	"sort"

	"github.com/sluice/sluice/internal/device"
)

func gather(l *launch, task int, _ []float32) {
	words := l.Out.Type.Words(l.Out.Width)
	for row, end := share(l.Rows, rowTasks(l), task); row < end; row++ {
		copy(l.out.Row(row, words), l.a.Row(int(l.routes[row].Row), words))
	}
}

// scatterRows divides its work by the rows of the output, so several routes may name one. They are added in order.
func scatterRows(l *launch, task int, _ []float32) {
	tasks := rowTasks(l)
	for row, route := range l.routes[:l.Rows] {
		if int(route.Row)%tasks != task {
			continue
		}
		a := l.a.Row(row, l.Out.Width)
		out := l.out.Row(int(route.Row), l.Out.Width)
		if route.First {
			l.set.Scale(out, a, route.Weight)
		} else {
			l.set.Scale(a, a, route.Weight)
			l.set.Add(out, out, a)
		}
	}
}

// planExperts plans an expert's two products for every number of rows that it may get.
func planExperts(p *processor, key device.Key) plan {
	chosen := plan{parts: planRows(p, key).parts}
	for bucket := 1; bucket <= key.Bucket; bucket *= 2 {
		gated := planProduct(p, device.Key{
			Kind: device.Gated, Bucket: bucket, Depth: key.Depth, Width: key.Inner,
			InType: key.InType, OutType: key.InnerType, Interleaved: key.Interleaved,
		})
		down := planProduct(p, device.Key{Bucket: bucket, Depth: key.Inner, Width: key.Width, InType: key.InnerType})
		chosen.products = append(chosen.products, [2]plan{gated, down})
		chosen.scratch = max(chosen.scratch, gated.scratch, down.scratch)
	}
	return chosen
}

// A phase is launches that do not depend on each other. Their tasks go to the workers
// together, so that experts with few rows do not cost a wait between workers each.
type phase struct {
	ops      []device.Op
	launches []launch
	ends     []int // The tasks of each launch end at this number.
}

func (p *phase) do(task, worker int) {
	i := sort.SearchInts(p.ends, task+1)
	if i > 0 {
		task -= p.ends[i-1]
	}
	p.launches[i].do(task, worker)
}

// expertPhases is what an Experts becomes: one gather, the first products, the second ones, and one scatter.
type expertPhases [4]phase

func (phases *expertPhases) prepare(l *launch) {
	for i := range phases {
		phases[i].ops = phases[i].ops[:0]
	}
	gathering := device.Op{Kind: device.Gather, Rows: l.Rows, A: l.A, Out: l.B, Routes: l.Routes}
	scattering := device.Op{Kind: device.Scatter, Rows: l.Rows, A: l.D, Out: l.Out, Routes: l.Routes}
	phases[0].ops = append(phases[0].ops, gathering)
	phases[3].ops = append(phases[3].ops, scattering)
	for ops := range l.ExpertOps() {
		if ops[1].Rows > 0 {
			phases[1].ops = append(phases[1].ops, ops[1])
			phases[2].ops = append(phases[2].ops, ops[2])
		}
	}
	for i := range phases {
		phases[i].bind(l)
	}
}

func (p *phase) bind(whole *launch) {
	p.launches = slices.Grow(p.launches[:0], len(p.ops))[:len(p.ops)]
	p.ends = p.ends[:0]
	tasks := 0
	for i := range p.ops {
		op, l := &p.ops[i], &p.launches[i]
		if i+1 < len(p.ops) {
			op.Ahead = p.ops[i+1].Weights[0]
		}
		chosen := whole.plan
		switch products := &whole.products[bits.Len(uint(max(op.Rows, 1)-1))]; op.Kind {
		case device.Gated:
			chosen = &products[0]
		case device.Linear:
			chosen = &products[1]
		}
		// A worker goes on from one expert to the next, and so fetches ahead as if it were alone.
		*l = launch{set: whole.set, threads: 1, Rows: op.Rows}
		l.bind(op, chosen, device.Buffer{})
		l.workspace, l.share = whole.workspace, whole.share
		tasks += l.kind.tasks(l)
		p.ends = append(p.ends, tasks)
	}
}
