package kernel

import "github.com/sluice/sluice/internal/device"

// panelRows is the number of rows of [Panel] words that hold depth packed columns.
func panelRows(o device.Operand, depth int) int {
	if o == device.Int8 {
		return ceilDiv(depth, blockValues) * (blockWords + 1)
	}
	return o.Words(depth)
}

// Packed describes w as [Set.Pack] leaves it. That is unchanged unless it is
// whole panels that fit where its rows were.
func (s *Set) Packed(w Weights, o device.Operand) Weights {
	if row := 4 * panelRows(s.productOf(o, w.Type).panels, w.K); w.N%Panel == 0 && row <= w.Type.Bytes(w.K) {
		w.Data = w.Data[:w.N*row]
		w.packed = row
	}
	return w
}

// Pack turns stored rows into the panels of an operand type, in place.
func (s *Set) Pack(w Weights, o device.Operand) {
	to := s.Packed(w, o)
	if to.packed == 0 {
		return
	}
	scratch := make([]float32, Block{Panel, w.K}.Scratch(o))
	for row := 0; row < w.N; row += Panel {
		from := w.Slice(row, row+Panel)
		panel := s.packBlock(scratch, s.productOf(o, w.Type), from, 0, w.K, &stream{next: address(from.Data)})
		copy(to.Slice(row, row+Panel).Data, device.Bytes(panel.Data))
	}
}

// packBlock returns depth columns of w, from column k on, as panels: in scratch,
// unless w is packed already.
func (s *Set) packBlock(scratch []float32, p product, w Weights, k, depth int, fetch *stream) Panels {
	o := p.panels
	count := device.Pad(w.N) / Panel
	if w.packed > 0 {
		return Panels{device.View[float32](w.Data)[panelRows(o, k)*Panel:], depth, count, Panel, w.packed / 4 * Panel}
	}
	size := panelRows(o, depth) * Panel
	for row := 0; row < w.N; row += Panel {
		to := scratch[wideFloats+row/Panel*size:][:size]
		from := w.Slice(row, min(row+Panel, w.N))
		switch {
		case o == device.Int8 && !w.Type.integral():
			s.quantisePanel(to, &from, k, depth, scratch[:wideFloats], fetch)
		case o == device.BFloat16 && (w.Type == F32 || w.Type == F16):
			s.roundPanel(to, &from, k, depth, scratch[:wideFloats], fetch)
		default:
			p.packPanel(to, &from, k, depth, fetch)
		}
	}
	return Panels{scratch[wideFloats:], depth, count, Panel, size}
}

// quantisePanel is packPanel from floats to int8. Once transposed, the weights that share a scale are in one lane.
func (s *Set) quantisePanel(dst []float32, w *Weights, k, depth int, wide []float32, fetch *stream) {
	transposer := product{pack: s.pack[w.Type]}
	for done := 0; done < depth; done += len(wide) / Panel {
		n := min(len(wide)/Panel, depth-done)
		blocks := ceilDiv(n, blockValues)
		transposer.packPanel(wide, w, k+done, n, fetch)
		clear(wide[n*Panel : blocks*blockValues*Panel])
		s.int8.panel(&dst[panelRows(device.Int8, done)*Panel], &wide[0], blocks)
	}
}

// roundPanel is packPanel from F32 or F16 to BF16. It rounds a part of each row, and packs those
// parts as if they were stored so.
func (s *Set) roundPanel(dst []float32, w *Weights, k, depth int, scratch []float32, fetch *stream) {
	const columns, o = 6 * packColumns, device.BFloat16
	wide, rows := scratch[:columns], Rows{scratch[columns:], o.Words(columns)}
	rounded := Weights{Data: device.Bytes(rows.Data), Type: BF16, N: w.N, K: columns}
	for done := 0; done < depth; done += columns {
		n := min(columns, depth-done)
		for row := range w.N {
			s.Widen(wide[:n], w.from(row, k+done), w.Type, nil)
			s.Round(rows.From(row, 0).Data, wide[:n], o)
		}
		s.productOf(o, BF16).packPanel(dst[o.Words(done)*Panel:], &rounded, 0, n, fetch)
	}
}

// packPanel transposes depth columns of up to a panel's rows, from column k on.
// Only integral types go straight to int8.
func (p product) packPanel(dst []float32, w *Weights, k, depth int, fetch *stream) {
	o, t, done := p.panels, w.Type, 0
	if p.pack != nil && w.N == Panel && depth >= t.span() {
		done = depth &^ (t.span() - 1)
		if t.scaled() && !w.placeScales(dst, o, k, done) {
			done = 0
		} else {
			ahead, step := fetch.take(Panel * t.Bytes(done) / 64)
			p.pack(&dst[0], &w.from(0, k)[0], t.Bytes(w.K), done, ahead, step)
		}
	}
	if done == depth {
		return
	}
	switch to := dst[panelRows(o, done)*Panel:]; o {
	case device.Int8:
		rescaleRows(device.View[panelBlock](device.Bytes(to)), w, k+done, depth-done)
	case device.BFloat16:
		packPairs(to, w, k+done, depth-done)
	default:
		packRows(to, w, k+done, depth-done)
	}
}

// packRows is packPanel for float32, in plain Go. It fills the rest of the panel with zeros.
func packRows(dst []float32, w *Weights, k, depth int) {
	if w.N < Panel {
		clear(dst[:depth*Panel])
	}
	for r := range w.N {
		w.widen(dst[r:], Panel, r, k, depth)
	}
}

// packPairs is packRows for BF16, two to a word.
func packPairs(dst []float32, w *Weights, k, depth int) {
	to := device.View[uint16](device.Bytes(dst[:device.BFloat16.Words(depth)*Panel]))
	clear(to)
	var wide [longestBlock]float32
	for r := range w.N {
		for i := range depth {
			if i%len(wide) == 0 {
				w.widen(wide[:], 1, r, k+i, min(len(wide), depth-i))
			}
			to[i/2*2*Panel+2*r+i%2] = roundBF16(wide[i%len(wide)])
		}
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
