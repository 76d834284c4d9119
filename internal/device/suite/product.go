package suite

import (
	"cmp"
	"math"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// A product is the shape of a Linear or, if it has an activation, of a Gated.
type product struct {
	weights      format
	n, k         int
	matrices     int
	biased       bool
	activation   device.Activation
	tokens, step int // Every step-th token is compared with the reference.
}

var (
	bf16 = format{Type: dtype.BF16}
	silu = device.Activation{Function: device.SiLU}
	// clamped has every option, at values that a good share of the projections reach.
	clamped = device.Activation{Function: device.SiLU, Slope: 1.75, Shift: 1, Limit: 0.75, Interleaved: true}
)

func productChecks() (checks []Check) {
	add := func(name string, p product) {
		p.tokens, p.step = 13, 1
		checks = append(checks, check(name, p.try))
	}
	for _, f := range formats(true) {
		add("linear/"+f.String(), product{weights: f, n: 80, k: 160, matrices: 1})
	}
	for _, f := range formats(false) {
		add("gated/"+f.String(), product{weights: f, n: 20, k: 48, matrices: 1, biased: true, activation: clamped})
		for _, kind := range []device.Kind{device.HeadLinear, device.HeadLinearT} {
			shape := headProduct{kind, f, 2, 12, 3, 7, 38}
			checks = append(checks, check(string(kind)+"/"+f.String(), shape.try))
		}
	}
	for _, kind := range []device.Kind{device.HeadLinear, device.HeadLinearT} {
		checks = append(checks, check(string(kind)+"/wide", headProduct{kind, bf16, 3, 80, 32, 48, 96}.try))
	}
	for _, o := range device.Operations {
		if o.Function {
			f := device.Activation{Function: o.Kind}
			add("gated/"+string(o.Kind), product{weights: bf16, n: 16, k: 16, matrices: 2, activation: f})
		}
	}
	q80, f16 := format{Type: dtype.Q80}, format{Type: dtype.F16}
	gelu, geluTanh := device.Activation{Function: device.GELU}, device.Activation{Function: device.GELUTanh}
	limited := device.Activation{Function: device.SiLU, Limit: 0.75}
	sloped := device.Activation{Function: device.GELU, Slope: 1.75}
	add("linear/ragged", product{weights: bf16, n: 75, k: 37, matrices: 1, biased: true})
	add("gated/both", product{weights: bf16, n: 80, k: 48, matrices: 2, activation: silu})
	add("gated/ragged", product{weights: q80, n: 75, k: 32, matrices: 2, biased: true, activation: geluTanh})
	add("gated/single", product{weights: f16, n: 70, k: 21, matrices: 1, biased: true, activation: gelu})
	add("gated/limit", product{weights: bf16, n: 21, k: 32, matrices: 2, activation: limited})
	add("gated/slope", product{weights: bf16, n: 21, k: 32, matrices: 1, activation: sloped})
	add("gated/interleaved", product{weights: bf16, n: 80, k: 48, matrices: 1, biased: true, activation: clamped})
	return checks
}

func largeProductChecks() []Check {
	q4k := format{Type: dtype.Q4K}
	tall := product{weights: bf16, n: 576, k: 1536, matrices: 1, tokens: 1500, step: 50}
	deep := product{weights: bf16, n: 256, k: 14336, matrices: 1, tokens: 300, step: 30}
	wide := product{weights: q4k, n: 4200, k: 4096, matrices: 1, biased: true, tokens: 4, step: 1}
	scaled := product{weights: scaledFormats[0], n: 4200, k: 4096, matrices: 1, tokens: 4, step: 1}
	gated := product{weights: bf16, n: 4352, k: 4096, matrices: 2, biased: true, activation: silu, tokens: 4, step: 1}
	// A GPU takes so many rows in slices.
	long := product{weights: bf16, n: 4096, k: 32, matrices: 2, biased: true, activation: silu, tokens: 7400, step: 370}
	interleaved := gated
	interleaved.matrices, interleaved.activation = 1, clamped
	return []Check{
		check("large/linear/tall", tall.try),
		check("large/linear/deep", deep.try),
		check("large/linear/wide", wide.try),
		check("large/linear/scaled", scaled.try),
		check("large/gated/wide", gated.try),
		check("large/gated/long", long.try),
		check("large/gated/interleaved", interleaved.try),
	}
}

// A projection is a matrix with its bias, which may be nil.
type projection struct {
	*matrix
	bias []float64
}

func (r *rig) projection(f format, n, k int, biased bool) projection {
	p := projection{matrix: r.weights(f, n, k)}
	if biased {
		p.bias = r.normal(1, n, 1)[0]
	}
	return p
}

// apply multiplies in the operand o. It gives nil for the zero projection.
func (p projection) apply(x []float64, o device.Operand) []float64 {
	if p.matrix == nil {
		return nil
	}
	return each(p.n, func(c int) float64 {
		total := dot(x, decode(encode(p.values[c], o.Stored()), o.Stored()))
		if p.bias != nil {
			total += p.bias[c]
		}
		return total
	})
}

// place uploads some of the rows, as [rig.place] does.
func (p projection) place(r *rig, lo, hi, lead int) (m device.Matrix, bias device.Buffer) {
	if p.matrix != nil {
		m = r.place(p.matrix, lo, hi, lead)
	}
	if p.bias != nil {
		bias = r.vector(p.bias[lo:hi])
	}
	return m, bias
}

// rowsPerColumn is the number of a matrix's rows that give one column of a Gated.
func rowsPerColumn(a device.Activation) int {
	if a.Interleaved {
		return 2
	}
	return 1
}

// activate is the reference of an Activation. up is nil if there is no second matrix.
func activate(a device.Activation, gate, up []float64) []float64 {
	if both := gate; a.Interleaved {
		gate = each(len(both)/2, func(c int) float64 { return both[2*c] })
		up = each(len(both)/2, func(c int) float64 { return both[2*c+1] })
	}
	slope, limit := cmp.Or(float64(a.Slope), 1), cmp.Or(float64(a.Limit), math.Inf(1))
	return each(len(gate), func(c int) float64 {
		x := functions[a.Function](slope*min(gate[c], limit)) / slope
		if up != nil {
			x *= min(max(up[c], -limit), limit) + float64(a.Shift)
		}
		return x
	})
}

func (p product) try(r *rig) {
	var w [2]projection
	for i := range p.matrices {
		w[i] = r.projection(p.weights, p.n*rowsPerColumn(p.activation), p.k, p.biased)
	}
	gated := p.activation.Function != ""
	for _, o := range r.operands() {
		t, outType := newTrial(p.tokens), o
		if !gated {
			outType = device.Float32
		}
		a := rounded(r.normal(p.tokens, w[0].k, 1/math.Sqrt(float64(w[0].k))), o.Stored())
		t.in = []sheet{filled(o, a)}
		t.ops = func(way way, in, out []device.Tensor) []device.Op { return p.ops(r, way, in[0], out[0], w) }
		// Tensor cores round their sums towards zero, so errors can add up in step with k.
		t.expect(outType, p.n, 1e-5+2e-8*float64(w[0].k), func(id int) []float64 {
			switch {
			case id%p.step != 0:
				return nil
			case gated:
				return activate(p.activation, w[0].apply(a[id], o), w[1].apply(a[id], o))
			}
			return w[0].apply(a[id], o)
		})
		r.try(t)
	}
}

// leads has, for each way, how far past an aligned address its weights lie.
var leads = [...]int{together: 0, apart: 8, replayed: 1}

// ops cuts the matrices as streaming does.
func (p product) ops(r *rig, w way, a, out device.Tensor, weights [2]projection) (ops []device.Op) {
	cuts := []int{0, p.n}
	if w == apart && p.n > 64 {
		cuts = []int{0, 64, p.n}
	}
	rows := rowsPerColumn(p.activation)
	for c, lo := range cuts[:len(cuts)-1] {
		hi := cuts[c+1]
		op := device.Op{Kind: device.Linear, A: a, Out: out.From(0, out.Type.Words(lo)), Activation: p.activation}
		op.Out.Width = hi - lo
		if p.activation.Function != "" {
			op.Kind = device.Gated
		}
		for i, matrix := range weights {
			op.Weights[i], op.Vectors[i] = matrix.place(r, rows*lo, rows*hi, leads[w])
		}
		ops = append(ops, op)
	}
	return ops
}

// A headProduct is the shape of a HeadLinear or a HeadLinearT. Each head has group
// rows of k values, and uses count of them from first on.
type headProduct struct {
	kind                          device.Kind
	weights                       format
	heads, group, first, count, k int
}

func (p headProduct) try(r *rig) {
	m := r.weights(p.weights, p.heads*p.group, p.k)
	depth, width := m.k, p.count
	weight := func(head, i, c int) float64 { return m.values[head*p.group+p.first+c][i] }
	if p.kind == device.HeadLinearT {
		depth, width = p.count, m.k
		weight = func(head, i, c int) float64 { return m.values[head*p.group+p.first+i][c] }
	}
	t := newTrial(35)
	a := r.normal(len(t.tokens), p.heads*depth, 1/math.Sqrt(float64(depth)))
	t.in = []sheet{filled(device.Float32, a)}
	t.ops = func(w way, in, out []device.Tensor) (ops []device.Op) {
		// Streaming cuts between heads. The last goes first, so that writing past a head shows.
		heads := [...]int{together: p.heads, apart: 1, replayed: p.heads}[w]
		for head := p.heads - heads; head >= 0; head -= heads {
			op := device.Op{Kind: p.kind, Group: p.group, First: p.first}
			op.A, op.Out = in[0].From(0, head*depth), out[0].From(0, head*width)
			op.A.Width, op.Out.Width = heads*depth, heads*width
			op.Weights[0] = r.place(m, head*p.group, (head+heads)*p.group, leads[w])
			ops = append(ops, op)
		}
		return ops
	}
	t.expect(device.Float32, p.heads*width, 1e-5, func(id int) []float64 {
		return each(p.heads*width, func(c int) (total float64) {
			for i, x := range part(a[id], c/width, p.heads) {
				total += x * weight(c/width, i, c%width)
			}
			return total
		})
	})
	r.try(t)
}
