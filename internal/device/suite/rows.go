package suite

import (
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// rounding bounds the error of a few operations in float32.
const rounding = 2e-6

var activations = map[device.Kind]func(x float64) float64{
	device.SiLU: func(x float64) float64 { return x / (1 + math.Exp(-x)) },
	device.GELU: func(x float64) float64 { return x * math.Erfc(-x/math.Sqrt2) / 2 },
	device.GELUTanh: func(x float64) float64 {
		return x * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) / 2
	},
	device.ReLU: func(x float64) float64 { return max(x, 0) },
	device.Tanh: math.Tanh,
}

func rowChecks() (checks []Check) {
	const scalar = 0.75
	functions := map[device.Kind]func(x, y float64) float64{
		device.Add:   func(x, y float64) float64 { return x + y },
		device.Scale: func(x, _ float64) float64 { return x * scalar },
		device.Mul:   func(x, y float64) float64 { return x * y },
		device.Shift: func(x, _ float64) float64 { return x + scalar },
	}
	for kind, f := range activations {
		functions[kind] = func(x, _ float64) float64 { return f(x) }
	}
	arithmetic := []device.Kind{device.Add, device.Mul, device.Scale, device.Shift}
	for _, kind := range append(arithmetic, device.SiLU, device.GELU, device.GELUTanh, device.ReLU, device.Tanh) {
		checks = append(checks, check(string(kind), func(r *rig) {
			op := device.Op{Kind: kind, Scalar: scalar}
			widths := []int{70}
			if kind == device.Add || kind == device.Mul {
				widths = append(widths, 70)
			}
			r.rowWise(op, widths, func(a, b []float64) []float64 {
				return each(len(a), func(i int) float64 { return functions[kind](a[i], b[i]) })
			})
		}))
	}
	for _, shape := range [][2]int{{70, 70}, {1100, 1100}, {96, 32}, {30, 6}} {
		checks = append(checks, check(fmt.Sprint("rms_norm/", shape[0], "by", shape[1]), func(r *rig) {
			norm(r, device.RMSNorm, shape[0], shape[1])
		}))
	}
	for _, width := range []int{7, 1100} {
		checks = append(checks, check(fmt.Sprint("layer_norm/", width), func(r *rig) {
			norm(r, device.LayerNorm, width, width)
		}))
	}
	for _, shape := range [][2]int{{64, 64}, {6, 6}, {23, 10}} {
		checks = append(checks, check(fmt.Sprint("rope/", shape[1], "of", shape[0]), func(r *rig) {
			rope(r, shape[0], shape[1])
		}))
	}
	for _, t := range dtype.Computed {
		checks = append(checks, check("embed/"+string(t), func(r *rig) {
			trial := newTrial(2, 7)
			data, values := r.weights(t, len(trial.tokens), 301)
			pitch := len(data) / len(values)
			width := len(values[0])
			trial.in = []sheet{{pitch: pitch, rows: slices.Collect(slices.Chunk(data, pitch))}}
			trial.ops = func(_ way, in, out []device.Tensor) []device.Op {
				table := device.Matrix{Buffer: in[0].Buffer, Type: t, N: in[0].Size / pitch, K: width}
				return []device.Op{{Kind: device.Embed, Out: out[0], Weights: [2]device.Matrix{table}}}
			}
			trial.expect(device.Float32, width, 0, func(id int) []float64 { return values[id] })
			r.try(trial)
		}))
	}
	return append(checks,
		check("unzip", unzip), check("position", position), check("segment", segment), check("angles", angles))
}

// alone makes op the whole of a trial.
func (t *trial) alone(op device.Op) *trial {
	t.ops = func(_ way, in, out []device.Tensor) []device.Op {
		in = append(in, device.Tensor{}, device.Tensor{})
		op.Out = out[0]
		op.A = in[0]
		op.B = in[1]
		return []device.Op{op}
	}
	return t
}

