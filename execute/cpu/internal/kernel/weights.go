package kernel

import (
	"cmp"

	"github.com/sluice/sluice/internal/device"
)

// Weights is a matrix of N rows of K values, one row per output: as checkpoints
// store it, or after [Set.Pack].
type Weights struct {
	Data []byte
	Type Type
	N, K int
	// packed is the bytes that each row has in whole panels, or 0 for stored rows.
	packed int
	scales plane
}

// WeightsOf returns the stored rows of a matrix in host memory, with their scales.
func WeightsOf(m device.Matrix) Weights {
	w := Weights{Data: m.Host(), Type: TypeOf(m.Type), N: m.N, K: m.K}
	if s := m.Scales; w.Type.scaled() {
		w.scales = plane{data: s.Host(), typ: TypeOf(s.Type), rows: s.Rows, columns: s.Columns, first: s.First}
		w.scales.stride = w.scales.typ.Bytes(ceilDiv(m.K, s.Columns))
	}
	return w
}

// IsPacked reports whether w is multiplied where it lies.
func (w Weights) IsPacked() bool { return w.packed > 0 }

// Slice returns the rows from lo up to hi. Packed weights divide only between panels.
func (w Weights) Slice(lo, hi int) Weights {
	row := cmp.Or(w.packed, w.Type.Bytes(w.K))
	w.Data = w.Data[lo*row : hi*row]
	w.N = hi - lo
	w.scales.first += lo
	return w
}

// after returns the rows from lo on or, if there are none, next.
func (w Weights) after(lo int, next []byte) []byte {
	if lo == w.N {
		return next
	}
	return w.Slice(lo, w.N).Data
}

// from returns the stored bytes of a row, and of those after it, from column k on.
func (w *Weights) from(row, k int) []byte { return w.Data[w.Type.Bytes(row*w.K+k):] }

// widen stores n values of a row, from column k on, in every gap-th element of dst.
func (w *Weights) widen(dst []float32, gap, row, k, n int) {
	w.Type.widen(dst, gap, w.from(row, k), n)
	if !w.Type.scaled() {
		return
	}
	p := &w.scales
	scales := p.row(row)
	for i, block := 0, k/p.columns; i < n; block++ {
		scale := p.typ.at(scales, block)
		for end := min(n, (block+1)*p.columns-k); i < end; i++ {
			dst[i*gap] *= scale
		}
	}
}

// WidenRows writes every stored row of w to dst, as float32.
func (s *Set) WidenRows(dst Rows, w Weights) {
	for row := range w.N {
		switch to := dst.Row(row, w.K); {
		case w.Type == FP8 && s.widenFP8 != nil:
			s.widenFP8Row(to, &w, row)
		case w.Type.scaled():
			w.widen(to, 1, row, 0, w.K)
		default:
			s.Widen(to, w.from(row, 0), w.Type, nil)
		}
	}
}

func (s *Set) widenFP8Row(dst []float32, w *Weights, row int) {
	p := &w.scales
	codes, scales := w.from(row, 0)[:w.K], p.row(row)
	for k, block := 0, 0; k < w.K; k, block = k+p.columns, block+1 {
		to, scale := dst[k:min(k+p.columns, w.K)], p.typ.at(scales, block)
		n := body(to)
		s.widenFP8(&to[0], &codes[k], n, scale)
		for i := n; i < len(to); i++ {
			to[i] = fp8Values[codes[k+i]] * scale
		}
	}
}
