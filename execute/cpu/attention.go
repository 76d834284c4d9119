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
	dim := l.Cache.HeadDim
	size := l.cacheType.Size()
	slot := position % page
	rounded := device.Bytes(scratch)[:l.A.Width*size]
	l.set.Narrow(rounded, l.a.Row(row, l.A.Width), l.cacheType)
	for h := range l.Cache.Heads {
		to := l.head(s.Pages[position/page], h)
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
	rows := c.Chunk * key.Width / (c.Heads * c.HeadDim)
	dim := device.Pad(c.HeadDim)
	return plan{scratch: blockPages*page*dim + rows*(dim+1+scoreStride(c.Context))}
}

// scoreStride is an odd number of cache lines, so that rows share no L1 set.
func scoreStride(positions int) int { return device.Pad(positions) | page }

func attentionTasks(l *launch) int { return len(l.spans()) * l.Cache.Heads }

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
	kvHead           int
	nextPages        []int32 // This worker is likely to read nextHead of these pages next.
	nextHead         int
	group, dim, rows int
	begin, end       int // The span sees these positions. A window begins at a whole block.
	wide             []float32
	vector           kernel.Rows // Each row holds its query, and later its result.
	scores           kernel.Rows
}

func attend(l *launch, task int, scratch []float32) {
	// Heads are outermost, so that each worker's range has short and long spans alike.
	spans := l.spans()
	a := attention{launch: l, span: spans[task%len(spans)], kvHead: task / len(spans), dim: l.Cache.HeadDim}
	if next := task + 1; next < attentionTasks(l) {
		a.nextPages = spans[next%len(spans)].Pages
		a.nextHead = next / len(spans)
	}
	a.group = l.A.Width / (l.Cache.Heads * a.dim)
	a.rows = a.span.Count * a.group
	a.end = a.span.Position + a.span.Count
	a.begin = a.firstSeen(0) &^ (blockPages*page - 1)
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

// firstSeen and lastSeen bound the positions that a token of the span attends to.
func (a *attention) firstSeen(token int) int {
	if a.Cache.Window == 0 {
		return 0
	}
	return max(0, a.span.Position+token+1-a.Cache.Window)
}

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
	both := a.head(a.span.Pages[at], a.kvHead)
	if half == values && at < len(a.nextPages) {
		return both[values], a.head(a.nextPages[at], a.nextHead)[keys]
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
		depth, panels := min(page, a.end-first), a.vector.Stride/kernel.Panel
		a.set.MultiplyHalves(a.vector, a.scores.From(0, first), a.rows, src, depth, panels, first > a.begin, next)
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
	for i := seen; i < len(row); i++ {
		row[i] = float32(math.Inf(-1))
	}
	// These weigh exactly nothing, so where the span's window begins changes no bit.
	for i := a.begin; i < a.firstSeen(r/a.group); i++ {
		row[i] = float32(math.Inf(-1))
	}
	row = row[a.begin:]
	return a.set.ExpSum(row, row, a.set.Max(row), a.Scalar)
}

// weigh sums the values. No row touches a later token's value, even with a
// weight of zero: one that overflowed would spoil a prefix that others share.
func (a *attention) weigh() {
	padded := a.vector.Stride
	common := a.lastSeen(0) + 1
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
				a.set.Multiply(a.vector.From(row, 0), a.scores.From(row, from), rows, block, from > a.begin)
			}
		}
		sum(0, a.rows, 0, common)
		for token := 1; token < a.span.Count && a.Cache.Causal; token++ {
			sum(token*a.group, a.group, common, common+token)
		}
	}
}
