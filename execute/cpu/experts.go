package cpu

import (
	"math/bits"
	"slices"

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

// planExperts plans the parts of an Experts for every number of routes that they may get.
func planExperts(p *processor, key device.Key) plan {
	var chosen plan
	for bucket := 1; bucket < 2*key.Bucket*key.Top; bucket *= 2 {
		rows := min(bucket, key.Bucket) // An expert has at most one route from each token.
		gated := planProduct(p, device.Key{
			Kind: device.Gated, Bucket: rows, Depth: key.Depth, Width: key.Inner,
			InType: key.InType, OutType: key.InnerType, Interleaved: key.Interleaved,
		})
		down := planProduct(p, device.Key{Bucket: rows, Depth: key.Inner, Width: key.Width, InType: key.InnerType})
		moves := planRows(p, device.Key{Bucket: bucket, Width: key.Width})
		chosen.steps = append(chosen.steps, [3]plan{gated, down, moves})
		chosen.scratch = max(chosen.scratch, gated.scratch, down.scratch)
	}
	return chosen
}

// An expertPass is what an Experts becomes: a phase each for one gather, the first products, the
// second ones, and one scatter. So experts with few rows do not cost a wait between workers each.
type expertPass struct {
	phases   [4]phase
	ops      [4][]device.Op
	launches [4][]launch
}

func (e *expertPass) bind(whole *launch) []phase {
	experts := *whole.Experts
	routes, count := whole.Routing.Between(experts[0].Number, experts[len(experts)-1].Number)
	if count == 0 {
		return nil
	}
	e.ops[0] = append(e.ops[0][:0], device.Op{
		Kind: device.Gather, Rows: count, A: whole.A, Out: whole.B, Routes: routes,
	})
	e.ops[1], e.ops[2] = e.ops[1][:0], e.ops[2][:0]
	for ops := range whole.ExpertOps() {
		e.ops[1] = append(e.ops[1], ops[1])
		e.ops[2] = append(e.ops[2], ops[2])
	}
	e.ops[3] = append(e.ops[3][:0], device.Op{
		Kind: device.Scatter, Rows: count, A: whole.D, Out: whole.Out, Routes: routes,
	})
	for i, ops := range e.ops {
		p := &e.phases[i]
		e.launches[i] = slices.Grow(e.launches[i][:0], len(ops))[:len(ops)]
		p.chains = p.chains[:0]
		for j := range ops {
			l := &e.launches[i][j]
			// The experts divide the threads among them.
			*l = launch{set: whole.set, threads: ceilDiv(whole.threads, len(ops))}
			l.bind(&ops[j], whole.planOfPart(&ops[j]), device.Buffer{})
			l.workspace, l.share = whole.workspace, whole.share
			p.chains = append(p.chains, chainOf(l))
		}
	}
	e.phases[1].ahead = &e.phases[2]
	return e.phases[:]
}

// planOfPart returns the plan of one of the operations that an Experts is made of.
func (l *launch) planOfPart(op *device.Op) *plan {
	plans := &l.steps[bits.Len(uint(op.Rows-1))]
	switch op.Kind {
	case device.Gated:
		return &plans[0]
	case device.Linear:
		return &plans[1]
	}
	return &plans[2]
}
