package suite

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// A product is the shape of a Linear or, if it has an activation, of a Gated.
type product struct {
	weights      dtype.Type
	n, k         int
	matrices     int
	biased       bool
	activation   device.Kind
	tokens, step int // Every step-th token is compared with the reference.
}

func productChecks() (checks []Check) {
	add := func(name string, p product) {
		p.tokens, p.step = 13, 1
		checks = append(checks, check(name, p.try))
	}
	for _, t := range dtype.Computed {
		add("linear/"+string(t), product{weights: t, n: 80, k: 64, matrices: 1})
	}
	add("linear/ragged", product{weights: dtype.BF16, n: 75, k: 37, matrices: 1, biased: true})
	add("gated/both", product{weights: dtype.BF16, n: 80, k: 48, matrices: 2, activation: device.SiLU})
	add("gated/ragged", product{
		weights:    dtype.Q80,
		n:          75,
		k:          32,
		matrices:   2,
		biased:     true,
		activation: device.GELUTanh,
	})
	add("gated/single", product{weights: dtype.F16, n: 70, k: 21, matrices: 1, biased: true, activation: device.GELU})
	return checks
}

func largeProductChecks() []Check {
	const bf16, q4k, silu = dtype.BF16, dtype.Q4K, device.SiLU
	tall := product{weights: bf16, n: 576, k: 1536, matrices: 1, tokens: 1500, step: 50}
	deep := product{weights: bf16, n: 256, k: 14336, matrices: 1, tokens: 300, step: 30}
	wide := product{weights: q4k, n: 4200, k: 4096, matrices: 1, biased: true, tokens: 4, step: 1}
	gated := product{weights: bf16, n: 4352, k: 4096, matrices: 2, biased: true, activation: silu, tokens: 4, step: 1}
	return []Check{
		check("large/linear/tall", tall.try),
		check("large/linear/deep", deep.try),
		check("large/linear/wide", wide.try),
		check("large/gated/wide", gated.try),
	}
}

func (p product) try(r *rig) {
	var stored [2][]byte
	var weights [2][][]float64
	biases := [2][]float64{make([]float64, p.n), make([]float64, p.n)}
	for i := range p.matrices {
		stored[i], weights[i] = r.weights(p.weights, p.n, p.k)
		if p.biased {
			biases[i] = r.normal(1, p.n, 1)[0]
		}
	}
	p.k = len(weights[0][0])
	for _, o := range slices.Compact([]device.Operand{device.Float32, r.device.Operand(p.weights)}) {
		t, outType := newTrial(p.tokens), o
		if p.activation == "" {
			outType = device.Float32
		}
		a := rounded(r.normal(p.tokens, p.k, 1/math.Sqrt(float64(p.k))), storedAs(o))
		w := [2][][]float64{rounded(weights[0], storedAs(o)), rounded(weights[1], storedAs(o))}
		t.in = []sheet{filled(o, a)}
		t.ops = func(w way, in, out []device.Tensor) []device.Op { return p.ops(r, w, in[0], out[0], stored, biases) }
		// Tensor cores round their sums towards zero, so errors can add up in step with k.
		t.expect(outType, p.n, 1e-5+2e-8*float64(p.k), func(id int) []float64 {
			if id%p.step != 0 {
				return nil
			}
			return each(p.n, func(c int) float64 {
				x := dot(a[id], w[0][c]) + biases[0][c]
				if p.activation != "" {
					x = activations[p.activation](x)
				}
				if p.matrices == 2 {
					x *= dot(a[id], w[1][c]) + biases[1][c]
				}
				return x
			})
		})
		r.try(t)
	}
}

// ops cuts the matrices as streaming does, and puts them at the addresses that files give them.
func (p product) ops(r *rig, w way, a, out device.Tensor, stored [2][]byte, biases [2][]float64) (ops []device.Op) {
	cuts := []int{0, p.n}
	lead := [...]int{together: 0, apart: 8, replayed: 1}[w]
	if r.device.Traits().Discrete {
		lead = 0 // Uploads align them.
	}
	if w == apart {
		cuts = []int{0, 64, p.n}
	}
	for c, lo := range cuts[:len(cuts)-1] {
		hi, skip := cuts[c+1], 4*out.Type.Words(lo)
		op := device.Op{Kind: device.Linear, A: a, Out: out, Activation: device.Activation{Function: p.activation}}
		op.Out.Buffer = out.Slice(skip, out.Size-skip)
		op.Out.Width = hi - lo
		if p.activation != "" {
			op.Kind = device.Gated
		}
		for i := range p.matrices {
			rows := stored[i][len(stored[i])/p.n*lo : len(stored[i])/p.n*hi]
			buffer := r.upload(append(poison(lead), rows...)).Slice(lead, len(rows))
			op.Weights[i] = device.Matrix{Buffer: buffer, Type: p.weights, N: hi - lo, K: p.k}
			if p.biased {
				op.Vectors[i] = r.vector(biases[i][lo:hi])
			}
		}
		ops = append(ops, op)
	}
	return ops
}
