package suite

import (
	"cmp"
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
	pool              device.Pool
	latent            int // Unless this is 0, the cache is latent, with values of this width.
	every             int // Unless this is 0, a token also sees a summary of each block of so many.
	sinks             bool
	bidirectional     bool
	// Unless buckets is 0, scores depend on distances, by those of the tables B, C and D that terms names.
	buckets int
	terms   string
	// overflow says what of a token in the first sequence is too large: its "value" for any type, and its "key"
	// or "query" for float16. That must spoil the tokens that need it, or leave them right, and touch no others.
	overflow string
	lengths  []int
}

func attentionChecks() []Check { return eachCache("attend/", attentions()) }

func attentions() []attention {
	const windows = device.WindowPages
	return []attention{
		{name: "grouped", heads: 2, group: 3, dim: 16, lengths: []int{135, 1, 17}},
		{name: "window", heads: 1, group: 1, dim: 64, window: 21, lengths: []int{150, 22}},
		{name: "bidirectional", heads: 2, group: 1, dim: 32, bidirectional: true, lengths: []int{70, 1, 9}},
		{
			name: "bidirectional/window", heads: 2, group: 1, dim: 32, bidirectional: true,
			window: 30, lengths: []int{150, 9},
		},
		{
			name: "bidirectional/overflow", heads: 1, group: 2, dim: 10, bidirectional: true, window: 2,
			overflow: "value", lengths: []int{70, 1},
		},
		{name: "overflow", heads: 1, group: 2, dim: 16, overflow: "value", lengths: []int{24, 5}},
		{name: "window/overflow", heads: 1, group: 2, dim: 16, window: 2, overflow: "value", lengths: []int{24, 5}},
		{name: "key/overflow", heads: 1, group: 2, dim: 16, overflow: "key", lengths: []int{24, 5}},
		{name: "key/page/overflow", heads: 1, group: 1, dim: 10, overflow: "key", lengths: []int{18, 5}},
		{name: "query/overflow", heads: 1, group: 1, dim: 16, sinks: true, overflow: "query", lengths: []int{24}},
		{name: "latent/key/overflow", heads: 1, group: 2, dim: 16, latent: 8, overflow: "key", lengths: []int{24}},
		{name: "ragged", heads: 2, group: 1, dim: 10, lengths: []int{19, 2}},
		{name: "80", heads: 1, group: 2, dim: 80, lengths: []int{20}},
		{name: "128", heads: 1, group: 1, dim: 128, lengths: []int{67}},
		{name: "256", heads: 1, group: 1, dim: 256, lengths: []int{18}},
		{name: "512", heads: 2, group: 2, dim: 512, lengths: []int{18}},
		{name: "sinks", heads: 2, group: 3, dim: 16, sinks: true, lengths: []int{70, 1}},
		{name: "window_pages", heads: 2, group: 1, dim: 16, window: 21, pool: windows, lengths: []int{150, 22}},
		{name: "one_page", heads: 1, group: 2, dim: 10, window: 1, pool: windows, sinks: true, lengths: []int{40}},
		{name: "512/window_pages", heads: 1, group: 1, dim: 512, window: 5, pool: windows, lengths: []int{40}},
		{name: "latent", heads: 1, group: 3, dim: 48, latent: 32, lengths: []int{135, 1, 17}},
		{name: "latent/ragged", heads: 1, group: 2, dim: 13, latent: 7, sinks: true, lengths: []int{19, 2}},
		{name: "latent/576", heads: 1, group: 2, dim: 576, latent: 512, lengths: []int{18}},
		{name: "latent/overflow", heads: 1, group: 2, dim: 16, latent: 16, overflow: "value", lengths: []int{24, 5}},
		{name: "latent/window", heads: 1, group: 1, dim: 32, latent: 16, window: 21, pool: windows, lengths: []int{70}},
		{
			name: "latent/every_4", heads: 1, group: 2, dim: 24, latent: 24, every: 4,
			window: 9, pool: windows, sinks: true, lengths: []int{150, 3},
		},
		{name: "latent/every_32", heads: 1, group: 1, dim: 16, latent: 8, every: 32, window: 8, lengths: []int{100}},
	}
}

