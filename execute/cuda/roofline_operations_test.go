//go:build cuda && cgo

package cuda_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/dtype"
)

// A batch is equal sequences, each of which has some tokens in the wave after those that it had earlier.
type batch struct{ sequences, earlier, tokens int }

func prompts(sequences, tokens int) batch   { return batch{sequences, 0, tokens} }
func decoding(sequences, context int) batch { return batch{sequences, context - 1, 1} }

func (b batch) rows() int   { return b.sequences * b.tokens }
func (b batch) length() int { return b.earlier + b.tokens }
func (b batch) pages() int  { return (b.length() + device.PageTokens - 1) / device.PageTokens }

// A timedCase is operations that a pass launches one after another. A stream may merge them, so they
// are timed together.
type timedCase struct {
	name string
	batch
	build func(*builder)
}

// A layer is the shape of a transformer's block.
type layer struct{ hidden, inner, heads, kvHeads, headDim int }

// timeOperations takes the most telling cases first. In their names, M is the rows of the wave, or its
// sequences times the tokens of each.
func (r *roofline) timeOperations(t *testing.T) {
	llama := layer{hidden: 4096, inner: 14336, heads: 32, kvHeads: 8, headDim: 128}
	bert := layer{hidden: 768, inner: 3072, heads: 12, kvHeads: 12, headDim: 64}
	if r.tiny {
		llama = layer{hidden: 256, inner: 256, heads: 4, kvHeads: 1, headDim: 64}
		bert = layer{hidden: 64, inner: 64, heads: 1, kvHeads: 1, headDim: 64}
	}
	var cases []timedCase
	for _, rows := range []int{1, 16, 64, 128, 256, 512, 1024, 4096} {
		cases = append(cases, llama.products(dtype.BF16, rows)...)
	}
	for _, b := range []batch{
		decoding(1, 256), decoding(1, 8000), decoding(64, 256), decoding(64, 8000), decoding(1024, 128),
		prompts(1, 256), prompts(32, 256), prompts(1, 8000),
	} {
		name := fmt.Sprintf("attention, M = %d × %d, context %d", b.sequences, b.tokens, b.length())
		cases = append(cases, timedCase{name, b, func(x *builder) { x.attend(llama, true) }})
	}
	for _, rows := range []int{1, 1024, 4096} {
		cases = append(cases, llama.betweenProducts(rows)...)
	}
	for _, stored := range []dtype.Type{dtype.F16, dtype.Q4K, dtype.FP8} {
		for _, rows := range []int{1, 256, 4096} {
			cases = append(cases, llama.products(stored, rows)[2:]...) // The two largest will do.
		}
	}
	for _, b := range []batch{decoding(1, 256), decoding(256, 256), prompts(32, 256), prompts(1, 8000)} {
		name := fmt.Sprintf("delta rule, M = %d × %d", b.sequences, b.tokens)
		cases = append(cases, timedCase{name, b, func(x *builder) { x.deltaRule(r.size(32, 2), r.size(128, 16)) }})
	}
	cases = append(cases, bert.encoder(prompts(64, 128))...)

	x := newBuilder(t, r)
	for _, c := range cases {
		if r.tiny {
			c.batch = batch{min(c.sequences, 2), min(c.earlier, 20), min(c.tokens, 3)}
		}
		x.time(t, c)
	}
}

// products lists a decoder's products, for so many rows.
func (l layer) products(stored dtype.Type, rows int) []timedCase {
	name := func(what string) string { return fmt.Sprintf("%s %s, M = %d", stored, what, rows) }
	b, keys := prompts(1, rows), l.kvHeads*l.headDim
	return []timedCase{
		{name("Q, K and V"), b, func(x *builder) { x.linear(stored, l.hidden, l.hidden, keys, keys) }},
		{name("attention's output"), b, func(x *builder) { x.linear(stored, l.hidden, l.hidden) }},
		{name("gate and up"), b, func(x *builder) { x.gated(stored, l, device.SiLU, 2) }},
		{name("down"), b, func(x *builder) { x.linear(stored, l.inner, l.hidden) }},
	}
}

// betweenProducts lists the rest of a decoder's layer, apart from attention.
func (l layer) betweenProducts(rows int) []timedCase {
	b := prompts(1, rows)
	return []timedCase{
		{fmt.Sprintf("add and RMS norm, M = %d", rows), b, func(x *builder) { x.addAndNorm(l, device.RMSNorm) }},
		{fmt.Sprintf("RoPE and store, M = %d", rows), b, func(x *builder) { x.ropeAndStore(l) }},
	}
}

