package suite

import (
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// An attention is the shape of a Store and the Attend that follows it.
type attention struct {
	name              string
	heads, group, dim int // A group is the query heads that share a head of the cache.
	window            int
	bidirectional     bool
	// overflow gives a token in the first sequence infinite values, which must
	// spoil the tokens that see it and no others.
	overflow bool
	lengths  []int
}

func attentionChecks() []Check {
	return eachCache("attend/", []attention{
		{name: "grouped", heads: 2, group: 3, dim: 16, lengths: []int{135, 1, 17}},
		{name: "window", heads: 1, group: 1, dim: 64, window: 21, lengths: []int{150, 22}},
		{name: "bidirectional", heads: 2, group: 1, dim: 32, bidirectional: true, lengths: []int{70, 1, 9}},
		{name: "overflow", heads: 1, group: 2, dim: 16, overflow: true, lengths: []int{24, 5}},
		{name: "ragged", heads: 2, group: 1, dim: 10, lengths: []int{19, 2}},
		{name: "80", heads: 1, group: 2, dim: 80, lengths: []int{20}},
		{name: "128", heads: 1, group: 1, dim: 128, lengths: []int{67}},
		{name: "256", heads: 1, group: 1, dim: 256, lengths: []int{18}},
	})
}

func largeAttentionChecks() []Check {
	return eachCache("large/attend/", []attention{
		{name: "long", heads: 1, group: 4, dim: 128, lengths: []int{1100, 40}},
		{name: "window", heads: 1, group: 2, dim: 256, window: 200, lengths: []int{500}},
		{name: "many", heads: 8, group: 4, dim: 64, lengths: slices.Repeat([]int{1, 2}, 300)},
		{name: "one_head", heads: 1, group: 71, dim: 64, lengths: []int{70}},
	})
}

func eachCache(prefix string, shapes []attention) (checks []Check) {
	for _, a := range shapes {
		for _, stored := range []dtype.Type{dtype.F16, dtype.F32} {
			checks = append(checks, check(fmt.Sprint(prefix, a.name, "/", stored), func(r *rig) { a.try(r, stored) }))
		}
	}
	return checks
}

func (a attention) try(r *rig, stored dtype.Type) {
	t := newTrial(a.lengths...)
	width := a.heads * a.dim
	scale := float32(1.5 / math.Sqrt(float64(a.dim)))
	q := r.normal(len(t.tokens), a.group*width, 1)
	k := r.normal(len(t.tokens), width, 1)
	v := r.normal(len(t.tokens), width, 1)
	if a.overflow {
		v[a.lengths[0]-5] = slices.Repeat([]float64{math.Inf(1)}, width)
	}
	t.in = []sheet{filled(device.Float32, q), filled(device.Float32, k), filled(device.Float32, v)}
	t.whole = a.bidirectional
	t.ops = func(_ way, in, out []device.Tensor) []device.Op {
		c := device.Cache{
			Type:    stored,
			Heads:   a.heads,
			HeadDim: a.dim,
			Causal:  !a.bidirectional,
			Window:  a.window,
			Context: max(chunk, slices.Max(a.lengths)),
			Chunk:   chunk,
		}
		// A page's last user may leave anything in it.
		c.Buffer = r.upload(poison(t.pages() * c.Heads * c.HeadValues() * stored.Size()))
		return []device.Op{
			{Kind: device.Store, A: in[1], B: in[2], Cache: c},
			{Kind: device.Attend, Out: out[0], A: in[0], Scalar: scale, Cache: c},
		}
	}
	// With a float16 cache, the queries and the weights may be rounded to that type too.
	tolerance := 5 * rounding
	outType := device.Float32
	if stored == dtype.F16 {
		tolerance = 2e-3
	}
	if a.window > 0 || a.group == 2 {
		outType = r.device.Operand(dtype.BF16)
	}
	k, v = rounded(k, stored), rounded(v, stored)
	t.expect(outType, a.group*width, tolerance, func(id int) (out []float64) {
		at := t.tokens[id]
		begin, end := id-at.position, id+1
		if a.bidirectional {
			end = begin + a.lengths[at.sequence]
		} else if a.window > 0 {
			begin = max(begin, end-a.window)
		}
		for head := range a.heads * a.group {
			column := head / a.group * a.dim
			sum := 0.0
			total := make([]float64, a.dim)
			for seen := begin; seen < end; seen++ {
				weight := math.Exp(float64(scale) * dot(q[id][head*a.dim:][:a.dim], k[seen][column:]))
				sum += weight
				for d := range total {
					total[d] += weight * v[seen][column+d]
				}
			}
			out = append(out, each(a.dim, func(d int) float64 { return total[d] / sum })...)
		}
		return out
	})
	r.try(t)
}
