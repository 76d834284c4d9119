package kernel

import "github.com/sluice/sluice/internal/device"

// Pages is one head's keys, or its values, in consecutive pages of a sequence. A page has [Panel]
// positions. Its keys are a packed panel, and its values are a row for each position.
//
// In BF16, a word holds the values of two consecutive rows, and the rows that multiply them are BF16 too.
type Pages struct {
	Cache []byte
	Type  Type // It is F32, F16 or, in a set that multiplies it, BF16.
	Width int  // A key has this many values. For a value, it must be whole panels.
	// Offsets says where each page starts in Cache. The page at the same index
	// in Next, which must be as long, is prefetched while that one is used.
	Offsets, Next []int
}

// A pagedTile is a [tile] whose b is in pages. For keys, each of the panels is a page. For
// values, every [Panel] steps of k are.
type pagedTile struct {
	height       int
	keys, values func(
		a *float32, lda int, cache *byte, pages, next *int, ldb int, c *float32, ldc, k, panels int, add bool,
	)
}

// BlockPages are taken at a time, so that they stay in L1 for every row.
const BlockPages = 4

// PagesScratch is the number of float32 values that [Set.Score] and [Set.Weigh] need.
func PagesScratch(width int) int { return BlockPages * Panel * device.Pad(width) }

// block returns up to [BlockPages] pages, from the first that is given, and checks their bounds.
func (p Pages) block(first, end int) Pages {
	end = min(end, first+BlockPages)
	p.Offsets, p.Next = p.Offsets[first:end], p.Next[first:end]
	last := Panel*p.Width*p.Type.Size() - 1
	for _, offset := range p.Offsets {
		_, _ = p.Cache[offset], p.Cache[offset+last]
	}
	return p
}

// widenPages writes the pages to scratch as float32, for a set that cannot multiply them where they lie.
func (s *Set) widenPages(scratch []float32, p Pages) {
	size := Panel * p.Width
	for i, offset := range p.Offsets {
		s.Widen(scratch[i*size:][:size], p.Cache[offset:], p.Type, p.Cache[p.Next[i]:])
	}
}

// Score sets the first n rows of c to a × keysᵀ, with a column for each position in the pages.
func (s *Set) Score(c, a Rows, n int, keys Pages, scratch []float32) {
	perWord := s.Operand(keys.Type).PerWord()
	steps, rowBytes := keys.Width/perWord, Panel*perWord*keys.Type.Size()
	_, _ = a.Data[(n-1)*a.Stride+steps-1], c.Data[(n-1)*c.Stride+len(keys.Offsets)*Panel-1]
	tiles := s.paged[keys.Type]
	for first := 0; first < len(keys.Offsets); first += BlockPages {
		b, out := keys.block(first, len(keys.Offsets)), c.From(0, first*Panel)
		if tiles == nil {
			s.widenPages(scratch, b)
			s.Multiply(out, a, n, Panels{scratch, b.Width, len(b.Offsets), Panel, b.Width * Panel}, false)
		}
		row := 0
		for _, t := range tiles {
			for ; n-row >= t.height; row += t.height {
				t.keys(&a.Data[row*a.Stride], 4*a.Stride, &b.Cache[0], &b.Offsets[0], &b.Next[0], rowBytes,
					&out.Data[row*c.Stride], 4*c.Stride, steps, len(b.Offsets), false)
			}
		}
	}
}

// Weigh adds a × values to the first n rows of c, for the positions from one up to another. Those
// count from the start of the first page, as the columns of a do. No other value is touched.
//
// BF16 is multiplied in pairs, so a range gives the same bits in parts only if it is cut at even positions.
func (s *Set) Weigh(c, a Rows, n int, values Pages, from, to int, scratch []float32) {
	if values.Type != BF16 {
		s.weighWords(c, a, n, values, from, to, scratch)
		return
	}
	if from < to && from%2 != 0 {
		s.weighHalf(c, a, n, values, from, scratch)
		from++
	}
	s.weighWords(c, a, n, values, from, to-to%2, scratch)
	if from < to && to%2 != 0 {
		s.weighHalf(c, a, n, values, to-1, scratch)
	}
}

// weighHalf weighs one position of BF16 values, in a copy where the other of its pair is zero.
func (s *Set) weighHalf(c, a Rows, n int, values Pages, position int, scratch []float32) {
	rowBytes := 4 * values.Width
	pairs := values.Cache[values.Offsets[position/Panel]+position%Panel/2*rowBytes:][:rowBytes]
	alone, mask := device.View[uint32](device.Bytes(scratch[:values.Width])), uint32(0xffff)<<(position%2*16)
	for i, pair := range device.View[uint32](pairs) {
		alone[i] = pair & mask
	}
	values.Cache, values.Offsets, values.Next = device.Bytes(scratch), atStart, atStart
	s.weighWords(c, a.From(0, position/2), n, values, 0, 2, nil)
}

// atStart lists one page, at the start of its cache.
var atStart = []int{0}

// weighWords is [Set.Weigh] for positions that are whole words of a.
func (s *Set) weighWords(c, a Rows, n int, values Pages, from, to int, scratch []float32) {
	tiles, panels := s.paged[values.Type], values.Width/Panel
	o, positionBytes := s.Operand(values.Type), values.Width*values.Type.Size()
	for from < to {
		first, skipped := from/Panel, from%Panel
		b := values.block(first, ceilDiv(to, Panel))
		if skipped > 0 { // The tiles count a page's steps from its start.
			b = values.block(first, first+1)
		}
		depth := min(to-from, len(b.Offsets)*Panel-skipped)
		weights, steps := a.From(0, from>>o), depth>>o
		_, _ = weights.Data[(n-1)*a.Stride+steps-1], c.Data[(n-1)*c.Stride+b.Width-1]
		if tiles == nil {
			s.widenPages(scratch, b)
			s.Multiply(c, weights, n, Panels{scratch[skipped*b.Width:], depth, panels, b.Width, Panel}, true)
		}
		row := 0
		for _, t := range tiles {
			for ; n-row >= t.height; row += t.height {
				t.values(&weights.Data[row*a.Stride], 4*a.Stride, &b.Cache[skipped*positionBytes], &b.Offsets[0],
					&b.Next[0], positionBytes<<o, &c.Data[row*c.Stride], 4*c.Stride, steps, panels, true)
			}
		}
		from += depth
	}
}

// Transpose writes [Panel] rows of a, of the given depth, to dst as a packed panel.
func (s *Set) Transpose(dst []float32, a Rows, depth int) {
	w := Weights{Data: device.Bytes(a.Data[:(Panel-1)*a.Stride+depth]), N: Panel, K: a.Stride}
	s.productOf(device.Float32, F32).packPanel(dst[:depth*Panel], &w, 0, depth, &stream{next: address(w.Data) + 1})
}
