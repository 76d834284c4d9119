package cpu

import (
	"math"

	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

// This file has the ordered operations. Each takes a run's tokens one at a time, so a
// token gets the same arithmetic in a prompt as on its own.

// slot returns one head's state in a slot.
func (l *launch) slot(slot int32, head int) []float32 {
	values := l.State.SlotValues() / l.State.Heads
	return l.state[(int(slot)*l.State.Heads+head)*values:][:values]
}

// convolvedColumns is the width of a convolution's task, whose weights and last rows stay in L1.
const convolvedColumns = 512

func planConvolution(_ *processor, key device.Key) plan {
	return plan{scratch: (key.Group + 1) * convolvedColumns, parts: ceilDiv(key.Width, convolvedColumns)}
}

// convolve does some columns of all the runs, so that it transposes their weights only once.
func convolve(l *launch, task int, scratch []float32) {
	first := task * convolvedColumns
	width := min(convolvedColumns, l.Out.Width-first)
	taps := kernel.Rows{Data: scratch, Stride: convolvedColumns}
	for column := range width {
		for tap, weight := range l.vectors[0][(first+column)*l.Group:][:l.Group] {
			taps.Row(tap, width)[column] = weight
		}
	}
	term := taps.Row(l.Group, width)
	kept := l.Group - 1
	remembered := func(slot int32, row int) []float32 {
		return l.slot(slot, 0)[row*device.Pad(l.Out.Width)+first:][:width]
	}
	for i := range l.Wave.Runs {
		run := &l.Wave.Runs[i]
		from := run.From
		if from == device.NoSlot {
			from = run.To
			for row := range kept {
				clear(remembered(from, row))
			}
		}
		// input counts rows from the oldest that is remembered.
		input := func(row int) []float32 {
			if row < kept {
				return remembered(from, row)
			}
			return l.a.From(run.Row(row-kept), first).Data[:width]
		}
		for token := range run.Count() {
			sum := l.out.From(run.Row(token), first).Data[:width]
			l.set.Mul(sum, input(token), taps.Data)
			for tap := 1; tap < l.Group; tap++ {
				l.set.Mul(term, input(token+tap), taps.Row(tap, width))
				l.set.Add(sum, sum, term)
			}
			if bias := l.vectors[1]; bias != nil {
				l.set.Add(sum, sum, bias[first:])
			}
		}
		for row := range kept {
			copy(remembered(run.To, row), input(run.Count()+row))
		}
	}
}

// The rows of a recurrence's two small matrices: what it asks of the state, and the answers.
const (
	byQuery = iota
	byKey
)

func planRecurrence(_ *processor, key device.Key) plan {
	return plan{scratch: 2*device.Pad(key.State.Rows) + 3*device.Pad(key.State.Columns)}
}

// The heads are outermost, so that each worker's range has short and long runs alike.
func recurrenceTasks(l *launch) int { return len(l.Wave.Runs) * l.State.Heads }

// startOf returns the state that a task begins with, or the place for it if that is zeros.
func (l *launch) startOf(task int) []float32 {
	run, head := &l.Wave.Runs[task%len(l.Wave.Runs)], task/len(l.Wave.Runs)
	if run.From == device.NoSlot {
		return l.slot(run.To, head)
	}
	return l.slot(run.From, head)
}

// recur does one head of one run. It reads the state once for both the query and the key, before
// the update, since q × (decay × S + kᵀ × u) = decay × (q × S) + (q · k) × u.
func recur(l *launch, task int, scratch []float32) {
	run, head := &l.Wave.Runs[task%len(l.Wave.Runs)], task/len(l.Wave.Runs)
	keyDim, valueDim, padded := l.State.Rows, l.State.Columns, device.Pad(l.State.Columns)
	keyColumn := head / (l.State.Heads * keyDim / l.A.Width) * keyDim
	asked := kernel.Rows{Data: scratch, Stride: device.Pad(keyDim)}
	answers := kernel.Rows{Data: asked.From(2, 0).Data, Stride: padded}
	update := answers.Row(2, padded)
	clear(update)
	query, key, value := asked.Row(byQuery, keyDim), asked.Row(byKey, keyDim), update[:valueDim]
	questions := 1
	if l.Kind == device.DeltaRule {
		questions = 2
	}

	state, kept := l.startOf(task), l.slot(run.To, head)
	if run.From == device.NoSlot {
		clear(state)
	}
	for token := range run.Count() {
		row := run.Row(token)
		copy(query, l.a.From(row, keyColumn).Data)
		copy(key, l.b.From(row, keyColumn).Data)
		copy(value, l.c.From(row, head*valueDim).Data)
		decay := float32(math.Exp(float64(l.d.From(row, head).Data[0])))
		panels := kernel.Panels{
			Data: state, Depth: keyDim, Count: padded / kernel.Panel, RowStride: padded, PanelStride: kernel.Panel,
		}
		l.set.Multiply(answers, asked, questions, panels, false)
		if l.Kind == device.DeltaRule {
			known := answers.Row(byKey, valueDim)
			l.set.Scale(known, known, -decay)
			l.set.Add(value, value, known)
		}
		l.set.Scale(value, value, l.e.From(row, head).Data[0])

		next := kept
		if token+1 == run.Count() && task+1 < recurrenceTasks(l) {
			next = l.startOf(task + 1)
		}
		l.set.Decay(kept, state, key, update, decay, next)
		state = kept

		out, old := l.out.From(row, head*valueDim).Data[:valueDim], answers.Row(byQuery, valueDim)
		l.set.Mul(query, query, key)
		l.set.Scale(out, value, l.set.Sum(query))
		l.set.Scale(old, old, decay)
		l.set.Add(out, out, old)
	}
}

// A softmaxPool is a weighted mean of each column, whose weights are the softmax of scores that come one by one.
type softmaxPool struct{ largest, weights, sum []float32 }

func (l *launch) softmaxPool(slot int32, first, width int) softmaxPool {
	rows := kernel.Rows{Data: l.slot(slot, 0)[first:], Stride: device.Pad(l.A.Width)}
	return softmaxPool{rows.Row(0, width), rows.Row(1, width), rows.Row(2, width)}
}

// start makes p a pool of one token.
func (p softmaxPool) start(values, scores []float32) {
	copy(p.largest, scores)
	copy(p.sum, values)
	for i := range p.weights {
		p.weights[i] = 1
	}
}

func (p softmaxPool) add(s *kernel.Set, values, scores, scratch []float32) {
	n := len(p.sum)
	rise, weight := scratch[:n], scratch[n:][:n]
	s.Scale(weight, p.largest, -1)
	s.Add(weight, weight, scores)
	s.Clamp(rise, weight, 0, infinity)
	s.Add(p.largest, p.largest, rise)
	// What is in the pool loses weight as the largest score rises.
	s.ExpSum(rise, rise, 0, -1)
	s.Mul(p.weights, p.weights, rise)
	s.Mul(p.sum, p.sum, rise)
	s.Clamp(weight, weight, -infinity, 0)
	s.ExpSum(weight, weight, 0, 1)
	s.Add(p.weights, p.weights, weight)
	s.Mul(weight, weight, values)
	s.Add(p.sum, p.sum, weight)
}

func planCompression(_ *processor, key device.Key) plan { return plan{scratch: 2 * key.Width} }

func compress(l *launch, task int, scratch []float32) {
	run, width := &l.Wave.Runs[task], l.Out.Width
	if run.From != device.NoSlot {
		copy(l.slot(run.To, 0), l.slot(run.From, 0))
	}
	// If blocks overlap, early gathers the first halves, which the next block begins with.
	second := l.A.Width - width
	early, own := l.softmaxPool(run.To, 0, width), l.softmaxPool(run.To, second, width)
	for token := range run.Count() {
		row, position := run.Row(token), run.Position+token
		values, scores := l.a.Row(row, l.A.Width), l.b.Row(row, l.A.Width)
		begins := position%l.Group == 0
		if position == 0 || begins && second == 0 {
			own.start(values[second:], scores[second:])
		} else {
			if begins {
				copy(own.largest, early.largest)
				copy(own.weights, early.weights)
				copy(own.sum, early.sum)
			}
			own.add(l.set, values[second:], scores[second:], scratch)
		}
		if second > 0 && begins {
			early.start(values, scores)
		} else if second > 0 {
			early.add(l.set, values, scores, scratch)
		}
		out := l.out.Row(row, width)
		clear(out)
		for i := 0; (position+1)%l.Group == 0 && i < width; i++ {
			out[i] = own.sum[i] / own.weights[i]
		}
	}
}
