package cpu

import (
	"sort"

	"github.com/sluice/sluice/internal/device"
)

// chainRows is the most rows in a task of a chain, so that they stay in L2 from its first launch to its last.
const chainRows = 64

// A chain is one launch, or several that work row by row. A task takes its rows through them all.
type chain struct {
	first, last *launch // Each launch points to the one that follows it.
	end         int     // Among the phase's tasks, those of the chain end at this number.
}

func chainOf(l *launch) chain { return chain{first: l, last: l} }

// A phase is chains that do not depend on each other. Their tasks go to the workers together,
// who wait for each other only at its end.
type phase struct {
	chains []chain
	ahead  *phase // This is the next phase that has a product, if it is known.

	batch   int // It is best to do this many consecutive tasks at a time.
	threads int
}

// prepare divides the phase's work on a wave into tasks.
func (p *phase) prepare(wave *device.Wave, threads int) {
	p.batch, p.threads = 1, threads
	total := 0
	for i := range p.chains {
		tasks := 0
		for l := p.chains[i].first; l != nil; l = l.follower {
			l.Wave = wave
			l.Rows = l.Live(wave)
			tasks = max(tasks, l.tasks())
			p.batch = max(p.batch, l.wide)
		}
		total += tasks
		p.chains[i].end = total
	}
}

func (l *launch) tasks() int {
	switch {
	case l.Rows == 0 || l.Kind == device.Experts:
		return 0
	case l.kind.product != nil:
		return l.divide()
	case l.kind.rows != nil:
		return max(rowTasks(l), ceilDiv(l.Rows, chainRows))
	}
	return l.kind.tasks(l)
}

func (p *phase) tasks() int { return p.chains[len(p.chains)-1].end }

// find returns the first launch of a task's chain, the task's number there, and the chain's count of tasks.
func (p *phase) find(task int) (l *launch, nth, tasks int) {
	i, first := sort.Search(len(p.chains), func(i int) bool { return p.chains[i].end > task }), 0
	if i > 0 {
		first = p.chains[i-1].end
	}
	return p.chains[i].first, task - first, p.chains[i].end - first
}

// do runs the tasks from one up to another.
func (p *phase) do(task, end, worker int) {
	for task < end {
		l, nth, tasks := p.find(task)
		done := 1
		switch {
		case l.kind.product != nil:
			done = min(end-task, l.wide, l.strips-nth%l.strips)
			l.kind.product(l, l.piece(nth, done), p.weightsAfter(task+done, worker), l.scratchOf(worker))
		case l.kind.rows != nil:
			lo, hi := share(l.Rows, tasks, nth)
			for ; l != nil; l = l.follower {
				l.kind.rows(l, lo, hi, l.scratchOf(worker))
			}
		default:
			l.kind.run(l, nth, l.scratchOf(worker))
		}
		task += done
	}
}

// weightsAfter returns the weights that a worker is likely to read once it has done the tasks
// before this one: the next in its range, or else the first of its range in the next product.
func (p *phase) weightsAfter(task, worker int) []byte {
	if _, end := rangeOf(p.tasks(), p.threads, worker); task == end || task == p.tasks() {
		if p = p.ahead; p == nil {
			return nil
		}
		task, _ = rangeOf(p.tasks(), p.threads, worker)
	}
	if task == p.tasks() {
		return nil
	}
	l, nth, _ := p.find(task)
	if l.kind.product == nil {
		return nil
	}
	w := l.weights[0]
	return w.Slice(l.piece(nth, 1).column*(w.N/l.Out.Width), w.N).Data
}