// encoder lists the parts of an encoder's layer.
func (l layer) encoder(b batch) []timedCase {
	name := func(what string) string {
		return fmt.Sprintf("encoder's %s, M = %d × %d", what, b.sequences, b.tokens)
	}
	return []timedCase{
		{name("Q, K and V"), b, func(x *builder) {
			x.linear(dtype.BF16, l.hidden, l.hidden, l.hidden, l.hidden)
			x.addBiases()
		}},
		{name("attention"), b, func(x *builder) { x.attend(l, false) }},
		{name("up and GELU"), b, func(x *builder) {
			x.gated(dtype.BF16, l, device.GELU, 1)
			x.addBiases()
		}},
		{name("down"), b, func(x *builder) {
			x.linear(dtype.BF16, l.inner, l.hidden)
			x.addBiases()
		}},
		{name("add and layer norm"), b, func(x *builder) { x.addAndNorm(l, device.LayerNorm) }},
	}
}

// linear multiplies one input by a matrix of each width. As in a lane, the matrices lie back to back
// and their results side by side.
func (x *builder) linear(stored dtype.Type, depth int, widths ...int) {
	columns := 0
	for _, width := range widths {
		columns += width
	}
	op := device.Op{Kind: device.Linear, A: x.tensor(x.device.Operand(stored), depth)}
	op.Out = x.tensor(device.Float32, columns)
	for _, width := range widths {
		op.Out.Width = width
		op.Weights[0] = x.matrix(stored, width, depth)
		x.launch(op)
		op.Out = op.Out.From(0, width)
	}
	x.count(op.A.Type, 2*x.rows()*columns*depth)
}

// gated is the first half of a feed-forward block, with one matrix or two.
func (x *builder) gated(stored dtype.Type, l layer, function device.Kind, matrices int) {
	o := x.device.Operand(stored)
	op := device.Op{Kind: device.Gated, A: x.tensor(o, l.hidden), Out: x.tensor(o, l.inner)}
	op.Activation.Function = function
	for i := range matrices {
		op.Weights[i] = x.matrix(stored, l.inner, l.hidden)
		x.count(o, 2*x.rows()*l.inner*l.hidden)
	}
	x.launch(op)
}

// addBiases gives one to each of the case's products.
func (x *builder) addBiases() {
	for i := x.first; i < len(x.ops); i++ {
		x.ops[i].Vectors[0] = x.random(dtype.F32, 4*x.ops[i].Out.Width)
	}
}

func (x *builder) addAndNorm(l layer, kind device.Kind) {
	residual := x.tensor(device.Float32, l.hidden)
	x.launch(device.Op{Kind: device.Add, A: residual, B: x.tensor(device.Float32, l.hidden), Out: residual})
	x.bytes += residual.Size // It is read and written.
	norm := device.Op{Kind: kind, A: residual, Out: x.tensor(device.BFloat16, l.hidden), Group: l.hidden, Scalar: 1e-5}
	norm.Vectors[0] = x.random(dtype.F32, 4*l.hidden)
	x.launch(norm)
}

func (x *builder) ropeAndStore(l layer) {
	angles := x.tensor(device.Float32, l.headDim)
	queries := x.tensor(device.Float32, l.heads*l.headDim)
	keys := x.tensor(device.Float32, l.kvHeads*l.headDim)
	for _, turned := range []device.Tensor{queries, keys} {
		x.launch(device.Op{Kind: device.Rope, A: turned, B: angles, Out: turned, Group: l.headDim})
	}
	x.bytes += queries.Size // They are read and written. The keys need only go to the cache.
	x.launch(device.Op{Kind: device.Store, A: keys, B: x.tensor(device.Float32, keys.Width), Cache: x.cache(l, true)})
}

func (x *builder) attend(l layer, causal bool) {
	width := l.heads * l.headDim
	x.launch(device.Op{
		Kind: device.Attend, A: x.tensor(device.Float32, width), Out: x.tensor(device.BFloat16, width),
		Cache: x.cache(l, causal), Scalar: float32(1 / (deviation * deviation * math.Sqrt(float64(l.headDim)))),
	})
	seen := x.tokens * x.length() // This counts the pairs of a query and a key, in one sequence.
	if causal {
		seen -= x.tokens * (x.tokens - 1) / 2
	}
	x.count(device.Float16, 4*x.sequences*seen*width)
}

// deltaRule has half as many heads of keys as of values, like Qwen3.6-35B-A3B's.
func (x *builder) deltaRule(heads, dim int) {
	op := device.Op{Kind: device.DeltaRule, Group: dim, Out: x.tensor(device.Float32, heads*dim)}
	for i, width := range []int{heads / 2 * dim, heads / 2 * dim, heads * dim, heads, heads} {
		*op.Inputs()[i] = x.tensor(device.Float32, width)
	}
	op.State = device.State{Heads: heads, Rows: dim, Columns: dim}
	op.State.Buffer = x.random(dtype.F32, 4*x.sequences*op.State.SlotValues())
	if x.earlier > 0 {
		x.bytes += op.State.Size // It is read and written.
	}
	x.launch(op)
	// Each value of the state decays, and is in three multiplications with an addition.
	x.count(device.Float32, 7*x.rows()*op.State.SlotValues())
}
