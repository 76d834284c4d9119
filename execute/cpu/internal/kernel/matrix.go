package kernel

import (
	"github.com/sluice/sluice/internal/device"
)

// Rows is rows that start Stride words apart. A word is a float32, except in a
// product's input of another type.
type Rows struct {
	Data   []float32
	Stride int
}

// From drops the rows and columns before the given ones.
func (r Rows) From(row, column int) Rows { return Rows{r.Data[row*r.Stride+column:], r.Stride} }

// Row returns the first n values of a row.
func (r Rows) Row(row, n int) []float32 { return r.Data[row*r.Stride:][:n] }

// Panels is the right side of a product: Depth rows of Count panels. Both
// strides are in elements.
type Panels struct {
	Data                   []float32
	Depth, Count           int
	RowStride, PanelStride int
}

// A Block is the piece of a weight matrix that is packed at a time.
type Block struct{ N, K int }

// cachedWords of weights stay in a small L2, beside the rows that they multiply.
const cachedWords = 64 << 10

// wideFloats is the start of the scratch, where weights wait to be rounded.
const wideFloats = 2 * blockValues * Panel

// Scratch is the number of float32 values that [Set.Linear] needs for a block.
// Quantised weights may deepen it to one of their own.
func (b Block) Scratch(o device.Operand) int {
	return wideFloats + b.N*panelRows(o, max(b.K, longestBlock))
}

// BlockFor chooses the block for multiplying the given number of rows by
// weights that are k wide. Many rows take a block that fills up to half of a
// small L2, so that they are themselves read less often. A few rows take a narrow
// one; in float32, where packing doubles a weight's size, it must also stay in L1.
func BlockFor(o device.Operand, rows, k int) Block {
	b := Block{128, 768} // K in words
	if o == device.Float32 {
		b.K = 512
	}
	if rows <= 64 {
		b = Block{64, 512}
		if o == device.Float32 {
			b = Block{32, 192}
		}
	}
	// Equal parts, so that no sliver of k is left over.
	grain := max(packColumns, o.Grain())
	b.K = ceilDiv(k, ceilDiv(k, b.K*o.PerWord())*grain) * grain
	return b
}

// Linear sets the first n rows of c to a × wᵀ, where a has type o. It writes whole
// panels, so c must have room for Pad(w.N) columns. Weights are read once, in their
// stored type: a block at a time is transposed into scratch, and the rows after it
// are prefetched at an even pace while it is used. After the last of them comes
// the start of next, which is what the caller will read then, and may be nil.
// Weights that are packed already are multiplied where they are.
func (s *Set) Linear(c, a Rows, o device.Operand, n int, w Weights, next []byte, block Block, scratch []float32) {
	p, lo := s.productOf(o, w.Type), 0
	block.K *= p.panels.PerWord() / o.PerWord() // Smaller weights leave room for more of them.
	if w.packed > 0 {                           // These need no scratch, and few blocks load and store c the least.
		block.K *= max(1, cachedWords/(block.N*panelRows(p.panels, block.K)))
	}
	if w.Type.quantised() {
		span := w.Type.span()
		block.K = max(span, block.K/span*span)
	} else if n == 1 && w.packed == 0 {
		lo = s.oneRow(c.Data, a.Data, o, w, next, scratch)
	}
	for ; lo < w.N; lo += block.N {
		hi := min(lo+block.N, w.N)
		slab := w.Slice(lo, hi)
		ahead := w.after(hi, next)
		ahead = ahead[:min(len(ahead), len(slab.Data))]
		panels := device.Pad(slab.N) / Panel
		requests := sweeps(p.tiles, n, panels)*(w.K/o.PerWord()/2) + 1
		if w.packed == 0 {
			requests += len(slab.Data) / 64
		}
		fetch := stream{address(ahead), ceilDiv(len(ahead), requests), address(ahead) + uintptr(len(ahead))}
		for k := 0; k < w.K; k += block.K {
			packed := s.packBlock(scratch, p, slab, k, min(block.K, w.K-k), &fetch)
			p.multiply(c.From(0, lo), a.From(0, o.Words(k)), n, packed, k > 0, &fetch)
		}
	}
}

// oneRow computes as many outputs as the direct kernels can, and returns that number.
func (s *Set) oneRow(c, a []float32, o device.Operand, w Weights, next []byte, scratch []float32) (done int) {
	run := s.direct[w.Type]
	if o != device.Float32 {
		run = nil
	}
	if o == device.BFloat16 && w.Type == BF16 {
		run = s.bf16.direct
	}
	if run == nil || w.K%packColumns != 0 {
		return 0
	}
	_ = a[o.Words(w.K)-1]
	rowBytes := w.Type.Bytes(w.K)
	for done+Panel <= w.N {
		// Several rows in one page confuse the hardware's prefetcher and halve its
		// speed, so short rows are taken some way apart.
		apart := min(ceilDiv(4096, rowBytes), (w.N-done)/Panel)
		group := w.Slice(done, done+apart*Panel).Data
		ahead := w.after(done+apart*Panel, next)
		if ahead == nil {
			ahead = group
		}
		for i := range apart {
			run(&scratch[:Panel][0], &a[0], &group[i*rowBytes], apart*rowBytes, w.K,
				address(ahead)+uintptr(i*Panel*rowBytes), 64)
			for lane, sum := range scratch[:Panel] {
				c[done+lane*apart+i] = sum
			}
		}
		done += apart * Panel
	}
	return done
}

// Multiply sets the first n rows of c to a × b, or adds that to them.
func (s *Set) Multiply(c, a Rows, n int, b Panels, add bool) {
	s.productOf(device.Float32, F32).multiply(c, a, n, b, add, &stream{next: address(device.Bytes(b.Data))})
}

func (p product) multiply(c, a Rows, n int, b Panels, add bool, fetch *stream) {
	o := p.input
	steps := o.Words(b.Depth)
	_ = a.Data[(n-1)*a.Stride+steps-1]
	_ = b.Data[(b.Count-1)*b.PanelStride+(panelRows(p.panels, b.Depth)-1)*b.RowStride+Panel-1]
	_ = c.Data[(n-1)*c.Stride+b.Count*Panel-1]
	if o == device.Int8 {
		steps = ceilDiv(b.Depth, blockValues)
	}
	row, requests := 0, b.Depth>>o/2
	for _, t := range p.tiles {
		for ; n-row >= t.height; row += t.height {
			ahead, step := fetch.take(t.sweeps(b.Count) * requests)
			t.run(&a.Data[row*a.Stride], a.Stride*4, &b.Data[0], b.RowStride*4, b.PanelStride*4,
				&c.Data[row*c.Stride], c.Stride*4, steps, b.Count, add, ahead, step)
		}
	}
}

func (t tile) sweeps(panels int) int { return (panels + t.sweep - 1) >> (t.sweep - 1) }

// sweeps counts the trips along k that n rows make.
func sweeps(tiles []tile, n, panels int) (count int) {
	for _, t := range tiles {
		count += n / t.height * t.sweeps(panels)
		n %= t.height
	}
	return count
}

// A stream hands out the addresses to prefetch.
type stream struct {
	next uintptr
	step int
	end  uintptr
}

// take returns where the next requests start, and their distance apart.
func (s *stream) take(requests int) (ahead uintptr, step int) {
	if s.next >= s.end {
		return s.next - 1, 0
	}
	ahead = s.next
	s.next += uintptr(requests * s.step)
	return ahead, s.step
}
