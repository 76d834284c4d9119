package cpu

import (
	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

const (
	// latentBlock keys are widened at a time.
	latentBlock = 64
	// A task of latent attention takes latentHeads heads of a whole chunk, which fill the tallest
	// tile for each token. Of a shorter span it takes more, up to mostLatentHeads.
	latentHeads, mostLatentHeads = 12, 72
)

// latentKey finds the key that a latent cache keeps for a position.
func latentKey(c *device.Cache, s *device.Span, position int) []byte {
	size := device.Pad(c.HeadDim) * c.Type.Size()
	entry := int(c.PagesOf(s)[position/page])*c.Entries() + position%page/max(c.Every, 1)
	return c.Host()[entry*size:][:size]
}

func storeLatent(l *launch, row, position int, s *device.Span) {
	if (position+1)%max(l.Cache.Every, 1) == 0 {
		key := latentKey(&l.Cache, s, position)
		clear(key)
		l.narrowKeys(key, l.a.Row(row, l.A.Width))
	}
}

func latentBlockOf(c device.Cache) kernel.Block {
	return kernel.BlockFor(device.Float32, latentBlock, device.Pad(c.HeadDim))
}

func planLatent(key device.Key) plan {
	c := key.Cache
	block := latentBlockOf(c)
	seen := c.Context // A span has a score for at most this many keys.
	if c.Window > 0 {
		seen = min(seen, page+c.Window+c.Chunk)
	}
	if key.SummaryEvery > 0 {
		seen += device.Pad(c.Context / key.SummaryEvery)
	}
	row := device.Pad(c.HeadDim) + device.Pad(c.Latent) + scoreStride(seen) + 1
	return plan{
		scratch: block.Scratch(device.Float32) + latentBlock*device.Pad(c.HeadDim) + c.Chunk*latentHeads*row,
		block:   block,
		parts:   ceilDiv(key.Depth/c.HeadDim, latentHeads),
	}
}

// A keyRange is the keys of one cache that a span sees, which are numbered by the cache's own count.
type keyRange struct {
	cache      *device.Cache
	begin, end int // The first is a multiple of a panel, so that a key's lane follows from its number.
	column     int // The scores of these keys start here in a row.
}

func (k keyRange) every() int { return max(k.cache.Every, 1) }

// seenFrom bounds the keys that the token at a position sees.
func (k keyRange) seenFrom(position int) (begin, end int) {
	return firstSeen(k.cache, position), (position + 1) / k.every()
}

// A latentAttention is the work on some heads of one span. Its rows are the tokens times those
// heads. As in an [attention], a row's arithmetic does not depend on the span.
type latentAttention struct {
	*launch
	span             *device.Span
	firstHead, heads int
	ranges           [2]keyRange

	wide, queries, scores, results kernel.Rows
}

func attendLatent(l *launch, task int, scratch []float32) {
	spans, c := l.spans(), &l.Cache
	a := latentAttention{launch: l, span: &spans[task/l.parts]}
	a.heads = min(c.Chunk/a.span.Count*latentHeads, mostLatentHeads)
	a.firstHead = task % l.parts * a.heads
	a.heads = min(a.heads, l.A.Width/c.HeadDim-a.firstHead)
	if a.heads <= 0 {
		return
	}
	width := 0
	for i, cache := range []*device.Cache{&l.Summaries, c} {
		k := keyRange{cache: cache, column: width}
		if cache.Heads > 0 {
			k.begin = firstSeen(cache, a.span.Position) &^ (page - 1)
			_, k.end = k.seenFrom(a.span.Position + a.span.Count - 1)
		}
		a.ranges[i] = k
		width += device.Pad(k.end - k.begin)
	}
	take := func(rows, stride int) (taken kernel.Rows) {
		taken, scratch = kernel.Rows{Data: scratch[:rows*stride], Stride: stride}, scratch[rows*stride:]
		return taken
	}
	rows := a.span.Count * a.heads
	packing := take(1, l.block.Scratch(device.Float32)).Data
	a.wide = take(latentBlock, device.Pad(c.HeadDim))
	a.queries = take(rows, device.Pad(c.HeadDim))
	a.results = take(rows, device.Pad(c.Latent))
	a.scores = take(rows, scoreStride(width))
	sums := take(rows, 1).Data
	clear(a.queries.Data)
	clear(a.results.Data)

	for r := range rows {
		row, head := a.place(r)
		copy(a.queries.Row(r, c.HeadDim), l.a.From(row, head*c.HeadDim).Data)
	}
	a.eachBlock(func(k keyRange, first, count int) {
		keys := kernel.Weights{Data: device.Bytes(a.wide.Data[:count*a.wide.Stride]), N: count, K: a.wide.Stride}
		scores := a.scores.From(0, k.column+first-k.begin)
		l.set.Linear(scores, a.queries, device.Float32, rows, keys, nil, l.block, packing)
	})
	for r := range rows {
		_, head := a.place(r)
		a.mask(r)
		sums[r] = l.softmax(a.scores.Row(r, width), head)
	}
	a.eachBlock(a.weigh)
	for r := range rows {
		row, head := a.place(r)
		l.putScaled(row, head*c.Latent, a.results.Row(r, c.Latent), 1/sums[r])
	}
}

func (a *latentAttention) place(r int) (row, head int) {
	return a.span.Row + r/a.heads, a.firstHead + r%a.heads
}

// eachBlock widens the span's keys, a block at a time, and calls use with each.
func (a *latentAttention) eachBlock(use func(k keyRange, first, count int)) {
	for _, k := range a.ranges {
		for first := k.begin; first < k.end; first += latentBlock {
			count := min(latentBlock, k.end-first)
			for i := range count {
				key := latentKey(k.cache, a.span, (first+i+1)*k.every()-1)
				a.set.Widen(a.wide.Row(i, a.wide.Stride), key, a.cacheType, nil)
			}
			use(k, first, count)
		}
	}
}

// mask gives no weight to the keys that a row does not see.
func (a *latentAttention) mask(r int) {
	for _, k := range a.ranges {
		if k.end > 0 {
			begin, end := k.seenFrom(a.span.Position + r/a.heads)
			scores := a.scores.From(r, k.column).Data[:device.Pad(k.end-k.begin)]
			hide(scores[:begin-k.begin])
			hide(scores[end-k.begin:])
		}
	}
}

// weigh adds a block's values to the results. No token touches a value that it does not see.
func (a *latentAttention) weigh(k keyRange, first, count int) {
	for token := range a.span.Count {
		begin, end := k.seenFrom(a.span.Position + token)
		begin, end = max(begin, first), min(end, first+count)
		if begin >= end {
			continue
		}
		values := kernel.Panels{
			Data: a.wide.From(begin-first, 0).Data, Depth: end - begin,
			Count: a.results.Stride / kernel.Panel, RowStride: a.wide.Stride, PanelStride: kernel.Panel,
		}
		weights := a.scores.From(token*a.heads, k.column+begin-k.begin)
		a.set.Multiply(a.results.From(token*a.heads, 0), weights, a.heads, values, true)
	}
}
