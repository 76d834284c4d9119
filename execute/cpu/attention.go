package cpu

import (
	"math"

	"github.com/sluice/sluice/execute/cpu/internal/kernel"
	"github.com/sluice/sluice/internal/device"
)

const (
	page = device.PageTokens
	// blockPages of one head's keys or values are widened at a time, to stay in L1.
	blockPages = 4
)

// The halves of a page.
const (
	keys = iota
	values
)

// head returns one head's keys and values in a page.
func (l *launch) head(pageID int32, head int) [2][]byte {
	n := l.keyBytes + l.valueBytes
	both := l.cache[(int(pageID)*l.Cache.Heads+head)*n:][:n]
	return [2][]byte{keys: both[:l.keyBytes], values: both[l.keyBytes:]}
}

func store(l *launch, row, position int, s *device.Span, scratch []float32) {
	if l.Cache.Latent > 0 {
		storeLatent(l, row, position, s)
		return
	}
	dim := l.Cache.HeadDim
	size := l.cacheType.Size()
	slot := position % page
	rounded := device.Bytes(scratch)[:l.A.Width*size]
	l.set.Narrow(rounded, l.a.Row(row, l.A.Width), l.cacheType)
	for h := range l.Cache.Heads {
		to := l.head(l.Cache.PagesOf(s)[position/page], h)
		if size == 2 {
			scatter[uint16](to[keys], rounded[h*dim*size:][:dim*size], slot)
		} else {
			scatter[uint32](to[keys], rounded[h*dim*size:][:dim*size], slot)
		}
		l.set.Narrow(to[values][slot*device.Pad(dim)*size:], l.b.From(row, h*dim).Data[:dim], l.cacheType)
	}
}

// scatter writes a key as one column of a page, which makes the page a packed panel.
func scatter[T any](panel, key []byte, column int) {
	to := device.View[T](panel)[column:]
	for i, x := range device.View[T](key) {
		to[i*page] = x
	}
}

func planAttention(_ *processor, key device.Key) plan {
	c := key.Cache
	if c.Latent > 0 {
		return planLatent(key)
	}
	rows := c.Chunk * key.Width / (c.Heads * c.HeadDim)
	dim := device.Pad(c.HeadDim)
	return plan{scratch: blockPages*page*dim + rows*(dim+1+scoreStride(c.Context)), parts: c.Heads}
}

// scoreStride is an odd number of cache lines, so that rows share no L1 set.
func scoreStride(positions int) int { return device.Pad(positions) | page }

func attentionTasks(l *launch) int { return len(l.spans()) * l.parts }

// An attention is the work on one span and one head of the cache. Its rows are
// the span's tokens times the query heads that share that head, so each key and
// value is loaded once for them all.
//
// It takes the whole softmax of each row before weighing any value. A decode
// row and the same token in a prefill chunk then do the same arithmetic in the
// same order.
type attention struct {
	*launch
	span             device.Span
	pages            []int32
	kvHead           int
	nextPages        []int32 // This worker is likely to read nextHead of these pages next.
	nextHead         int
	group, dim, rows int
	begin, end       int // The span sees these positions. A window begins at a whole page.
	wide             []float32
	vector           kernel.Rows // Each row holds its query, and later its result.
	scores           kernel.Rows
}

func attend(l *launch, task int, scratch []float32) {
	if l.Cache.Latent > 0 {
		attendLatent(l, task, scratch)
		return
	}
	// Heads are outermost, so that each worker's range has short and long spans alike.
	spans := l.spans()
	a := attention{launch: l, span: spans[task%len(spans)], kvHead: task / len(spans), dim: l.Cache.HeadDim}
	if next := task + 1; next < attentionTasks(l) {
		s := &spans[next%len(spans)]
		a.nextPages = l.Cache.PagesOf(s)[firstSeen(&l.Cache, s.Position)/page : ceilDiv(s.Position+s.Count, page)]
		a.nextHead = next / len(spans)
	}
	a.pages = l.Cache.PagesOf(&a.span)
	a.group = l.A.Width / (l.Cache.Heads * a.dim)
	a.rows = a.span.Count * a.group
	a.end = a.span.Position + a.span.Count
	a.begin = a.firstSeen(0) &^ (page - 1)
	if !l.Cache.Causal {
		a.end = a.span.Length
	}
	take := func(n int) (taken []float32) {
		taken, scratch = scratch[:n], scratch[n:]
		return taken
	}
	padded := device.Pad(a.dim)
	stride := scoreStride(a.end)
	a.wide = take(blockPages * page * padded)
	a.vector = kernel.Rows{Data: take(a.rows * padded), Stride: padded}
	a.scores = kernel.Rows{Data: take(a.rows * stride), Stride: stride}
	sums := take(a.rows)

	for r := range a.rows {
		copy(a.vector.Row(r, a.dim), l.a.From(a.place(r)).Data)
	}
	// A decoding row uses each key and value so few times that it widens them in registers.
	inPlace := a.span.Count == 1 && a.rows <= l.set.HalfRows() && l.cacheType == kernel.F16
	if inPlace {
		a.scoreInPlace()
	} else {
		a.score()
	}
	for r := range a.rows {
		sums[r] = a.exponentiate(r)
	}
	clear(a.vector.Data)
	if inPlace {
		a.weighInPlace()
	} else {
		a.weigh()
	}
	for r := range a.rows {
		row, column := a.place(r)
		result := a.vector.Row(r, a.dim)
		l.set.Scale(result, result, 1/sums[r])
		l.put(row, column, result)
	}
}

