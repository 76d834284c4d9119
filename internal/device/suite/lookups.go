package suite

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

func lookupChecks() []Check {
	checks := []Check{
		check("position", func(r *rig) { position(r, 42, 0, 2) }),
		check("position/cycle", func(r *rig) { position(r, 4, 3, 1) }),
		check("position/one_row", func(r *rig) { position(r, 1, 1, 0) }),
		check("segment", segment),
		check("angles", func(r *rig) { angles(r, 0) }),
		check("angles/earlier", func(r *rig) { angles(r, -3) }),
	}
	for _, t := range dtype.Computed {
		if !t.Scaled() {
			checks = append(checks, check("embed/"+string(t), func(r *rig) { embed(r, t) }))
			checks = append(checks, check("embed/table/"+string(t), func(r *rig) { embedFromTable(r, t) }))
		}
	}
	return checks
}

func embed(r *rig, stored dtype.Type) {
	t := newTrial(2, 7)
	m := r.weights(format{Type: stored}, len(t.tokens), 301)
	pitch := len(m.data) / m.n
	t.in = []sheet{{pitch: pitch, rows: slices.Collect(slices.Chunk(m.data, pitch))}}
	t.ops = func(_ way, in, out []device.Tensor) []device.Op {
		table := device.Matrix{Buffer: in[0].Buffer, Type: stored, N: in[0].Size / pitch, K: m.k}
		return []device.Op{{Kind: device.Embed, Out: out[0], Weights: [2]device.Matrix{table}}}
	}
	t.expect(device.Float32, m.k, 0, func(id int) []float64 { return m.values[id] })
	r.try(t)
}

func embedFromTable(r *rig, stored dtype.Type) {
	t := newTrial(2, 7)
	m := r.weights(format{Type: stored}, 5, 64)
	ids := each(len(t.tokens), func(int) int32 { return r.Int32N(int32(m.n)) })
	rows := slices.Collect(slices.Chunk(device.Bytes(ids), 4))
	t.in = []sheet{{Tensor: device.Tensor{Width: 1, Stride: 1}, pitch: 4, rows: rows}}
	t.ops = func(_ way, in, out []device.Tensor) []device.Op {
		// The launch that warms a recording must find ids of the table's too.
		r.dispatch.Upload(in[0].Buffer, make([]byte, in[0].Size))
		table := r.place(m, 0, m.n, 0)
		return []device.Op{{Kind: device.Embed, Out: out[0], A: in[0], Weights: [2]device.Matrix{table}}}
	}
	t.expect(device.Float32, m.k, 0, func(id int) []float64 { return m.values[ids[id]] })
	r.try(t)
}

func position(r *rig, rows, group, offset int) {
	const width = 22
	table := r.normal(rows, width, 1)
	op := device.Op{Kind: device.Position, Group: group, Scalar: float32(offset)}
	op.Vectors[0] = r.vector(table...)
	t := newTrial(40, 5).alone(op)
	t.expect(device.Float32, width, 0, func(id int) []float64 {
		return table[(t.tokens[id].position/max(group, 1)+offset)%rows]
	})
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

func angles(r *rig, offset int) {
	const gain = 1.25
	// The largest stands for late positions, where a hasty sine is far off.
	frequencies := append(r.normal(1, 6, 0.5)[0], 1e4)
	op := device.Op{Kind: device.Angles, Scalar: gain, First: offset, Vectors: [2]device.Buffer{r.vector(frequencies)}}
	t := newTrial(50, 3).alone(op)
	t.expect(device.Float32, 2*len(frequencies), rounding, func(id int) (out []float64) {
		for _, f := range []func(float64) float64{math.Cos, math.Sin} {
			for _, frequency := range frequencies {
				out = append(out, gain*f(float64(float32(frequency*float64(t.tokens[id].position+offset)))))
			}
		}
		return out
	})
	r.try(t)
}
