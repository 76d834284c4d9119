package kernel

import "github.com/sluice/sluice/internal/device"

// Multiplies reports whether s has products of a type.
func (s *Set) Multiplies(o device.Operand) bool { return o != device.BFloat16 || s.bf16 != nil }

// Peak returns a function that does arithmetic of a type as fast as it can be
// done, for about a millisecond, and the number of operations in a call. Where the
// set has no instruction for that type, it runs its tallest tile out of L1.
func (s *Set) Peak(o device.Operand) (run func(), operations int) {
	if peak := s.peaks[o]; peak != nil {
		const count = 24 << 16
		return func() { peak(count) }, 2 * count * Panel * o.PerWord()
	}
	const depth, panels, calls = 128, 2, 256
	rows := s.Height(o)
	size := panelRows(o, depth) * Panel
	a := Rows{make([]float32, rows*depth), depth}
	c := Rows{make([]float32, rows*panels*Panel), panels * Panel}
	b := Panels{make([]float32, panels*size), depth, panels, Panel, size}
	return func() {
		for range calls {
			s.productOf(o, F32).multiply(c, a, rows, b, false, &stream{next: address(device.Bytes(b.Data))})
		}
	}, 2 * calls * rows * depth * panels * Panel
}