// relativeAttentions are no part of the checks, since a device need not have them.
func relativeAttentions() []attention {
	return []attention{
		{
			name: "bias", heads: 3, group: 1, dim: 16, bidirectional: true,
			buckets: 32, terms: "B", lengths: []int{150, 1},
		},
		{name: "keys", heads: 2, group: 1, dim: 10, bidirectional: true, buckets: 5, terms: "C", lengths: []int{70, 2}},
		{
			name: "queries", heads: 2, group: 1, dim: 10, bidirectional: true,
			buckets: 5, terms: "D", lengths: []int{70, 2},
		},
		{
			name: "all", heads: 2, group: 1, dim: 64, bidirectional: true,
			buckets: 135, terms: "BCD", lengths: []int{150, 9},
		},
		{name: "causal", heads: 2, group: 1, dim: 16, window: 40, buckets: 48, terms: "BCD", lengths: []int{150, 9}},
	}
}

func largeAttentionChecks() []Check {
	return eachCache("large/attend/", []attention{
		{name: "long", heads: 1, group: 4, dim: 128, lengths: []int{1100, 40}},
		{name: "window", heads: 1, group: 2, dim: 256, window: 200, lengths: []int{500}},
		{name: "many", heads: 8, group: 4, dim: 64, lengths: slices.Repeat([]int{1, 2}, 300)},
		{name: "one_head", heads: 1, group: 71, dim: 64, lengths: []int{70}},
		{name: "latent", heads: 1, group: 128, dim: 576, latent: 512, lengths: []int{70, 3}},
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

// attended is the inputs of an attention, with a row for each token.
type attended struct {
	queries, keys, values, summaries [][]float64
	sinks                            []float64
	buckets                          []float64
	tables                           [3][][]float64 // These are B, C and D, with a row for each bucket.
}

// addRelative makes up the tables and the buckets, which rise with the distance but for a few.
func (a attention) addRelative(r *rig, x *attended, stored dtype.Type, op *device.Op) {
	const distances = 181
	x.buckets = each(distances, func(i int) float64 { return float64(i * a.buckets / distances) })
	x.buckets[distances/2+2], x.buckets[7] = 0, float64(a.buckets-1)
	op.Group, op.Vectors[1] = a.buckets, r.vector(x.buckets)
	for _, term := range a.terms {
		i := term - 'B'
		x.tables[i] = r.normal(a.buckets, []int{a.heads, a.heads * a.dim, a.heads * a.dim}[i], 0.5)
		if stored == dtype.BF16 {
			x.tables[i] = rounded(x.tables[i], stored)
		}
		*op.Inputs()[1+i] = r.tensor(filled(device.Float32, x.tables[i]), a.buckets)
	}
}

// relativeScore is what a distance adds to the scaled score of one head's query and key.
func (a attention) relativeScore(x attended, distance, head int, query, key []float64) (score float64) {
	bucket := int(x.buckets[min(max(len(x.buckets)/2+distance, 0), len(x.buckets)-1)])
	for i, other := range [][]float64{query, key} {
		if table := x.tables[1+i]; table != nil {
			score += float64(a.scale()) * dot(other, table[bucket][head*a.dim:])
		}
	}
	if biases := x.tables[0]; biases != nil {
		score += biases[bucket][head]
	}
	return score
}

func (a attention) scale() float32 { return float32(1.5 / math.Sqrt(float64(a.dim))) }

func (a attention) try(r *rig, stored dtype.Type) {
	t := newTrial(a.lengths...)
	width := a.heads * a.dim
	x := attended{
		queries:   r.normal(len(t.tokens), a.group*width, 1),
		keys:      r.normal(len(t.tokens), width, 1),
		values:    r.normal(len(t.tokens), width, 1),
		summaries: r.normal(len(t.tokens), width, 1),
	}
	if stored == dtype.BF16 {
		x.queries = rounded(x.queries, stored)
	}
	if a.latent > 0 {
		x.values = x.keys
	}
	spoilt := a.lengths[0] - 5
	switch a.overflow {
	case "value":
		x.values[spoilt] = slices.Repeat([]float64{math.Inf(1)}, width)
	case "key":
		enlarge(x.keys[spoilt], x.queries, a.dim)
	case "query":
		enlarge(x.queries[spoilt], x.keys, a.dim)
	}
	attend := device.Op{Kind: device.Attend, Scalar: a.scale()}
	if a.buckets > 0 {
		a.addRelative(r, &x, stored, &attend)
	}
	if a.sinks {
		x.sinks = r.normal(1, a.heads*a.group, 2)[0]
		attend.Vectors[0] = r.vector(x.sinks)
	}
	for _, rows := range [][][]float64{x.queries, x.keys, x.values, x.summaries} {
		t.in = append(t.in, filled(device.Float32, rows))
	}
	t.whole = a.bidirectional
	if a.pool == device.WindowPages {
		t.window = a.window
		t.onlyWindow = a.every == 0
	}
	t.ops = func(_ way, in, out []device.Tensor) []device.Op { return a.ops(r, t, stored, attend, in, out[0]) }
	// With a float16 cache, the queries and the weights may be rounded to that type too.
	tolerance := 5 * rounding
	outType := device.Float32
	if stored == dtype.F16 {
		tolerance = 2e-3
	}
	if stored == dtype.BF16 {
		tolerance = 1.0 / 128 // Only the weights are still to be rounded, each by at most 1/256 of itself.
	}
	// A lane asks for a rounded result only if each head is whole grains of it.
	if (a.window > 0 || a.group == 2) && cmp.Or(a.latent, a.dim)%device.BFloat16.Grain() == 0 {
		outType = r.device.Operand(dtype.BF16)
	}
	x.keys, x.values, x.summaries = rounded(x.keys, stored), rounded(x.values, stored), rounded(x.summaries, stored)
	if a.overflow == "key" && math.IsInf(x.keys[spoilt][a.dim-1], 0) {
		x.keys[spoilt][a.dim-1] = math.NaN()
	}
	outWidth := a.heads * a.group * cmp.Or(a.latent, a.dim)
	t.expect(outType, outWidth, tolerance, func(id int) []float64 { return a.want(x, id, t.tokens[id]) })
	verify := t.verify
	t.verify = func(id int, rows [][]byte) {
		// A device may round queries to the cache's type, or may not.
		if a.overflow != "query" || id != spoilt || !math.IsNaN(t.out[0].values(rows[0])[0]) {
			verify(id, rows)
		}
	}
	r.try(t)
}

// enlarge makes the last value of a head too large for float16, and that of each head which it meets so small that
// their product is about -1. If the large one became infinite, its position would seem to have no weight.
func enlarge(head []float64, others [][]float64, dim int) {
	head[dim-1] = 1 << 16
	for _, row := range others {
		for last := dim - 1; last < len(row); last += dim {
			row[last] = -1.0 / (1 << 16)
		}
	}
}

func (a attention) ops(
	r *rig, t *trial, stored dtype.Type, attend device.Op, in []device.Tensor, out device.Tensor,
) []device.Op {
	allocated := func(c device.Cache) device.Cache {
		// A page's last user may leave anything in it.
		c.Buffer = r.upload(poison(t.pages() * c.Heads * c.HeadValues() * stored.Size()))
		return c
	}
	c := allocated(device.Cache{
		Type: stored, Pool: a.pool, Heads: a.heads, HeadDim: a.dim, Latent: a.latent,
		Causal: !a.bidirectional, Window: a.window, Context: max(chunk, slices.Max(a.lengths)), Chunk: chunk,
	})
	ops := []device.Op{{Kind: device.Store, A: in[1], Cache: c}}
	if a.latent == 0 {
		ops[0].B = in[2]
	}
	attend.Out, attend.A, attend.Cache = out, in[0], c
	if a.every > 0 {
		c.Pool, c.Window, c.Every = device.Pages, 0, a.every
		attend.Summaries = allocated(c)
		ops = append(ops, device.Op{Kind: device.Store, A: in[3], Cache: attend.Summaries})
	}
	return append(ops, attend)
}

// want is the result of the token with the given id.
func (a attention) want(x attended, id int, at token) (out []float64) {
	start := id - at.position
	begin, end := start, id+1
	if a.bidirectional {
		end = start + a.lengths[at.sequence]
	}
	if a.window > 0 {
		begin, end = max(start, id+1-a.window), min(end, id+a.window)
	}
	keys, values := slices.Clone(x.keys[begin:end]), slices.Clone(x.values[begin:end])
	for last := start + a.every - 1; a.every > 0 && last <= id; last += a.every {
		keys = append(keys, x.summaries[last])
		values = append(values, x.summaries[last])
	}
	for head := range a.heads * a.group {
		column := head / a.group * a.dim
		query := x.queries[id][head*a.dim:][:a.dim]
		scores := each(len(keys), func(i int) float64 { return float64(a.scale()) * dot(query, keys[i][column:]) })
		for i := 0; i < len(keys) && a.buckets > 0; i++ {
			scores[i] += a.relativeScore(x, begin+i-id, head, query, keys[i][column:][:a.dim])
		}
		if x.sinks != nil {
			scores = append(scores, x.sinks[head])
		}
		total := make([]float64, cmp.Or(a.latent, a.dim))
		for i, weight := range softmax(scores)[:len(values)] {
			for d := range total {
				total[d] += weight * values[i][column+d]
			}
		}
		out = append(out, total...)
	}
	return out
}
