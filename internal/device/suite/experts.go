package suite

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// A mixture is the shape of an Experts. Its widths are rounded up to whole blocks.
type mixture struct {
	gate, down    format // The up projection is stored as the gate is.
	hidden, inner int
	up, biased    bool // up says that the up projection has a matrix of its own.
	activation    device.Activation
}

func expertChecks() (checks []Check) {
	add := func(name string, m mixture) { checks = append(checks, check("experts/"+name, m.try)) }
	// Files mix types, and so do these: that keeps a type's long blocks to one of the two widths.
	for _, f := range formats(false) {
		add("gate/"+f.String(), mixture{f, bf16, 32, 16, true, false, silu})
		add("down/"+f.String(), mixture{bf16, f, 16, 32, true, false, silu})
	}
	add("clamped", mixture{bf16, bf16, 37, 75, false, true, clamped})
	add("single", mixture{bf16, bf16, 80, 21, false, false, device.Activation{Function: device.ReLU2}})
	return checks
}

// visitors lists the tokens that each expert takes. The last token visits none.
var visitors = [][]int32{{0, 2, 4}, {3}, {4, 3, 1, 0, 2}}

const mixtureTokens = 6

// try compares an Experts with the reference in float32. In any other operand the inner
// values may round either way, so there it must only give the bits of its own steps.
func (m mixture) try(r *rig) {
	m.hidden, m.inner = whole(m.hidden, m.gate.Type), whole(m.inner, m.down.Type)
	a := r.normal(mixtureTokens, m.hidden, 1/math.Sqrt(float64(m.hidden)))
	want := make([][]float64, mixtureTokens-1)
	var experts []device.Expert
	var routes []device.Route
	for _, tokens := range visitors {
		expert, compute := m.expert(r)
		expert.Routes = len(tokens)
		experts = append(experts, expert)
		for _, token := range tokens {
			weight := r.Float32() / float32(math.Sqrt(float64(m.inner)))
			routes = append(routes, device.Route{Row: token, Weight: weight, First: want[token] == nil})
			if want[token] == nil {
				want[token] = make([]float64, m.hidden)
			}
			for c, x := range compute(a[token]) {
				want[token][c] += float64(weight) * x
			}
		}
	}
	out := blank(device.Float32, m.hidden)
	fastest := [2]device.Operand{r.device.Operand(m.gate.Type), r.device.Operand(m.down.Type)}
	for _, operands := range slices.Compact([][2]device.Operand{{device.Float32, device.Float32}, fastest}) {
		op := device.Op{
			Kind: device.Experts, Rows: len(routes), Activation: m.activation,
			Routes: r.upload(device.Bytes(routes)), Experts: &experts,
			Out: r.tensor(out, mixtureTokens),
			A:   r.tensor(filled(operands[0], a), mixtureTokens),
			B:   r.tensor(blank(operands[0], m.hidden), len(routes)),
			C:   r.tensor(blank(operands[1], m.inner), len(routes)),
			D:   r.tensor(out, len(routes)),
		}
		// These only show the types and sizes of the experts' matrices.
		for i, w := range []device.Matrix{experts[0].Weights[0], experts[0].Weights[2]} {
			w.Buffer, w.Scales.Buffer = device.Buffer{}, device.Buffer{}
			op.Weights[i] = w
		}
		r.launch(op)
		got := r.results(out, op.Out.Buffer, len(want), false)
		for token, row := range got {
			if operands == [2]device.Operand{} {
				compare(fmt.Sprint("token ", token), out.values(row), want[token], 1e-5, device.Float32)
			}
		}
		op.Out = r.tensor(out, mixtureTokens)
		for steps := range op.ExpertOps() {
			r.launch(steps[:]...)
		}
		if !slices.EqualFunc(got, r.results(out, op.Out.Buffer, len(want), false), bytes.Equal) {
			fail("in %s, the experts give other bits together than step by step", operands)
		}
	}
}

// expert uploads a random expert, and returns it with its reference.
func (m mixture) expert(r *rig) (e device.Expert, compute func(x []float64) []float64) {
	var w [3]projection
	w[0] = r.projection(m.gate, m.inner*rowsPerColumn(m.activation), m.hidden, m.biased)
	if m.up {
		w[1] = r.projection(m.gate, m.inner, m.hidden, m.biased)
	}
	w[2] = r.projection(m.down, m.hidden, m.inner, m.biased)
	for i, p := range w {
		if p.matrix != nil {
			e.Weights[i], e.Biases[i] = p.place(r, 0, p.n, 0)
		}
	}
	return e, func(x []float64) []float64 {
		inner := activate(m.activation, w[0].apply(x, device.Float32), w[1].apply(x, device.Float32))
		return w[2].apply(inner, device.Float32)
	}
}