// place finds a row's head in the operation's input or output.
func (a *attention) place(r int) (row, column int) {
	return a.span.Row + r/a.group, (a.kvHead*a.group + r%a.group) * a.dim
}

// firstSeen is the first position of a cache that the token at a position attends to.
func firstSeen(c *device.Cache, position int) int {
	if c.Window == 0 {
		return 0
	}
	return max(0, position+1-c.Window)
}

// firstSeen is the first position that a token of the span attends to.
func (a *attention) firstSeen(token int) int { return firstSeen(&a.Cache, a.span.Position+token) }

// lastSeen is the last position that a token of the span attends to.
func (a *attention) lastSeen(token int) int {
	if !a.Cache.Causal {
		return a.end - 1
	}
	return a.span.Position + token
}

// half returns the keys or the values of one of the span's pages, and what to fetch
// while they are used: the values that go with those keys or, after values, the
// keys of the next task.
func (a *attention) half(at, half int) (now, next []byte) {
	both := a.head(a.pages[at], a.kvHead)
	if nth := at - a.begin/page; half == values && nth < len(a.nextPages) {
		return both[values], a.head(a.nextPages[nth], a.nextHead)[keys]
	}
	return both[half], both[values]
}

// widen fills a.wide with the keys or the values of the block that starts at
// position first, and returns the number of pages in it.
func (a *attention) widen(first, half int) int {
	count := min(blockPages, ceilDiv(a.end-first, page))
	for i := range count {
		src, next := a.half(first/page+i, half)
		n := len(src) / a.cacheType.Size()
		a.set.Widen(a.wide[i*n:][:n], src, a.cacheType, next)
	}
	return count
}

func (a *attention) scoreInPlace() {
	for first := a.begin; first < a.end; first += page {
		src, next := a.half(first/page, keys)
		a.set.MultiplyHalves(a.scores.From(0, first), a.vector, a.rows, src, a.dim, 1, false, next)
	}
}

func (a *attention) weighInPlace() {
	for first := a.begin; first < a.end; first += page {
		src, next := a.half(first/page, values)
		from := max(first, a.firstSeen(0))
		src = src[(from-first)*a.vector.Stride*a.cacheType.Size():]
		depth, panels := min(first+page, a.end)-from, a.vector.Stride/kernel.Panel
		a.set.MultiplyHalves(a.vector, a.scores.From(0, from), a.rows, src, depth, panels, true, next)
	}
}

func (a *attention) score() {
	for first := a.begin; first < a.end; first += blockPages * page {
		block := kernel.Panels{
			Data:        a.wide,
			Depth:       a.dim,
			Count:       a.widen(first, keys),
			RowStride:   page,
			PanelStride: a.dim * page,
		}
		a.set.Multiply(a.scores.From(0, first), a.vector, a.rows, block, false)
	}
}

// exponentiate turns a row's scores into weights, and returns their sum.
func (a *attention) exponentiate(r int) float32 {
	seen := a.lastSeen(r/a.group) + 1
	row := a.scores.Row(r, device.Pad(seen))
	hide(row[seen:])
	hide(row[a.begin:a.firstSeen(r/a.group)])
	return a.softmax(row[a.begin:], a.kvHead*a.group+r%a.group)
}

// hide makes scores weigh exactly nothing, so that where a span begins and ends changes no bit.
func hide(scores []float32) {
	for i := range scores {
		scores[i] = -infinity
	}
}

// softmax turns a head's scores into weights, and returns their sum with that of its sink.
func (l *launch) softmax(scores []float32, head int) float32 {
	largest := l.set.Max(scores)
	sum := l.set.ExpSum(scores, scores, largest, l.Scalar)
	if sinks := l.vectors[0]; sinks != nil {
		sum += float32(math.Exp(float64(sinks[head] - float32(largest*l.Scalar))))
	}
	return sum
}

// weigh adds the values to the results. No row touches a value that it does not see, even with a
// weight of zero: one that overflowed would spoil the row, or a prefix that others share.
func (a *attention) weigh() {
	padded := a.vector.Stride
	// Every token of the span sees the positions between these two.
	commonEnd := a.lastSeen(0) + 1
	commonBegin := min(a.firstSeen(a.span.Count-1), commonEnd)
	for first := a.begin; first < a.end; first += blockPages * page {
		last := first + a.widen(first, values)*page
		sum := func(row, rows, from, to int) {
			from = max(from, first)
			to = min(to, last)
			if from < to {
				block := kernel.Panels{
					Data: a.wide[(from-first)*padded:], Depth: to - from,
					Count: padded / kernel.Panel, RowStride: padded, PanelStride: kernel.Panel,
				}
				a.set.Multiply(a.vector.From(row, 0), a.scores.From(row, from), rows, block, true)
			}
		}
		for token := 0; token < a.span.Count && first < commonBegin; token++ {
			sum(token*a.group, a.group, a.firstSeen(token), commonBegin)
		}
		sum(0, a.rows, commonBegin, commonEnd)
		for token := 1; token < a.span.Count && last > commonEnd; token++ {
			sum(token*a.group, a.group, max(a.firstSeen(token), commonEnd), a.lastSeen(token)+1)
		}
	}
}
