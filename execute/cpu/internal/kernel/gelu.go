package kernel

import "math"

// Both forms of GELU are x times a distribution function, and so equal
// max(x, 0) − |x| × tail(|x|). A series holds, highest power first, a polynomial
// close to tail^(−1/16): the form of Abramowitz and Stegun's 7.1.28, which needs no
// exponential and no clamp. These were fitted for the least greatest error in GELU.
type series [7]float32

var (
	erfSeries  = series{6.5624263e-06, 4.366118e-05, 6.0942115e-05, 0.0033951623, 0.022092942, 0.0520718, 1.0442739}
	tanhSeries = series{2.4491625e-05, 7.7967255e-05, -0.00010623759, 0.0035037952, 0.02201975, 0.052084453, 1.0442736}
)

// GELU sets dst = a × (1 + erf(a/√2)) / 2, to within 1e-6 × (1 + |dst|).
func (s *Set) GELU(dst, a []float32) { s.geluWith(&erfSeries, dst, a) }

// GELUTanh is GELU with tanh(√(2/π) × (a + 0.044715 a³)) in place of erf(a/√2).
func (s *Set) GELUTanh(dst, a []float32) { s.geluWith(&tanhSeries, dst, a) }

func (s *Set) geluWith(p *series, dst, a []float32) {
	a = a[:len(dst)]
	n := body(dst)
	if n > 0 {
		s.gelu(&dst[0], &a[0], &p[0], n)
	}
	geluGo(dst[n:], a[n:], p)
}

func geluGo(dst, a []float32, p *series) {
	for i := range dst {
		t, root := math.Abs(float64(a[i])), 0.0
		for _, coefficient := range p {
			root = root*t + float64(coefficient)
		}
		for range 4 {
			root *= root
		}
		dst[i] = max(a[i], 0) - float32(t/root)
	}
}
