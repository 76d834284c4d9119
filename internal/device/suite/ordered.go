package suite

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// A sequence is what an ordered operation has to compute one sequence's results from.
type sequence struct {
	shape
	inputs  [device.MaxInputs][][]float64 // Each input has a row for each token.
	filters []float64
	bias    []float64
}

// An orderedReference is what an ordered kind must give, and the shapes to try it with. It
// sees a whole sequence, and so owes nothing to how a device keeps its state.
type orderedReference struct {
	want   func(sequence) [][]float64
	state  func(shape) device.State
	shapes []shape
}

// In the shapes of a recurrence, the group is the width of a key.
var recurrences = []shape{
	{name: "heads", in: []int{32, 32, 64, 2, 2}, out: 64, group: 16},
	{name: "shared_keys", in: []int{20, 20, 42, 6, 6}, out: 42, group: 10},
	{name: "128", in: []int{128, 128, 80, 1, 1}, out: 80, group: 128},
	{name: "250", in: []int{250, 250, 20, 1, 1}, out: 20, group: 250},
}

var orderedReferences = map[device.Kind]orderedReference{
	device.Convolve: {convolve, convolutionState, []shape{
		{name: "4", in: []int{70}, out: 70, group: 4, vectors: [2]int{4 * 70}},
		{name: "biased", in: []int{21}, out: 21, group: 3, vectors: [2]int{3 * 21, 21}},
		{name: "2", in: []int{16}, out: 16, group: 2, vectors: [2]int{2 * 16}},
	}},
	device.Recur:     {func(s sequence) [][]float64 { return recur(s, false) }, recurrenceState, recurrences},
	device.DeltaRule: {func(s sequence) [][]float64 { return recur(s, true) }, recurrenceState, recurrences},
	device.Compress: {compress, compressionState, []shape{
		{name: "4", in: []int{37, 37}, out: 37, group: 4},
		{name: "32", in: []int{16, 16}, out: 16, group: 32},
		{name: "overlap", in: []int{42, 42}, out: 21, group: 4},
	}},
}

func orderedChecks() (checks []Check) {
	for _, o := range device.Operations {
		reference := orderedReferences[o.Kind]
		for _, s := range reference.shapes {
			checks = append(checks, check(s.title(o.Kind), func(r *rig) { reference.try(r, o.Kind, s, 37, 1, 9) }))
		}
	}
	return checks
}

func largeOrderedChecks() []Check {
	wide := shape{in: []int{16 * 128, 16 * 128, 32 * 128, 32, 32}, out: 32 * 128, group: 128}
	many := shape{in: []int{8, 8, 16 * 64, 16, 16}, out: 16 * 64, group: 8}
	short := slices.Repeat([]int{1, 2}, 150)
	delta, plain := orderedReferences[device.DeltaRule], orderedReferences[device.Recur]
	return []Check{
		check("large/delta_rule", func(r *rig) { delta.try(r, device.DeltaRule, wide, 30) }),
		check("large/recur", func(r *rig) { plain.try(r, device.Recur, many, short...) }),
	}
}

func (reference orderedReference) try(r *rig, kind device.Kind, s shape, lengths ...int) {
	op, vectors := s.op(r, kind)
	t := newTrial(lengths...)
	inputs := r.orderedInputs(kind, s, len(t.tokens))
	t.in = each(len(inputs), func(i int) sheet { return filled(device.Float32, inputs[i]) })
	t.ordered = true
	t.ops = func(_ way, in, out []device.Tensor) []device.Op {
		op.State = reference.state(s)
		// A slot's last user may leave anything in it.
		op.State.Buffer = r.upload(poison(4 * t.slots() * op.State.SlotValues()))
		return []device.Op{withTensors(op, in, out[0])}
	}
	var want [][]float64
	for _, length := range lengths {
		one := sequence{shape: s, filters: vectors[0], bias: vectors[1]}
		for i, rows := range inputs {
			one.inputs[i] = rows[len(want):][:length]
		}
		want = append(want, reference.want(one)...)
	}
	t.expect(device.Float32, s.out, 5*rounding, func(id int) []float64 { return want[id] })
	r.try(t)
}

// orderedInputs gives values in the ranges that models keep them in, and some at their edges.
func (r *rig) orderedInputs(kind device.Kind, s shape, tokens int) [][][]float64 {
	inputs := each(len(s.in), func(i int) [][]float64 { return r.normal(tokens, s.in[i], 1) })
	switch kind {
	case device.Compress:
		// Exponentials of these scores overflow or vanish, unless the largest is taken from them.
		for _, scores := range inputs[1] {
			scores[0] = float64(float32(scores[0] + 200))
			scores[1] = float64(float32(scores[1] - 200))
		}
	case device.Recur, device.DeltaRule:
		// The delta rule is stable only with keys of about unit length, and rates below 1.
		inputs[1] = r.normal(tokens, s.in[1], 1/math.Sqrt(float64(s.group)))
		for token := range tokens {
			for head := range s.in[3] {
				inputs[3][token][head] = float64(-r.Float32() / 4)
				inputs[4][token][head] = float64(r.Float32())
			}
		}
		inputs[3][5][0] = 0
		inputs[3][20][0] = -200
	}
	return inputs
}

func convolutionState(s shape) device.State {
	return device.State{Heads: 1, Rows: s.group - 1, Columns: s.out}
}

func convolve(s sequence) [][]float64 {
	a := append(slices.Repeat([][]float64{make([]float64, s.out)}, s.group-1), s.inputs[0]...)
	return each(len(s.inputs[0]), func(token int) []float64 {
		return each(s.out, func(c int) float64 {
			total := dot(part(s.filters, c, s.out), each(s.group, func(i int) float64 { return a[token+i][c] }))
			if s.bias != nil {
				total += s.bias[c]
			}
			return total
		})
	})
}

func recurrenceState(s shape) device.State {
	return device.State{Heads: s.in[3], Rows: s.group, Columns: s.out / s.in[3]}
}

func recur(s sequence, delta bool) [][]float64 {
	heads, keyHeads := s.in[3], s.in[0]/s.group
	// Each column of Out has its own column of a head's matrix.
	state := each(s.out, func(int) []float64 { return make([]float64, s.group) })
	return each(len(s.inputs[0]), func(token int) []float64 {
		return each(s.out, func(c int) float64 {
			head := c * heads / s.out
			query := part(s.inputs[0][token], head*keyHeads/heads, keyHeads)
			key := part(s.inputs[1][token], head*keyHeads/heads, keyHeads)
			value, decay, rate := s.inputs[2][token][c], math.Exp(s.inputs[3][token][head]), s.inputs[4][token][head]
			if delta {
				value -= decay * dot(key, state[c])
			}
			for i := range key {
				state[c][i] = decay*state[c][i] + key[i]*rate*value
			}
			return dot(query, state[c])
		})
	})
}

func compressionState(s shape) device.State { return device.State{Heads: 1, Rows: 3, Columns: s.in[0]} }

func compress(s sequence) [][]float64 {
	return each(len(s.inputs[0]), func(token int) []float64 {
		if (token+1)%s.group != 0 {
			return make([]float64, s.out)
		}
		own := token + 1 - s.group
		return each(s.out, func(c int) float64 {
			var values, scores []float64
			pool := func(first, column int) {
				for i := first; i < first+s.group; i++ {
					values = append(values, s.inputs[0][i][column])
					scores = append(scores, s.inputs[1][i][column])
				}
			}
			pool(own, s.in[0]-s.out+c)
			if s.in[0] > s.out && own > 0 {
				pool(own-s.group, c)
			}
			return dot(softmax(scores), values)
		})
	})
}