// rowWise tries op, with an input of each width, for every type of output and in place.
func (r *rig) rowWise(op device.Op, widths []int, want func(a, b []float64) []float64) {
	for _, o := range r.operands() {
		t := newTrial(1, 4, 9).alone(op)
		in := each(len(widths), func(i int) [][]float64 { return r.normal(len(t.tokens), widths[i], 3/float64(1+5*i)) })
		copy(in[0][0], []float64{0, 200, -200}) // Exponentials of these overflow.
		t.in = each(len(in), func(i int) sheet { return filled(device.Float32, in[i]) })
		t.inPlace = o == device.Float32
		t.expect(o, widths[0], rounding, func(id int) []float64 { return want(in[0][id], in[len(in)-1][id]) })
		r.try(t)
	}
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func norm(r *rig, kind device.Kind, width, group int) {
	const epsilon = 0.125
	v := r.normal(2, group, 1)
	ones := slices.Repeat([]float64{1}, group)
	op := device.Op{Kind: kind, Group: group, Scalar: epsilon, Vectors: [2]device.Buffer{r.vector(v[0])}}
	if kind == device.LayerNorm {
		op.Vectors[1] = r.vector(v[1])
	} else {
		clear(v[1])
		clear(ones)
	}
	r.rowWise(op, []int{width}, func(a, _ []float64) (out []float64) {
		for x := range slices.Chunk(a, group) {
			mean := dot(x, ones) / float64(group)
			centred := each(group, func(i int) float64 { return x[i] - mean })
			size := math.Sqrt(dot(centred, centred)/float64(group) + epsilon)
			out = append(out, each(group, func(i int) float64 { return centred[i]/size*v[0][i] + v[1][i] })...)
		}
		return out
	})
}

func rope(r *rig, dim, turned int) {
	r.rowWise(device.Op{Kind: device.Rope, Group: dim}, []int{3 * dim, turned}, func(a, turn []float64) []float64 {
		out, half := slices.Clone(a), turned/2
		for head := range slices.Chunk(out, dim) {
			for i := range half {
				z := complex(head[i], head[half+i]) * complex(turn[i], turn[half+i])
				head[i] = real(z)
				head[half+i] = imag(z)
			}
		}
		return out
	})
}

func unzip(r *rig) {
	const group, width = 10, 30
	t := newTrial(3, 8).alone(device.Op{Kind: device.Unzip, Group: group})
	a := r.normal(len(t.tokens), width, 1)
	t.in = []sheet{filled(device.Float32, a)}
	t.expect(device.Float32, width, 0, func(id int) []float64 {
		out := make([]float64, width)
		for i, x := range a[id] {
			out[i-i%group+i%2*group/2+i%group/2] = x
		}
		return out
	})
	r.try(t)
}

func position(r *rig) {
	const offset, width = 2, 22
	table := r.normal(offset+40, width, 1)
	op := device.Op{Kind: device.Position, Scalar: offset, Vectors: [2]device.Buffer{r.vector(table...)}}
	t := newTrial(40, 5).alone(op)
	t.expect(device.Float32, width, 0, func(id int) []float64 { return table[offset+t.tokens[id].position] })
	r.try(t)
}

func segment(r *rig) {
	const width = 22
	for _, table := range [][][]float64{r.normal(2, width, 1), r.normal(1, width, 1)} {
		t := newTrial(6, 20).alone(device.Op{Kind: device.Segment, Vectors: [2]device.Buffer{r.vector(table...)}})
		t.expect(device.Float32, width, 0, func(id int) []float64 {
			if at := t.tokens[id]; t.second(at.sequence) > 0 && at.position >= t.second(at.sequence) {
				return table[len(table)-1]
			}
			return table[0]
		})
		r.try(t)
	}
}

func angles(r *rig) {
	const gain = 1.25
	// The largest stands for late positions, where a hasty sine is far off.
	frequencies := append(r.normal(1, 6, 0.5)[0], 1e4)
	op := device.Op{Kind: device.Angles, Scalar: gain, Vectors: [2]device.Buffer{r.vector(frequencies)}}
	t := newTrial(50, 3).alone(op)
	t.expect(device.Float32, 2*len(frequencies), rounding, func(id int) (out []float64) {
		for _, f := range []func(float64) float64{math.Cos, math.Sin} {
			for _, frequency := range frequencies {
				out = append(out, gain*f(float64(float32(frequency*float64(t.tokens[id].position)))))
			}
		}
		return out
	})
	r.try(t)
}
